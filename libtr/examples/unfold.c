/*
 * Makes a trace of folded stacks, which are lines such as "main;parse;read 12".
 *
 *	cc unfold.c $(pkg-config --cflags --libs tr) -o unfold && ./unfold <app.folded >tr.dat
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <tr/trace.h>

#define DEEPEST 1024
#define PERIOD_NS 1000000

static int add_line(struct tr_writer *writer, uint32_t type, uint64_t *time, char *line,
		    struct tr_error *error)
{
	struct tr_sample sample = { .size = sizeof(sample), .comm = "folded", .type = type };
	char *space = strrchr(line, ' ');
	uint32_t frames[DEEPEST];

	if (!space)
		return 0;
	*space = '\0';
	while (line && sample.depth < DEEPEST) {
		char *last = strrchr(line, ';');

		frames[sample.depth] = tr_writer_function(writer, "folded", last ? last + 1 : line,
							  NULL, 0, error);
		if (!frames[sample.depth++])
			return -1;
		if (last)
			*last = '\0';
		else
			line = NULL;
	}
	sample.frames = frames;
	sample.flags = line ? TR_STACK_CUT : 0;
	for (long count = strtol(space + 1, NULL, 10); count > 0; count--) {
		sample.time_ns = *time += PERIOD_NS;
		if (tr_writer_sample(writer, &sample, error) != 0)
			return -1;
	}
	return 0;
}

int main(void)
{
	struct tr_error error;
	struct tr_writer *writer = tr_writer_open(fileno(stdout), NULL, &error);
	uint32_t type =
		writer ? tr_writer_type(writer, "cpu-clock", TR_UNIT_NS, PERIOD_NS, &error) : 0;
	int failed = !type;
	uint64_t time = 0;
	char *line = NULL;
	size_t size = 0;

	while (!failed && getline(&line, &size, stdin) > 0)
		failed = add_line(writer, type, &time, line, &error);
	free(line);
	if (tr_writer_close(writer, &error) == 0 && !failed)
		return 0;
	fprintf(stderr, "%s\n", error.text);
	return 1;
}
