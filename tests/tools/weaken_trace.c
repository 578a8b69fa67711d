/*
 * Copies a trace from standard input to standard output, with less known of its files: what an
 * import gives, or a recorder that lost a race or was killed.
 * Usage: weaken_trace path|unhashed|unproven
 */
#include <stdio.h>

#include "format/decoder.h"
#include "format/writer.h"

struct copier {
	struct writer *writer;
	const char *mode;
};

static void weaken(struct object_record *object, const char *mode)
{
	struct cookies cookies = { .build_id = object->identity.cookies.build_id };

	object->flags = streq(mode, "unproven") ? OBJECT_UNPROVEN : 0;
	object->identity.cookies = streq(mode, "path") ? (struct cookies){} : cookies;
	if (streq(mode, "unhashed"))
		return;
	object->identity.size = object->identity.mtime_ns = 0;
	object->loads.len = 0;
}

static bool copy_record(void *context, const struct record *record, struct error *err)
{
	const struct copier *copier = context;
	struct record copy = *record;

	if (copy.type == RECORD_OBJECT && copy.object.kind == OBJECT_FILE)
		weaken(&copy.object, copier->mode);
	return record_is_of_samples(&copy) || copy.type == RECORD_MMAP3 ||
	       writer_record(copier->writer, &copy, err);
}

static bool copy_sample(void *context, const struct sample *sample, struct error *err)
{
	return writer_sample(((struct copier *)context)->writer, sample, err);
}

static bool copy_symbol(void *context, const struct symbol *symbol, struct error *err)
{
	return writer_symbol(((struct copier *)context)->writer, symbol, err);
}

int main(int argc, char **argv)
{
	struct copier copier = { .writer = writer_new(STDOUT_FILENO, COMPRESS_QUICK),
				 .mode = argv[argc - 1] };
	struct visitor visitor = { .context = &copier,
				   .record = copy_record,
				   .sample = copy_sample,
				   .symbol = copy_symbol };
	struct error err = { .text = "usage: weaken_trace path|unhashed|unproven" };
	struct decoded decoded;
	bool done = argc == 2 && copier.writer &&
		    decode_trace(cursor_over(NULL, 0), STDIN_FILENO, &visitor, &decoded, &err) &&
		    writer_finish(copier.writer, &err);

	writer_free(copier.writer);
	if (!done)
		fprintf(stderr, "%s\n", err.text);
	return !done;
}
