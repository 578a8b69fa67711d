/* What the decoder makes of traces that are cut, altered or no traces at all. */
#include <fcntl.h>

#include "tests/unit/examples.h"
#include "tests/unit/harness.h"
#include "tests/unit/random.h"
#include "tests/unit/tally.h"

/* Of example_two_segments(). */
#define CHUNKS 11
static const size_t samples_in[CHUNKS] = { 0, 0, 0, 2, 2, 0, 0, 0, 2, 2, 0 };

static const enum compression compressions[] = { COMPRESS_NONE, COMPRESS_QUICK };

static size_t chunk_holding(const struct buffer *trace, size_t byte)
{
	size_t nth = 0;

	while (forge_offset(trace, nth + 1) <= byte)
		nth++;
	return nth;
}

static size_t samples_before(size_t nth)
{
	size_t count = 0;

	while (nth--)
		count += samples_in[nth];
	return count;
}

/* Whether the samples that are left are some of the true ones, unaltered and in order. */
static bool invents_nothing(const struct tally *left, const struct tally *whole)
{
	size_t found = 0;

	for (size_t i = 0; i < whole->samples && found < left->samples; i++)
		found += left->digests[found] == whole->digests[i];
	return found == left->samples;
}

TEST_LOOP(a_cut_trace_is_read_up_to_its_last_whole_chunk, ARRAY_SIZE(compressions))
{
	AUTO(buffer_free) struct buffer trace = example_two_segments(compressions[_i]);
	struct tally whole = tally_trace(trace.at, trace.len);

	ck_assert(whole.read && whole.result.finished && whole.chunks == CHUNKS);
	for (size_t size = 0; size < trace.len; size++) {
		struct tally cut = tally_trace(trace.at, size);

		ck_assert_int_eq(cut.read, size >= FILE_HEADER_SIZE);
		if (!cut.read) {
			ck_assert_contains(cut.err.text, size ? "cut short" : "empty");
			continue;
		}
		ck_assert(!cut.result.finished && !cut.damages && invents_nothing(&cut, &whole));
		ck_assert_uint_eq(cut.result.size, size);
		ck_assert_uint_eq(cut.chunks, chunk_holding(&trace, size));
		ck_assert_uint_eq(cut.samples, samples_before(cut.chunks));
	}
}

/* Samples are lost to the end of the segment, unless the chunk is known to be no use to them. */
static size_t samples_lost_with(const struct buffer *trace, size_t byte)
{
	size_t nth = chunk_holding(trace, byte), offset = forge_offset(trace, nth);
	unsigned type = forge_header(trace, offset).type;

	if (byte >= offset + CHUNK_HEADER_SIZE && type != CHUNK_METADATA && type != CHUNK_SAMPLES)
		return 0;
	return samples_before(nth < 5 ? 5 : CHUNKS) - samples_before(nth);
}

TEST_LOOP(a_flipped_bit_is_noticed_and_costs_at_most_a_segment, ARRAY_SIZE(compressions))
{
	AUTO(buffer_free) struct buffer trace = example_two_segments(compressions[_i]);
	struct tally whole = tally_trace(trace.at, trace.len);

	for (size_t bit = 0; bit < 8 * trace.len; bit++) {
		size_t byte = bit / 8;
		struct tally left;

		trace.at[byte] ^= 1 << bit % 8;
		left = tally_trace(trace.at, trace.len);
		trace.at[byte] ^= 1 << bit % 8;
		ck_assert_int_eq(left.read, byte >= FILE_HEADER_SIZE);
		if (!left.read)
			continue;
		ck_assert_msg(left.damages && invents_nothing(&left, &whole), "byte %zu", byte);
		ck_assert_uint_eq(left.samples, whole.samples - samples_lost_with(&trace, byte));
	}
}

TEST(a_missing_byte_spares_the_next_segment)
{
	AUTO(buffer_free) struct buffer trace = example_two_segments(COMPRESS_NONE);
	struct tally whole = tally_trace(trace.at, trace.len);

	for (size_t byte = FILE_HEADER_SIZE; byte < forge_offset(&trace, 5); byte++) {
		AUTO(buffer_free) struct buffer copy = example_two_segments(COMPRESS_NONE);
		struct tally left;

		forge_remove(&copy, byte, byte + 1);
		left = tally_trace(copy.at, copy.len);
		ck_assert(left.read && left.result.finished && left.damages && left.samples >= 4);
		ck_assert(invents_nothing(&left, &whole));
		ck_assert_uint_eq(left.digests[left.samples - 1], whole.digests[7]);
	}
}

TEST(a_repeated_chunk_is_not_counted_twice)
{
	AUTO(buffer_free) struct buffer trace = example_two_segments(COMPRESS_NONE);
	AUTO(buffer_free) struct buffer copy = {};
	struct tally tally;

	buffer_bytes(&copy, trace.at, forge_offset(&trace, 5));
	buffer_bytes(&copy, trace.at + forge_offset(&trace, 4),
		     trace.len - forge_offset(&trace, 4));
	tally = tally_trace(copy.at, copy.len);
	ck_assert_uint_eq(tally.samples, 8);
	ck_assert_contains(tally.first_damage.text, "repeated");
}

/* The ids of the second would give the frames of the first other objects, and so wrong names. */
TEST(a_trace_that_follows_an_unfinished_one_is_not_decoded)
{
	AUTO(buffer_free) struct buffer second = example_two_segments(COMPRESS_NONE);
	AUTO(buffer_free) struct buffer first = example_small();

	for (size_t size = forge_offset(&first, 1); size <= first.len; size++) {
		AUTO(buffer_free) struct buffer both = {};
		struct tally alone = tally_trace(first.at, size), tally;

		buffer_bytes(&both, first.at, size);
		buffer_bytes(&both, second.at, second.len);
		tally = tally_trace(both.at, both.len);
		ck_assert(tally.read && tally.damages);
		ck_assert_uint_eq(tally.records, alone.records);
		ck_assert_uint_eq(tally.samples, alone.samples);
		ck_assert_uint_eq(tally.result.size, both.len);
	}
}

/* The checksums are made right again, so the nonsense reaches the parsers. */
TEST_LOOP(a_malformed_payload_is_damage_and_no_more, ARRAY_SIZE(compressions))
{
	AUTO(buffer_free) struct buffer trace = example_full(compressions[_i]);
	uint64_t state = _i;
	size_t noticed = 0;

	for (size_t round = 0; round < 10000; round++) {
		AUTO(buffer_free) struct buffer copy = {};
		size_t offset = forge_offset(&trace, random_below(&state, 5));
		struct chunk_header header = forge_header(&trace, offset);
		struct tally tally;

		buffer_bytes(&copy, trace.at, trace.len);
		for (size_t left = 1 + random_below(&state, 4); left; left--) {
			size_t byte = random_below(&state, header.stored_size);

			copy.at[offset + CHUNK_HEADER_SIZE + byte] = random_wide(&state);
		}
		forge_rewrite(&copy, offset, header);
		tally = tally_trace(copy.at, copy.len);
		ck_assert_msg(tally.read && tally.result.finished, "%s", tally.err.text);
		noticed += tally.damages > 0;
	}
	ck_assert_uint_gt(noticed, 1000);
}

static const struct {
	const char *bytes;
	size_t size;
	const char *message;
} foreign[] = {
	{ .bytes = SIZED(""), .message = "empty" },
	{ .bytes = SIZED("PERFILE2h\0\0\0\0\0\0\0"), .message = "perf.data" },
	{ .bytes = SIZED("\x17\x08\x44tracing6\0"), .message = "trace-cmd" },
	{ .bytes = SIZED("\177ELF\2\1\1"), .message = "ELF" },
	{ .bytes = SIZED("\x1f\x8b\x08"), .message = "gzip" },
	{ .bytes = SIZED("\x28\xb5\x2f\xfd"), .message = "zstd" },
	{ .bytes = SIZED("\3757zXZ\0"), .message = "xz" },
	{ .bytes = SIZED("\x89TRD\n\x1a\n\1\0"), .message = "transfer as text" },
	{ .bytes = SIZED("main;work 12\n"), .message = "it is text" },
	{ .bytes = SIZED("\0\0\0\0"), .message = "binary data" },
};

TEST_LOOP(a_foreign_file_is_named, ARRAY_SIZE(foreign))
{
	struct tally tally = tally_trace(foreign[_i].bytes, foreign[_i].size);

	ck_assert(!tally.read);
	ck_assert_contains(tally.err.text, foreign[_i].message);
}

TEST(a_directory_is_refused)
{
	AUTO_CLOSE int fd = open("/", O_RDONLY | O_CLOEXEC);
	struct decoded result;
	struct error err;

	ck_assert(!decode_trace(cursor_over(NULL, 0), fd, &(struct visitor){}, &result, &err));
	ck_assert_contains(err.text, "directory");
}
