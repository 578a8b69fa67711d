/* The format's limits and rules hold on both sides: in the writer and in the decoder. */
#include <fcntl.h>

#include "tests/unit/examples.h"
#include "tests/unit/harness.h"
#include "tests/unit/tally.h"

static const struct thread_record thread = { .comm = "app" };

static const struct {
	struct record record;
	const char *message;
} bad_records[] = {
	{ .record = { .type = RECORD_EVENT, .event = { .id = MAX_EVENT_ID + 1 } },
	  .message = "over the limit" },
	{ .record = { .type = RECORD_EVENT, .event = { .period = 5 } },
	  .message = "defined again" },
	{ .record = { .type = RECORD_OBJECT, .object = { .id = MAX_OBJECT_ID + 1 } },
	  .message = "over the limit" },
	{ .record = { .type = RECORD_OBJECT, .object = { .id = NO_OBJECT } },
	  .message = "cannot be defined" },
	{ .record = { .type = RECORD_THREAD }, .message = "by their samples" },
	{ .record = { .type = RECORD_MMAP3, .mmap3 = { .object = 1 } },
	  .message = "before it is defined" },
	{ .record = { .type = RECORD_RUN_START, .run = { .run = MAX_RUN + 1 } },
	  .message = "over the limit" },
	{ .record = {}, .message = "not known" },
	{ .record = { .type = 200 }, .message = "not known" },
};

static void assert_sound(struct forge *forge, size_t records, size_t samples)
{
	AUTO(buffer_free) struct buffer trace = forge_finish(forge);
	struct tally tally = tally_trace(trace.at, trace.len);

	ck_assert(tally.read && tally.result.finished && !tally.damages);
	ck_assert_uint_eq(tally.records, records);
	ck_assert_uint_eq(tally.samples, samples);
}

TEST_LOOP(the_writer_refuses_a_bad_record_and_goes_on, ARRAY_SIZE(bad_records))
{
	struct forge forge = forge_start(COMPRESS_NONE);
	struct error err;

	forge_record(&forge, (struct record){ .type = RECORD_EVENT });
	ck_assert(!writer_record(forge.writer, &bad_records[_i].record, &err));
	ck_assert_contains(err.text, bad_records[_i].message);
	assert_sound(&forge, 1, 0);
}

TEST(the_writer_refuses_what_is_not_defined)
{
	const struct frame frame = { .object = 1 };
	const struct sample sample = { .thread = &thread, .frames = &frame, .depth = 1 };
	struct forge forge = forge_start(COMPRESS_NONE);
	struct error err;

	ck_assert(!writer_sample(forge.writer, &sample, &err));
	ck_assert_contains(err.text, "an event is used before");
	forge_record(&forge, (struct record){ .type = RECORD_EVENT });
	ck_assert(!writer_sample(forge.writer, &sample, &err));
	ck_assert_contains(err.text, "an object is used before");
	ck_assert(!writer_symbol(forge.writer, &(struct symbol){}, &err));
	ck_assert_contains(err.text, "no place");
	assert_sound(&forge, 1, 0);
}

TEST(the_deepest_stack_is_kept_and_a_deeper_one_refused)
{
	static const struct frame frames[MAX_STACK_DEPTH + 1];
	struct sample sample = { .thread = &thread, .frames = frames, .depth = MAX_STACK_DEPTH };
	struct forge forge = forge_start(COMPRESS_QUICK);
	struct error err;

	forge_record(&forge, (struct record){ .type = RECORD_EVENT });
	forge_sample(&forge, sample);
	sample.depth++;
	ck_assert(!writer_sample(forge.writer, &sample, &err));
	ck_assert_contains(err.text, "over the limit");
	assert_sound(&forge, 2, 1);
}

TEST(a_full_disk_is_an_error)
{
	AUTO_CLOSE int fd = open("/dev/full", O_WRONLY | O_CLOEXEC);
	struct writer *writer = writer_new(fd, COMPRESS_QUICK);
	struct error err;

	ck_assert(!writer_finish(writer, &err));
	ck_assert_contains(err.text, "cannot write the trace: No space");
	writer_free(writer);
}

/* One sample. Its columns: event, thread, cpu, weight, end, time (two), pops, pushes, and so on. */
/* clang-format off */
static const struct {
	enum chunk_type type;
	const char *payload;
	size_t size;
	const char *message;
} bad_payloads[] = {
	{ .type = CHUNK_METADATA, .payload = SIZED("\5\3\x80\x80\4"), .message = "id is over the limit" },
	{ .type = CHUNK_METADATA, .payload = SIZED("\5\5\0\0\0\0\7"), .message = "defined again" },
	{ .type = CHUNK_METADATA, .payload = SIZED("\7\1\5"), .message = "not numbered in order" },
	{ .type = CHUNK_METADATA, .payload = SIZED("\1\2\5a"), .message = "a field is cut short" },
	{ .type = CHUNK_METADATA, .payload = SIZED("\1\5a"), .message = "a record is cut short" },
	{ .type = CHUNK_METADATA, .payload = SIZED("\x23\1\1"), .message = "wrong type of chunk" },
	{ .type = CHUNK_TIMELINE, .payload = SIZED("\1\0"), .message = "wrong type of chunk" },
	{ .type = CHUNK_SYMBOLS, .payload = SIZED("\1\5a"), .message = "strings is cut short" },
	{ .type = CHUNK_SYMBOLS, .payload = SIZED("\0\1\4\1\0\1\0"), .message = "malformed" },
	{ .type = CHUNK_SYMBOLS, .payload = SIZED("\0\1\x09\1\0\1\1\1\0\0\0\0"), .message = "malformed" },
	{ .type = CHUNK_SAMPLES, .payload = SIZED("\1\1\1\0"), .message = "do not fit" },
	{ .type = CHUNK_SAMPLES, .payload = SIZED("\1\x0e" "\1\1\1\1\1\1\1\1\1\0\0\0\0\0" "\7\0\0\0\0\0\0\0\0"),
	  .message = "not defined" },
	{ .type = CHUNK_SAMPLES, .payload = SIZED("\1\x0e" "\1\1\1\1\1\1\1\1\1\0\0\0\0\0" "\0\7\0\0\0\0\0\0\0"),
	  .message = "not defined" },
	{ .type = CHUNK_SAMPLES, .payload = SIZED("\1\x0e" "\1\1\1\1\1\1\1\1\1\0\0\0\0\0" "\0\0\0\0\0\0\0\7\0"),
	  .message = "pops more" },
	{ .type = CHUNK_SAMPLES, .payload = SIZED("\1\x0e" "\1\1\1\1\1\1\1\1\1\0\0\0\0\0" "\0\0\0\0\0\0\0\0\1"),
	  .message = "column 10 is cut short" },
	{ .type = CHUNK_SAMPLES, .payload = SIZED("\1\x0e" "\1\1\1\1\1\1\1\1\3\0\0\0\0\0" "\0\0\0\0\0\0\0\0\x81\x80\2"),
	  .message = "limit of 32768 frames" },
	{ .type = CHUNK_SAMPLES, .payload = SIZED("\1\x0e" "\1\1\1\1\1\1\1\1\1\0\1\4\1\1"
			       "\0\0\0\0\0\0\0\0\1\0\x80\x80\x80\x10\0\0"),
	  .message = "object is over the limit" },
};
/* clang-format on */

TEST_LOOP(the_decoder_says_what_is_wrong_with_a_payload, ARRAY_SIZE(bad_payloads))
{
	AUTO(buffer_free) struct buffer trace = example_small();
	struct tally tally;

	trace.len = forge_offset(&trace, 1);
	forge_chunk(&trace, (struct chunk_header){ .type = bad_payloads[_i].type, .sequence = 1 },
		    bad_payloads[_i].payload, bad_payloads[_i].size);
	tally = tally_trace(trace.at, trace.len);
	ck_assert(tally.read && !tally.samples && !tally.symbols);
	ck_assert_contains(tally.first_damage.text, "chunk 1 at byte 119: ");
	ck_assert_contains(tally.first_damage.text, bad_payloads[_i].message);
}

TEST_LOOP(a_stated_size_is_not_taken_on_trust, 2)
{
	AUTO(buffer_free) struct buffer trace = example_full(COMPRESS_QUICK);
	size_t offset = forge_offset(&trace, 2);
	struct chunk_header header = forge_header(&trace, offset);
	struct tally tally;

	ck_assert_int_eq(header.codec, CODEC_ZSTD);
	header.size = _i ? CHUNK_MAX_PAYLOAD + 1 : header.size + 1;
	forge_rewrite(&trace, offset, header);
	tally = tally_trace(trace.at, trace.len);
	ck_assert(tally.read && tally.result.finished);
	ck_assert_contains(tally.first_damage.text, _i ? "over the limit" : "stated size");
}

static struct buffer trace_with_command(size_t length, enum compression compression)
{
	struct forge forge = forge_start(compression);
	AUTO(arena_free) struct arena arena = {};
	char *text = arena_alloc(&arena, length + 1);

	ck_assert_ptr_nonnull(text);
	forge_record(&forge, (struct record){ .type = RECORD_COMMAND,
					      .command.directory = memset(text, 'a', length) });
	return forge_finish(&forge);
}

TEST(what_would_shrink_too_far_is_stored_as_it_is)
{
	AUTO(buffer_free) struct buffer trace = trace_with_command(500 * KIB, COMPRESS_QUICK);

	ck_assert_int_eq(forge_header(&trace, FILE_HEADER_SIZE).codec, CODEC_NONE);
	ck_assert_str_eq(tally_trace(trace.at, trace.len).first_damage.text, "");
}

TEST(a_payload_that_would_expand_too_far_is_refused_unexpanded)
{
	AUTO(buffer_free) struct buffer trace = example_full(COMPRESS_QUICK);
	size_t offset = forge_offset(&trace, 2);
	struct chunk_header header = forge_header(&trace, offset);

	header.size = 4 * KIB + 256 * (size_t)header.stored_size + 1;
	forge_rewrite(&trace, offset, header);
	ck_assert_contains(tally_trace(trace.at, trace.len).first_damage.text,
			   "expanding 256 times");
}

TEST(a_string_is_cut_by_the_writer_and_refused_by_the_reader)
{
	AUTO(buffer_free) struct buffer trace = trace_with_command(2 * MAX_STRING, COMPRESS_NONE);
	AUTO(buffer_free) struct buffer body = {};
	AUTO(buffer_free) struct buffer payload = {};

	ck_assert_uint_lt(trace.len, MAX_STRING + KIB);
	ck_assert_str_eq(tally_trace(trace.at, trace.len).first_damage.text, "");
	buffer_blob(&body, trace.at, MAX_STRING + 1);
	buffer_uint(&payload, RECORD_HOST);
	buffer_nest(&payload, &body);
	trace.len = FILE_HEADER_SIZE;
	forge_chunk(&trace, (struct chunk_header){ .type = CHUNK_METADATA }, payload.at,
		    payload.len);
	ck_assert_contains(tally_trace(trace.at, trace.len).first_damage.text, "limit of 1 MiB");
}
