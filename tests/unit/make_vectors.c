/*
 * make_vectors DIRECTORY    writes the specification's vectors that it lacks, and the JSON of all
 * make_vectors -j FILE...   writes the JSON beside each NAME.dat
 */
#include <err.h>
#include <errno.h>
#include <fcntl.h>

#include "base/io.h"
#include "format/callees.h"
#include "tests/unit/dump.h"
#include "tests/unit/edges.h"
#include "tests/unit/examples.h"

static const char *directory;

static void describe(const char *dat)
{
	const char *dot = strrchr(dat, '.') ?: strchr(dat, '\0');
	struct path path = path_printf("%.*s.json", (int)(dot - dat), dat);
	AUTO_CLOSE int fd = open(dat, O_RDONLY | O_CLOEXEC);
	FILE *json = fd < 0 ? NULL : fopen(path.text, "we");

	if (!json)
		err(2, "%s", fd < 0 ? dat : path.text);
	dump_trace(fd, json);
	if (ferror(json) || fclose(json))
		err(2, "%s", path.text);
}

/* Frees the trace. A vector that exists is never written again, since it may have been released. */
static void save(const char *name, struct buffer trace)
{
	struct path path = path_printf("%s/%s.dat", directory, name);
	AUTO_CLOSE int fd = open(path.text, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);

	if (fd < 0 ? errno != EEXIST : trace.failed || !write_all(fd, trace.at, trace.len))
		err(2, "%s", path.text);
	describe(path.text);
	buffer_free(&trace);
}

static struct buffer empty(void)
{
	struct forge forge = forge_start(COMPRESS_NONE);

	return forge_finish(&forge);
}

/* One more leaf than a list holds, then the oldest that is left, then the one that fell out. */
static struct buffer long_list(void)
{
	const struct thread_record thread = { .pid = 7, .tid = 7, .comm = "app" };
	struct forge forge = forge_start(COMPRESS_QUICK);
	struct frame frame = { .exact = true };

	forge_record(&forge,
		     (struct record){
			     .type = RECORD_STREAM,
			     .stream = { .source = "perf", .pointer_size = 8, .long_size = 8 } });
	forge_record(&forge, (struct record){ .type = RECORD_EVENT,
					      .event = { .name = "e", .period = 1 } });
	for (size_t i = 0; i < CALLEES_MAX + 4; i++) {
		const uint64_t again[] = { 1, 0, 3 };

		frame.offset = i <= CALLEES_MAX ? i : again[i - CALLEES_MAX - 1];
		forge_sample(&forge, (struct sample){ .time = 1 + i,
						      .weight = 1,
						      .thread = &thread,
						      .frames = &frame,
						      .depth = 1 });
	}
	return forge_finish(&forge);
}

/*
 * What a later writer may add, and an earlier one leave out. Additions are spelled as `?`,
 * or as zeros where they are fields, which so mean nothing to the version that does add one.
 */
static struct buffer extensions(void)
{
	/* clang-format off */
	static const char metadata[] =
		"\x04\x0b" "\0" "\x04perf" "\0\x08\x08" "\0\0"		/* stream, more fields */
		"\x05\x04" "\0\0" "\x01" "e"				/* event, fewer fields */
		"\x1f\x03" "???"					/* unknown record */
		"\x06\x10" "\x01\0\0" "\x02/a" "\0\0"			/* object */
			"\x02" "\x09\x01?" "\x01\x02\xab\xcd"		/* unknown cookie */
		"\x07\x08" "\0\x07\x07" "\x03" "app" "\0";		/* thread */
	static const char samples[] =
		"\x01\x0f" "\1\1\1\1\1\1\1\1\1\0\1\1\1\1\2"		/* 15 columns */
		"\0\0\0\x02" "\x63"					/* unknown end */
		"\0\0" "\0\x01" "\0" "\x03\x20\0" "\0\0";
	static const char symbols[] =
		"\x01\x01" "f" "\x01"
		"\x0b" "\x01\x20\x08" "\x01" "\x01\0\0\0\0" "\0\0";	/* more fields */
	/* clang-format on */
	struct buffer trace = {};

	file_header_put(&trace);
	forge_versions(&trace, FUTURE_VERSION, 1);
	forge_chunk(&trace,
		    (struct chunk_header){ .type = CHUNK_METADATA,
					   .flags = CHUNK_MUST_UNDERSTAND | CHUNK_STARTS_SEGMENT },
		    BYTES(metadata));
	forge_chunk(&trace, (struct chunk_header){ .type = FUTURE_CHUNK, .sequence = 1 },
		    BYTES("?"));
	forge_chunk(&trace,
		    (struct chunk_header){
			    .type = CHUNK_SYMBOLS, .codec = FUTURE_CODEC, .sequence = 2 },
		    BYTES("?"));
	forge_chunk(&trace,
		    (struct chunk_header){ .type = CHUNK_SAMPLES,
					   .flags = CHUNK_MUST_UNDERSTAND | 0x80,
					   .sequence = 3 },
		    BYTES(samples));
	forge_chunk(&trace, (struct chunk_header){ .type = CHUNK_SYMBOLS, .sequence = 4 },
		    BYTES(symbols));
	forge_index(&trace, 5);
	return trace;
}

static struct buffer attributes(void)
{
	/* clang-format off */
	static const char metadata[] =
		"\x05\x12" "\0\0" "\x04wait" "\x01\0\0\x20\0\0"
			"\x02" "\0\x02" "\x63\x07"			/* state, and an unknown one */
		"\x05\x04" "\x01\0" "\x01" "e"			/* an event with none */
		"\x07\x08" "\0\x07\x07" "\x03" "app" "\0";		/* thread */
	static const char varying[] =
		"\x03\x0f" "\3\3\3\3\3\3\3\3\3\0\0\0\0\0\2"
		"\0\1\0" "\0\0\0" "\0\0\0" "\2\2\2" "\1\1\1" "\2\2\2" "\0\0\0" "\0\0\0" "\0\0\0"
		"\2\0";						/* ready, then blocked */
	static const char usual[] =
		"\x01\x0e" "\1\1\1\1\1\1\1\1\1\0\0\0\0\0"
		"\0\0\0\2\1\2\0\0\0";
	/* clang-format on */
	struct chunk_header header = { .type = CHUNK_METADATA,
				       .flags = CHUNK_MUST_UNDERSTAND | CHUNK_STARTS_SEGMENT };
	struct buffer trace = {};

	file_header_put(&trace);
	forge_chunk(&trace, header, BYTES(metadata));
	header = (struct chunk_header){ .type = CHUNK_SAMPLES,
					.flags = CHUNK_MUST_UNDERSTAND,
					.sequence = 1 };
	forge_chunk(&trace, header, BYTES(varying));
	header.sequence++;
	forge_chunk(&trace, header, BYTES(usual));
	forge_index(&trace, 3);
	return trace;
}

static struct buffer samplers(void)
{
	/* clang-format off */
	static const char metadata[] =
		"\x05\x0d" "\0\0" "\x01" "c" "\x01\x02\0\0\0\0" "\x01" "\x01\x01"	/* usually by perf */
		"\x06\x0a" "\x01\x04\x12" "\x04" "a.py" "\x09\x0a"		/* a script */
		"\x06\x0a" "\x02\0\x20" "\x06" "python"			/* an interpreter */
		"\x07\x08" "\0\x07\x07" "\x03" "app" "\0";			/* thread */
	static const char samples[] =
		"\x03\x10" "\3\3\3\3\3\3\3\3\3\0\0\0\0\0\0\3"
		"\0\0\0" "\0\0\0" "\0\0\0" "\0\x0c\0" "\1\1\1" "\2\x0c\0" "\0\0\0" "\0\0\0" "\0\0\0"
		"\0\2\4";							/* perf, agent, ptrace */
	/* clang-format on */
	struct chunk_header header = { .type = CHUNK_METADATA,
				       .flags = CHUNK_MUST_UNDERSTAND | CHUNK_STARTS_SEGMENT };
	struct buffer trace = {};

	file_header_put(&trace);
	forge_chunk(&trace, header, BYTES(metadata));
	header = (struct chunk_header){ .type = CHUNK_SAMPLES,
					.flags = CHUNK_MUST_UNDERSTAND,
					.sequence = 1 };
	forge_chunk(&trace, header, BYTES(samples));
	forge_index(&trace, 2);
	return trace;
}

/* The second sample names a waker that has no record. The first has kinds that are not known. */
static struct buffer undefined_waker(void)
{
	/* clang-format off */
	static const char metadata[] =
		"\x05\x12" "\0\0" "\x04wait" "\x01\0\0\x20\0\0" "\x02" "\x05\0" "\x06\x01"
		"\x07\x08" "\0\x07\x07" "\x03" "app" "\0"		/* thread */
		"\x0b\x02" "\x01\x63"				/* waker */
		"\x0c\x02" "\x01\x63";				/* lock */
	static const char samples[] =
		"\x02\x14" "\2\2\2\2\2\2\2\2\2\0\0\0\0\0" "\0\0\0\0\0\2"
		"\0\0" "\0\0" "\0\0" "\2\2" "\1\1" "\2\2" "\0\0" "\0\0" "\0\0"
		"\2\4";
	/* clang-format on */
	struct buffer trace = {};

	file_header_put(&trace);
	forge_chunk(&trace,
		    (struct chunk_header){ .type = CHUNK_METADATA,
					   .flags = CHUNK_MUST_UNDERSTAND | CHUNK_STARTS_SEGMENT },
		    BYTES(metadata));
	forge_chunk(&trace,
		    (struct chunk_header){
			    .type = CHUNK_SAMPLES, .flags = CHUNK_MUST_UNDERSTAND, .sequence = 1 },
		    BYTES(samples));
	forge_index(&trace, 2);
	return trace;
}

static void save_damaged(void)
{
	AUTO(buffer_free) struct buffer other = example_two_segments(COMPRESS_NONE);
	struct buffer trace = example_two_segments(COMPRESS_NONE);
	struct chunk_header header;
	size_t offset;

	trace.len = forge_offset(&trace, 9) + CHUNK_HEADER_SIZE + 5;
	save("unfinished", trace);

	trace = example_two_segments(COMPRESS_NONE);
	trace.at[forge_offset(&trace, 1) + CHUNK_HEADER_SIZE] ^= 1;
	save("damaged-timeline", trace);

	trace = example_two_segments(COMPRESS_NONE);
	trace.at[forge_offset(&trace, 3) + CHUNK_HEADER_SIZE] ^= 1;
	save("damaged-samples", trace);

	trace = example_two_segments(COMPRESS_NONE);
	trace.at[forge_offset(&trace, 2) + 8] ^= 1;
	save("damaged-header", trace);

	trace = example_two_segments(COMPRESS_NONE);
	forge_remove(&trace, forge_offset(&trace, 3), forge_offset(&trace, 4));
	save("damaged-sequence", trace);

	/* The last sample's rank, which only the columns of three new frames follow. */
	trace = example_small();
	offset = forge_offset(&trace, 1);
	header = forge_header(&trace, offset);
	trace.at[offset + CHUNK_HEADER_SIZE + header.size - 10] = 3;
	forge_rewrite(&trace, offset, header);
	save("damaged-rank", trace);

	/* The second mark's event, which its two fields follow. */
	trace = example_marks_small();
	offset = forge_offset(&trace, 1);
	header = forge_header(&trace, offset);
	trace.at[offset + CHUNK_HEADER_SIZE + header.size - 3] = 1;
	forge_rewrite(&trace, offset, header);
	save("damaged-marks", trace);

	trace = example_small();
	buffer_bytes(&trace, BYTES("more"));
	save("damaged-tail", trace);

	trace = example_small();
	trace.len = forge_offset(&trace, 2);
	buffer_bytes(&trace, other.at, other.len);
	save("damaged-joined", trace);
}

static void save_refused(void)
{
	struct buffer trace = empty();
	struct chunk_header header;
	size_t offset;

	forge_versions(&trace, FUTURE_VERSION, FUTURE_VERSION);
	save("refused-version", trace);

	trace = empty();
	trace.at[8] ^= 2;
	save("refused-checksum", trace);

	trace = empty();
	forge_remove(&trace, 4, 5);
	save("refused-magic", trace);

	trace = example_small();
	offset = forge_offset(&trace, 1);
	header = forge_header(&trace, offset);
	header.type = FUTURE_CHUNK;
	forge_rewrite(&trace, offset, header);
	save("refused-chunk", trace);

	trace = example_small();
	header = forge_header(&trace, offset);
	header.codec = FUTURE_CODEC;
	forge_rewrite(&trace, offset, header);
	save("refused-codec", trace);
}

int main(int argc, char **argv)
{
	if (argc > 2 && streq(argv[1], "-j")) {
		for (int i = 2; i < argc; i++)
			describe(argv[i]);
		return 0;
	}
	if (argc != 2 || *argv[1] == '-')
		errx(2, "usage: make_vectors DIRECTORY, or make_vectors -j FILE...");
	directory = argv[1];
	save("empty", empty());
	save("small", example_small());
	save("full", example_full(COMPRESS_NONE));
	save("full-zstd", example_full(COMPRESS_QUICK));
	save("merged", example_merged());
	save("marks", example_marks());
	save("marks-small", example_marks_small());
	save("long-list", long_list());
	save("two-segments", example_two_segments(COMPRESS_NONE));
	save("attributes", attributes());
	save("samplers", samplers());
	save("heap", example_heap());
	save("waits", example_waits());
	save("extensions", extensions());
	save("damaged-waker", undefined_waker());
	save_damaged();
	save_refused();
	edges_save(save);
	return 0;
}
