/*
 * Prints each event of a trace with its stack.
 *
 *	cc stacks.c $(pkg-config --cflags --libs tr) -o stacks && ./stacks tr.dat
 */
#include <inttypes.h>
#include <stdio.h>
#include <tr/trace.h>

static void print_warning(void *context, const char *text)
{
	fprintf((FILE *)context, "warning: %s\n", text);
}

static int print_event(void *context, const struct tr_event *event)
{
	FILE *out = (FILE *)context;

	fprintf(out, "%" PRIu64 " %s %s %s\n", event->time_ns, event->comm, event->name,
		event->text);
	for (size_t i = 0; i < event->depth; i++) {
		const struct tr_frame *frame = tr_event_frame(event, i);

		fprintf(out, "\t%s (%s:%" PRIu32 ")\n", frame->function, frame->file, frame->line);
	}
	if (event->flags & TR_STACK_CUT)
		fputs("\t[cut]\n", out);
	return ferror(out);
}

int main(int argc, char **argv)
{
	struct tr_reader_options options = { .size = sizeof(options),
					     .warning = print_warning,
					     .context = stderr };
	struct tr_error error;
	struct tr_reader *reader = tr_reader_open(argc > 1 ? argv[1] : "tr.dat", &options, &error);
	int result = reader ? tr_reader_walk(reader, print_event, stdout, &error) : -1;

	if (result < 0)
		fprintf(stderr, "%s\n", error.text);
	tr_reader_close(reader);
	return result != 0;
}
