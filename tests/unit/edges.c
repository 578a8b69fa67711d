/* Nothing here uses the writer or the zstd library, so the bytes never change with them. */
#include "tests/unit/edges.h"

#include "format/index.h"
#include "format/mark_batch.h"

#define ZSTD_BLOCK (128 * KIB)
#define LONG_RUN 32

/* clang-format off */
#define OVER_16 "\x80\x80\x04"
#define OVER_20 "\x80\x80\x40"
#define OVER_24 "\x80\x80\x80\x08"
#define OVER_32 "\x80\x80\x80\x80\x10"
#define MOST_16 "\xff\xff\x03"
#define MOST_20 "\xff\xff\x3f"
#define MOST_24 "\xff\xff\xff\x07"
#define MOST_32 "\xff\xff\xff\xff\x0f"
#define MOST_64 "\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01"

/* The sizes of the last five columns, when no sample pushes a frame. */
#define NO_FRAMES "\0\0\0\0\0"
#define SAMPLE(event, thread) "\1\x0e" "\1\1\1\1\1\1\1\1\1" NO_FRAMES event thread "\0\0\0\2\0\0\0"
#define EXIT "\x23\3" "\1\7\7"
#define TWENTY "iiiiiiiiiiiiiiiiiLLL"

static const char opening[] =
	"\4\x09" "\0" "\4perf" "\0\x08\x08"		/* stream */
	"\5\6" "\0\0\1" "e" "\0\1"			/* event 0 */
	"\5\x0a" "\1\0\3" "a:b" "\0\1\0\x08"		/* event 1, a marker */
	"\x08\7" "\1\0" "\2%d" "\1i"
	"\6\6" "\1\0\0" "\2/a"				/* object 1 */
	"\7\7" "\0\7\7" "\3" "app";			/* thread 0 */

static const struct edge {
	const char *name;
	enum chunk_type type;
	const char *payload;
	size_t size;
} edges[] = {
	{ .name = "over-stream", .type = CHUNK_METADATA, .payload = SIZED("\4\3" OVER_16) },
	{ .name = "over-event", .type = CHUNK_METADATA, .payload = SIZED("\5\3" OVER_16) },
	{ .name = "over-object", .type = CHUNK_METADATA, .payload = SIZED("\6\4" OVER_24) },
	{ .name = "over-thread", .type = CHUNK_METADATA, .payload = SIZED("\7\3" OVER_20) },
	{ .name = "over-origin", .type = CHUNK_METADATA, .payload = SIZED("\x0a\3" OVER_20) },
	{ .name = "over-runs", .type = CHUNK_METADATA, .payload = SIZED("\x0a\6" "\0\0\0" "\x81\x80\x40") },
	{ .name = "over-fields", .type = CHUNK_METADATA, .payload = SIZED("\x08\x1a" "\2\0\0" "\x16" TWENTY "LL") },
	{ .name = "over-waker", .type = CHUNK_METADATA, .payload = SIZED("\x0b\4" OVER_24) },
	{ .name = "over-lock-frame", .type = CHUNK_METADATA,
	  .payload = SIZED("\x0c\x0d" "\1\2\0\0\0\0\0" "\1" "\x80\x80\x80\x10" "\0") },
	{ .name = "over-run", .type = CHUNK_TIMELINE, .payload = SIZED(EXIT "\x25\4" "\1" OVER_20) },
	{ .name = "over-uint", .type = CHUNK_TIMELINE,
	  .payload = SIZED(EXIT "\x23\x0a" "\x80\x80\x80\x80\x80\x80\x80\x80\x80\2") },
	{ .name = "over-cpu", .type = CHUNK_SAMPLES,
	  .payload = SIZED("\1\x0e" "\1\1\5\1\1\1\1\1\1" NO_FRAMES "\0\0" OVER_32 "\0\0\2\0\0\0") },
	{ .name = "over-frame", .type = CHUNK_SAMPLES,
	  .payload = SIZED("\1\x0e" "\1\1\1\1\1\1\1\1\1" "\0\1\4\1\1" "\0\0\0\0\0\2\0\0\1"
		"\0" "\x80\x80\x80\x10" "\0\0") },
	{ .name = "over-line", .type = CHUNK_SYMBOLS, .payload = SIZED("\0\1" "\x0d" "\1\0\1\1" "\0\0\0" OVER_32 "\0") },

	{ .name = "malformed-field", .type = CHUNK_METADATA, .payload = SIZED("\1\3" "\5" "ab") },
	{ .name = "malformed-object", .type = CHUNK_METADATA, .payload = SIZED("\6\6" "\0\0\0" "\2/b") },
	{ .name = "malformed-thread", .type = CHUNK_METADATA, .payload = SIZED("\7\3" "\2\7\x08") },
	{ .name = "malformed-waker", .type = CHUNK_METADATA, .payload = SIZED("\x0b\2" "\2\4") },
	{ .name = "malformed-lock", .type = CHUNK_METADATA, .payload = SIZED("\x0c\2" "\0\2") },
	{ .name = "malformed-period", .type = CHUNK_METADATA, .payload = SIZED("\5\6" "\0\0\1" "e" "\0\2") },
	{ .name = "malformed-types", .type = CHUNK_METADATA, .payload = SIZED("\x08\7" "\1\0" "\2%d" "\1l") },
	{ .name = "malformed-letter", .type = CHUNK_METADATA, .payload = SIZED("\x08\5" "\2\0\0" "\1x") },
	{ .name = "malformed-place", .type = CHUNK_METADATA, .payload = SIZED(EXIT) },
	{ .name = "malformed-record", .type = CHUNK_TIMELINE, .payload = SIZED(EXIT "\x23\x09" "\1") },
	{ .name = "malformed-time", .type = CHUNK_TIMELINE, .payload = SIZED(EXIT "\x23\0") },
	{ .name = "malformed-id", .type = CHUNK_SAMPLES, .payload = SIZED(SAMPLE("\0", "\1")) },
	{ .name = "malformed-pops", .type = CHUNK_SAMPLES,
	  .payload = SIZED("\1\x0e" "\1\1\1\1\1\1\1\1\1" NO_FRAMES "\0\0\0\0\0\2\0\1\0") },
	{ .name = "malformed-column", .type = CHUNK_SAMPLES,
	  .payload = SIZED("\2\x0e" "\1\1\1\1\1\1\1\1\1" NO_FRAMES "\0\0\0\0\0\2\0\0\0") },
	{ .name = "malformed-count", .type = CHUNK_SAMPLES,
	  .payload = SIZED("\x7f\x0e" "\1\1\1\1\1\1\1\1\1" NO_FRAMES "\0\0\0\0\0\2\0\0\0") },
	{ .name = "malformed-string", .type = CHUNK_SYMBOLS, .payload = SIZED("\0\1" "\x09" "\1\0\1\1" "\1\0\0\0\0") },
	{ .name = "malformed-range", .type = CHUNK_SYMBOLS, .payload = SIZED("\0\1" "\x09" "\1\1\2\1" "\0\0\0\0\0") },
	{ .name = "malformed-batch", .type = CHUNK_MARKS, .payload = SIZED("\6\0\0" "\0\1\7\7\0\0") },

	{ .name = "checkpoint-flagged", .type = CHUNK_CHECKPOINT, .payload = SIZED("") },
};

/* All that is just within a limit, and what a writer should not write but a reader must read. */
static const char limit_records[] =
	"\4\3" MOST_16
	"\5\6" MOST_16 MOST_16
	"\x08\x1b" MOST_16 "\0\0" "\x15" TWENTY "L"
	"\7\6" "\1\7\x08\0" "\x80\0"					/* a 0 in two bytes */
	"\7\7" "\2\7\x09\0" MOST_20
	"\x0a\6" "\0\0\0" OVER_20
	"\1\x11" "\3a\0b" "\0\0\0" MOST_64				/* a NUL in a string */
	"\6\x53" MOST_24 "\0\0\0\0\0" "\3" "\2\1" "a" "\2\1" "b"	/* a cookie twice */
		"\1\x41" "0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef?";
static const char limit_samples[] =
	"\1\x0e" "\3\1\5\1\1\1\x08\1\1" "\0\1\4\1\1"
	MOST_16 "\2" MOST_32 "\1" "\0"					/* the weight wraps */
	"\xfe" "\xff\xff\xff\xff\xff\xff\xff\x7f" "\0\1"
	"\0" "\xff\xff\xff\x0f" "\1\0";					/* as does the offset */
static const char limit_symbols[] =
	"\0\1" "\x19" MOST_24 "\0" MOST_64 "\1" "\0\0\0" MOST_32 "\0";
static const char limit_marks[] =
	"\x0b\1\x1c" "\1\1\7\7" MOST_20 "\3a\0b" "\0"
	MOST_16 "\x82\x80\x80\x80\x20"					/* an i of 2^32 + 1 */
	"\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\1";
/* clang-format on */

struct builder {
	struct buffer trace;
	uint32_t sequence;
	struct time_span span;
	uint64_t latest; /* the time of the last sample */
};

static void put_timed(struct builder *to, enum chunk_type type, struct time_span span,
		      const void *payload, size_t size)
{
	uint8_t flags = CHUNK_MUST_UNDERSTAND | (to->sequence ? 0 : CHUNK_STARTS_SEGMENT);

	forge_chunk(
		&to->trace,
		(struct chunk_header){
			.type = type, .flags = flags, .sequence = to->sequence++, .span = span },
		payload, size);
	time_span_join(&to->span, span);
}

/* For a payload in which any time is 1. */
static void put(struct builder *to, enum chunk_type type, const void *payload, size_t size)
{
	uint64_t time = type != CHUNK_METADATA && type != CHUNK_SYMBOLS;

	put_timed(to, type, (struct time_span){ .first = time, .last = time }, payload, size);
}

static struct builder begin(void)
{
	struct builder builder = {};

	file_header_put(&builder.trace);
	put(&builder, CHUNK_METADATA, BYTES(opening));
	return builder;
}

/* The sample shows whether the segment is still intact. */
static struct buffer finish(struct builder *builder)
{
	AUTO(buffer_free) struct buffer index = {};
	struct time_span span = { .first = builder->latest + 1, .last = builder->latest + 1 };
	struct chunk_header header = { .type = CHUNK_INDEX };
	struct segment_entry segment = { .offset = FILE_HEADER_SIZE };

	put_timed(builder, CHUNK_SAMPLES, span, BYTES(SAMPLE("\0", "\0")));
	segment.span = builder->span;
	header.sequence = builder->sequence;
	header.span = index_encode(&index, &(struct segments){ .at = &segment, .len = 1 });
	forge_chunk(&builder->trace, header, index.at, index.len);
	return builder->trace;
}

static void repeat(struct buffer *out, uint8_t byte, size_t count)
{
	while (count--)
		buffer_bytes(out, &byte, 1);
}

static size_t run_at(const struct buffer *in, size_t start)
{
	size_t end = start;

	while (end < in->len && end - start < ZSTD_BLOCK && in->at[end] == in->at[start])
		end++;
	return end - start;
}

/* A zstd frame of raw blocks and runs, and a skippable one that brings it up to `stored_size`. */
static void squeeze(struct buffer *out, const struct buffer *in, size_t stored_size)
{
	buffer_bytes(out, BYTES("\x28\xb5\x2f\xfd\0\x38"));
	for (size_t at = 0, size; at < in->len; at += size) {
		bool is_run = (size = run_at(in, at)) >= LONG_RUN;

		while (!is_run && at + size < in->len && run_at(in, at + size) < LONG_RUN)
			size++;
		buffer_little_endian(out, (at + size == in->len) | is_run << 1 | size << 3, 3);
		buffer_bytes(out, in->at + at, is_run ? 1 : size);
	}
	buffer_bytes(out, BYTES("\x50\x2a\x4d\x18"));
	buffer_little_endian(out, stored_size - out->len - 4, 4);
	repeat(out, 0, stored_size - out->len);
}

/* Frees the payload. The header claims `excess` more bytes than it has. */
static struct buffer squeezed(enum chunk_type type, struct buffer payload, size_t stored_size,
			      size_t excess)
{
	AUTO(buffer_free) struct buffer stored = {};
	struct builder builder = begin();
	size_t offset = builder.trace.len;
	struct chunk_header header;

	squeeze(&stored, &payload, stored_size);
	put(&builder, type, stored.at, stored.len);
	header = forge_header(&builder.trace, offset);
	header.codec = CODEC_ZSTD;
	header.size = payload.len + excess;
	forge_rewrite(&builder.trace, offset, header);
	buffer_free(&payload);
	return finish(&builder);
}

/* An exit, with so many more bytes in its body that the payload has this size. */
static struct buffer long_record(size_t size)
{
	struct buffer payload = {};

	buffer_bytes(&payload, BYTES("\x23"));
	buffer_uint(&payload, size - 3);
	buffer_bytes(&payload, BYTES("\1\7\7"));
	repeat(&payload, 0, size - payload.len);
	return payload;
}

/* A string that no symbol uses keeps the JSON small. */
static struct buffer long_string(size_t size)
{
	struct buffer payload = {};

	buffer_uint(&payload, 1);
	buffer_uint(&payload, size);
	repeat(&payload, 'x', size);
	buffer_uint(&payload, 0);
	return payload;
}

/* A function that calls itself. The first two frames and the leaf are new to their lists. */
static struct buffer deep_stack(size_t depth)
{
	struct buffer payload = {};

	buffer_bytes(&payload, BYTES("\1\x0e\1\1\1\1\1\1\1\1\3"));
	buffer_uint(&payload, depth - 1);
	buffer_bytes(&payload, BYTES("\1\3\3\3\0\0\0\0\0\2\0\0"));
	buffer_uint(&payload, depth);
	repeat(&payload, 0, 2);
	repeat(&payload, 1, depth - 3);
	buffer_bytes(&payload, BYTES("\0\2\2\3\x20\0\0\0\0\0"));
	return payload;
}

static void save_limits(vector_saver *save)
{
	const size_t stored = 40, most = 4 * KIB + 256 * stored;
	struct builder builder = begin();
	struct chunk_header huge = { .type = CHUNK_TIMELINE,
				     .flags = CHUNK_MUST_UNDERSTAND,
				     .sequence = 1 };

	put(&builder, CHUNK_METADATA, BYTES(limit_records));
	builder.latest = INT64_MAX;
	put_timed(&builder, CHUNK_SAMPLES,
		  (struct time_span){ .first = INT64_MAX, .last = INT64_MAX },
		  BYTES(limit_samples));
	put(&builder, CHUNK_SYMBOLS, BYTES(limit_symbols));
	put(&builder, CHUNK_MARKS, BYTES(limit_marks));
	save("limit-numbers", finish(&builder));
	save("limit-expansion", squeezed(CHUNK_TIMELINE, long_record(most), stored, 0));
	save("over-expansion", squeezed(CHUNK_TIMELINE, long_record(most + 1), stored, 0));
	save("damaged-size", squeezed(CHUNK_TIMELINE, long_record(1000), stored, 1));
	save("limit-string", squeezed(CHUNK_SYMBOLS, long_string(MAX_STRING), 4 * KIB, 0));
	save("over-string", squeezed(CHUNK_SYMBOLS, long_string(MAX_STRING + 1), 4 * KIB, 0));
	save("over-stack", squeezed(CHUNK_SAMPLES, deep_stack(MAX_STACK_DEPTH + 1), 128, 0));

	/* A payload that the input ends in is damage only if its size is over the limit. */
	for (size_t over = 0; over <= 1; over++) {
		builder = begin();
		huge.stored_size = huge.size = CHUNK_MAX_PAYLOAD + over;
		chunk_header_put(&builder.trace, &huge);
		save(over ? "over-payload" : "limit-payload", builder.trace);
	}
}

static void save_disorder(vector_saver *save)
{
	struct builder builder = begin();
	struct chunk_header header;
	size_t offset;

	put(&builder, CHUNK_TIMELINE, BYTES(EXIT));
	builder.sequence--;
	put(&builder, CHUNK_TIMELINE, BYTES(EXIT));
	save("damaged-repeat", finish(&builder));

	builder = begin();
	put(&builder, CHUNK_TIMELINE, BYTES(EXIT EXIT));
	builder.trace.len -= strlen(EXIT);
	save("damaged-shortened", finish(&builder));

	builder = begin();
	finish(&builder);
	offset = forge_offset(&builder.trace, 2);
	header = forge_header(&builder.trace, offset);
	header.flags = CHUNK_MUST_UNDERSTAND;
	header.codec = FUTURE_CODEC;
	forge_rewrite(&builder.trace, offset, header);
	save("refused-index", builder.trace);
}

static void state_marker(struct buffer *records, uint64_t stream, const char *name,
			 struct marker_record marker)
{
	record_encode(records, &(struct record){ .type = RECORD_EVENT,
						 .event = { .id = marker.event,
							    .stream = stream,
							    .name = name,
							    .unit = UNIT_COUNT,
							    .period = 1,
							    .flags = EVENT_MARKER } });
	record_encode(records, &(struct record){ .type = RECORD_MARKER, .marker = marker });
}

/* A trace with these records, and one batch of marks that are a nanosecond apart. */
static struct buffer with_marks(const struct buffer *records, const struct buffer *values,
				size_t count)
{
	AUTO(buffer_free) struct buffer marks = {};
	struct builder builder = begin();

	buffer_uint(&marks, 9);
	buffer_uint(&marks, count);
	buffer_uint(&marks, values->len);
	buffer_uint(&marks, count);
	buffer_bytes(&marks, BYTES("\x10\7\7\0\3app"));
	repeat(&marks, 1, count);
	buffer_bytes(&marks, values->at, values->len);
	put(&builder, CHUNK_METADATA, records->at, records->len);
	put_timed(&builder, CHUNK_MARKS, (struct time_span){ .first = 0x11, .last = 0x10 + count },
		  marks.at, marks.len);
	return finish(&builder);
}

static void put_number(struct buffer *out, bool big_endian, uint64_t value, size_t size)
{
	for (size_t i = 0; i < size; i++)
		buffer_little_endian(out, value >> 8 * (big_endian ? size - 1 - i : i), 1);
}

/* The same hit, as each kind of kernel lays it out. */
static struct buffer tracepoint(bool big_endian, size_t word)
{
	AUTO(buffer_free) struct buffer format = {}, payload = {};
	AUTO(buffer_free) struct buffer records = {}, values = {};

	buffer_printf(&format,
		      "name: read\nID: 300\nformat:\n"
		      "\tfield:unsigned short common_type;\toffset:0;\tsize:2;\tsigned:0;\n"
		      "\tfield:unsigned char common_flags;\toffset:2;\tsize:1;\tsigned:0;\n"
		      "\tfield:unsigned char common_preempt_count;\toffset:3;\tsize:1;\tsigned:0;\n"
		      "\tfield:int common_pid;\toffset:4;\tsize:4;\tsigned:1;\n\n"
		      "\tfield:u64 sector;\toffset:8;\tsize:8;\tsigned:0;\n"
		      "\tfield:__data_loc char[] name;\toffset:16;\tsize:4;\tsigned:0;\n"
		      "\tfield:u16 port;\toffset:20;\tsize:2;\tsigned:0;\n"
		      "\tfield:long result;\toffset:24;\tsize:%zu;\tsigned:1;\n\n"
		      "print fmt: \"sector=%%llu name=%%s port=%%u result=%%ld\", "
		      "REC->sector, __get_str(name), REC->port, REC->result\n",
		      word);
	put_number(&payload, big_endian, 300, 2);
	repeat(&payload, 0, 2);
	put_number(&payload, big_endian, 7, 4);
	put_number(&payload, big_endian, 5000000000, 8);
	put_number(&payload, big_endian, sizeof("sda") << 16 | (24 + word), 4);
	put_number(&payload, big_endian, 8080, 2);
	repeat(&payload, 0, 2);
	put_number(&payload, big_endian, -2, word);
	buffer_bytes(&payload, "sda", sizeof("sda"));

	record_encode(&records, &(struct record){ .type = RECORD_STREAM,
						  .stream = { .id = 1,
							      .source = PROBE_SOURCE,
							      .big_endian = big_endian,
							      .pointer_size = word,
							      .long_size = word } });
	state_marker(&records, 1, "disk:read",
		     (struct marker_record){ .event = 2,
					     .kind = MARKER_TRACEPOINT,
					     .format = buffer_text(&format),
					     .types = "s" });
	buffer_uint(&values, 2);
	buffer_uint(&values, 4 * payload.len);
	buffer_bytes(&values, payload.at, payload.len);
	return with_marks(&records, &values, 1);
}

/* The examples under "Text" in the specification. No two fields share a slot. */
static struct buffer formats(void)
{
	/* clang-format off */
	static const struct {
		const char *format, *types, *values;
		size_t size;
	} hits[] = {
		{ .format = "%hhd %hu %x", .types = "iIi", .values = SIZED("\x90\3" "\x82\x80\x08" "\1") },
		{ .format = "%2$s:%1$*3$d", .types = "isi", .values = SIZED("\x0e" "\4" "a" "\6") },
		{ .format = "%s %.2s %s [%.3s]", .types = "ssss", .values = SIZED("\x09" "ab" "\x09" "ab" "\2" "\2") },
		{ .format = "%d: %m, %#m", .types = "iiL", .values = SIZED("\2" "\4" "\x0a") },
		{ .format = "%c%c%lc %p", .types = "iiII", .values = SIZED("\xc2\1" "\0" "\xd2\3" "\x20") },
		{ .format = "%d %n %d", .types = "iii", .values = SIZED("\2\4\6") },
		{ .format = "%d %s", .types = "ii", .values = SIZED("\2\4") },
		{ .format = "%d %1$d", .types = "i", .values = SIZED("\2") },
	};
	/* clang-format on */
	AUTO(buffer_free) struct buffer records = {}, values = {};

	for (size_t i = 0; i < ARRAY_SIZE(hits); i++) {
		state_marker(
			&records, 0, "a:text",
			(struct marker_record){ .event = 2 + i,
						.kind = MARKER_PLAIN,
						.format = hits[i].format,
						.types = hits[i].types,
						.names = "",
						.counters = strchr(hits[i].types, TYPE_UINT64) ?
								    "page-faults" :
								    "" });
		buffer_uint(&values, 2 + i);
		buffer_bytes(&values, hits[i].values, hits[i].size);
	}
	return with_marks(&records, &values, ARRAY_SIZE(hits));
}

/* The examples under "Names of functions", as the places of one frame of an embedded object. */
static struct buffer names(void)
{
	/* clang-format off */
	static const char symbols[] =
		"\5" "\x11" "parse.isra.0.cold" "\x0a" "parse.part" "\x12" "memcpy@@GLIBC_2.14"
			"\x08" "puts@plt" "\x12" "main.cold@verbatim"
		"\1" "\x1d" "\1\0\1\5" "\1\0\0\0\0" "\2\0\0\0\0" "\3\0\0\0\0" "\4\0\0\0\0"
			"\5\0\0\0\0";
	static const char samples[] =
		"\1\x0e" "\1\1\1\1\1\1\1\1\1" "\0\1\1\1\1" "\0\0\0\0\0\2\0\0\1" "\0\3\0\0";
	/* clang-format on */
	struct builder builder = begin();

	put(&builder, CHUNK_METADATA, BYTES("\6\6\1\0\2\2/a"));
	put(&builder, CHUNK_SYMBOLS, BYTES(symbols));
	put(&builder, CHUNK_SAMPLES, BYTES(samples));
	builder.latest = 1;
	return finish(&builder);
}

void edges_save(vector_saver *save)
{
	for (const struct edge *edge = edges; edge < edges + ARRAY_SIZE(edges); edge++) {
		struct builder builder = begin();

		put(&builder, edge->type, edge->payload, edge->size);
		save(edge->name, finish(&builder));
	}
	save_limits(save);
	save_disorder(save);
	save("tracepoint-le32", tracepoint(false, 4));
	save("tracepoint-le64", tracepoint(false, 8));
	save("tracepoint-be32", tracepoint(true, 4));
	save("tracepoint-be64", tracepoint(true, 8));
	save("formats", formats());
	save("names", names());
}
