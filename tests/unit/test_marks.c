/* Marks come back as they were written, and neither their chunks nor their formats are trusted. */
#include "base/io.h"
#include "reader/profile/profile.h"
#include "reader/profile/summary.h"
#include "reader/trace/marks/render.h"
#include "reader/trace/marks/tracepoint.h"
#include "tests/unit/examples.h"
#include "tests/unit/harness.h"
#include "tests/unit/random.h"
#include "tests/unit/tally.h"

#define BATCHES 6
#define HITS 200
#define EVENTS 300

struct body {
	int32_t small;
	uint32_t unsigned_small;
	uint64_t large, bits;
	uint32_t head;
	char text[12];
};

struct trip {
	struct body bodies[BATCHES * HITS];
	struct forged_hit hits[BATCHES * HITS];
	size_t seen;
};

static void decode_all(const struct buffer *trace, struct visitor visitor)
{
	AUTO_CLOSE int fd = forge_open(trace->at, trace->len);
	struct decoded result;
	struct error err;

	ck_assert_msg(decode_trace(cursor_over(NULL, 0), fd, &visitor, &result, &err), "%s",
		      err.text);
}

static bool check_mark(void *context, const struct mark *mark, struct error *err)
{
	struct trip *trip = context;
	const struct body *body = &trip->bodies[trip->seen];
	const struct forged_hit *hit = &trip->hits[trip->seen];
	const union mark_value *values = mark->values;

	return (mark->thread->tid == trip->seen++ / HITS && mark->time == hit->time &&
		mark->event == hit->event && (int64_t)values[0].integer == body->small &&
		values[1].integer == body->unsigned_small && values[2].integer == body->large &&
		values[3].integer == body->bits && values[4].text.len == body->head &&
		memcmp(values[4].text.at, body->text, body->head) == 0) ||
	       fail(err, "mark %zu differs", trip->seen);
}

TEST_LOOP(random_marks_come_back, 8)
{
	static struct trip trip;
	struct forge forge = forge_start(_i % 2 ? COMPRESS_QUICK : COMPRESS_NONE);
	AUTO(buffer_free) struct buffer trace = {};
	uint64_t state = 1 + _i, time = 1;

	for (size_t event = 0; event < EVENTS; event++)
		forge_marker(&forge, "a:b",
			     (struct marker_record){ .event = event, .types = "iILds" });
	for (size_t i = 0; i < ARRAY_SIZE(trip.hits); i++) {
		struct body *body = &trip.bodies[i];

		*body = (struct body){ .small = (int32_t)random_wide(&state),
				       .unsigned_small = random_wide(&state),
				       .large = random_wide(&state),
				       .bits = random_next(&state),
				       .head = i % 12,
				       .text = "abcdefghijk" };
		time += random_wide(&state) >> 24;
		trip.hits[i] = (struct forged_hit){ .time = time,
						    .event = random_below(&state, EVENTS),
						    .types = "iILds",
						    .body = body,
						    .size = offsetof(struct body, text) +
							    roundup(i % 12, 4) };
	}
	for (size_t i = 0; i < BATCHES; i++) {
		forge_batch(&forge, (struct thread_record){ .tid = i, .comm = "app" },
			    &trip.hits[i * HITS], HITS);
		if (i % 2)
			forge_flush(&forge);
	}
	trace = forge_finish(&forge);
	trip.seen = 0;
	decode_all(&trace, (struct visitor){ .context = &trip, .mark = check_mark });
	ck_assert_uint_eq(trip.seen, ARRAY_SIZE(trip.hits));
}

/* clang-format off */
#define HEAD(count) count "\1\7\7\0\0"
#define GOOD_MARKS "\6\1\3" HEAD("\1") "\0" "\0\2\0"

static const struct {
	const char *payload;
	size_t size, kept;
	const char *message;
} bad_chunks[] = {
	{ .payload = SIZED(""), .message = "do not fit" },
	{ .payload = SIZED("\6\1\4" HEAD("\1") "\0" "\0\2\0"), .message = "do not fit" },
	{ .payload = SIZED("\5\1\3" "\1\1\7\7\0" "\0" "\0\2\0"), .message = "head of a batch" },
	{ .payload = SIZED("\6\1\3" HEAD("\0") "\0" "\0\2\0"), .message = "head of a batch" },
	{ .payload = SIZED("\x08\1\3" "\1\1\7\7\x80\x80\x40\0" "\0" "\0\2\0"), .message = "head of a batch" },
	{ .payload = SIZED("\6\1\3" HEAD("\1") "\0" "\1\2\0"), .message = "not defined" },
	{ .payload = SIZED("\6\1\3" HEAD("\1") "\0" "\0\2\4"), .message = "cut short" },
	{ .payload = SIZED("\6\1\6" HEAD("\2") "\0" "\0\2\0\0\2\0"), .kept = 1, .message = "cut short" },
	{ .payload = SIZED("\6\2\3" HEAD("\x7f") "\0\0" "\0\2\0"), .kept = 1, .message = "cut short" },
};
/* clang-format on */

/* Event 0 is a marker with the types "is", and chunk 1 is due. */
static struct buffer only_metadata(void)
{
	struct buffer trace = example_marks_small();

	trace.len = forge_offset(&trace, 1);
	return trace;
}

TEST_LOOP(a_malformed_chunk_of_marks_costs_no_other, ARRAY_SIZE(bad_chunks))
{
	AUTO(buffer_free) struct buffer trace = only_metadata();
	struct tally tally;

	forge_chunk(&trace, (struct chunk_header){ .type = CHUNK_MARKS, .sequence = 1 },
		    bad_chunks[_i].payload, bad_chunks[_i].size);
	forge_chunk(&trace, (struct chunk_header){ .type = CHUNK_MARKS, .sequence = 2 },
		    BYTES(GOOD_MARKS));
	tally = tally_trace(trace.at, trace.len);
	ck_assert(tally.read);
	ck_assert_uint_eq(tally.damages, 1);
	ck_assert_contains(tally.first_damage.text, bad_chunks[_i].message);
	ck_assert_uint_eq(tally.marks, bad_chunks[_i].kept + 1);
}

TEST_LOOP(a_marker_keeps_to_valid_types, 3)
{
	const char *types[] = { "ii", "x", "iiiiiiiiiiiiiiiiiiiiii" };
	AUTO(buffer_free) struct buffer trace = only_metadata();
	AUTO(buffer_free) struct buffer record = {};
	struct tally tally;

	buffer_bytes(&record, (uint8_t[]){ RECORD_MARKER, 4 + strlen(types[_i]), _i, 0, 0 }, 5);
	buffer_string(&record, types[_i]);
	forge_chunk(&trace, (struct chunk_header){ .type = CHUNK_METADATA, .sequence = 1 },
		    record.at, record.len);
	forge_chunk(&trace, (struct chunk_header){ .type = CHUNK_MARKS, .sequence = 2 },
		    BYTES(GOOD_MARKS));
	tally = tally_trace(trace.at, trace.len);
	ck_assert_uint_eq(tally.damages, 1);
	ck_assert_contains(tally.first_damage.text, "types are not valid");
	ck_assert_uint_eq(tally.marks, 1);
}

TEST(no_flipped_bit_under_a_right_checksum_ends_the_reading)
{
	AUTO(buffer_free) struct buffer trace = example_marks();
	size_t offset = forge_offset(&trace, 3);
	struct chunk_header header = forge_header(&trace, offset);

	ck_assert_uint_eq(header.type, CHUNK_MARKS);
	for (size_t bit = 0; bit < 8 * (size_t)header.size; bit++) {
		uint8_t *byte = &trace.at[offset + CHUNK_HEADER_SIZE + bit / 8];
		struct tally tally;

		*byte ^= 1 << bit % 8;
		forge_rewrite(&trace, offset, header);
		tally = tally_trace(trace.at, trace.len);
		ck_assert(tally.read && tally.result.finished && tally.damages <= 1);
		*byte ^= 1 << bit % 8;
	}
}

/* The fields are 7 and "a". */
static const struct {
	const char *format, *counters, *text, *json;
} misfits[] = {
	{ .format = "%d %s", .counters = "", .text = "7 a", .json = "[7,\"a\"]" },
	{ .format = "%s %d", .counters = "", .text = "%s %d", .json = "[]" },
	{ .format = "%d %d", .counters = "", .text = "7 %d", .json = "[7]" },
	{ .format = "%f", .counters = "", .text = "%f", .json = "[]" },
	{ .format = "%d %s %s", .counters = "", .text = "7 a %s", .json = "[7,\"a\"]" },
	{ .format = "%d%n", .counters = "", .text = "7%n", .json = "[7]" },
	{ .format = "%d %*d", .counters = "", .text = "7 %*d", .json = "[7]" },
	{ .format = "%16$d", .counters = "", .text = "%16$d", .json = "[]" },
	{ .format = "%99$d", .counters = "", .text = "%99$d", .json = "[]" },
	{ .format = "%2$s %1$d", .counters = "", .text = "a 7", .json = "[7,\"a\"]" },
	{ .format = "%d %", .counters = "", .text = "7 %", .json = "[7]" },
	{ .format = "%d %s %m", .counters = "", .text = "7 a Success", .json = "[7,\"a\"]" },
	{ .format = "",
	  .counters = "x,y,z",
	  .text = "",
	  .json = "[],\"counters\":{\"x\":null,\"y\":null}" },
};

static void remove_spaces(char *text)
{
	char *to = text;

	for (; *text; text++)
		if (*text != ' ' && *text != '\n')
			*to++ = *text;
	*to = '\0';
}

TEST_LOOP(a_format_that_does_not_fit_its_types_stays_text, ARRAY_SIZE(misfits))
{
	const struct marker_record marker = { .format = misfits[_i].format,
					      .types = "is",
					      .names = "",
					      .counters = misfits[_i].counters };
	const union mark_value values[] = { { .integer = 7 }, { .text = { .at = "a", .len = 1 } } };
	const struct mark mark = { .types = marker.types, .values = values };
	AUTO(arena_free) struct arena arena = {};
	AUTO(buffer_free) struct buffer text = {};
	char written[128];
	struct json json = { .out = fmemopen(written, sizeof(written), "w") };
	struct renderer renderer;

	ck_assert(json.out && renderer_prepare(&renderer, &marker, NULL, &arena,
					       &(struct error){ .text = "" }));
	renderer_text(&renderer, &mark, &text);
	ck_assert_str_eq(buffer_text(&text), misfits[_i].text);
	json_object(&json, NULL);
	renderer_json(&renderer, &mark, &json, &text);
	json_end_object(&json);
	ck_assert_int_eq(fclose(json.out), 0);
	remove_spaces(written);
	ck_assert_contains(written, misfits[_i].json);
}

#define FIELDS                                                                                     \
	"name: order\nID: 1\nformat:\n"                                                            \
	"\tfield:unsigned short common_type;\toffset:0;\tsize:2;\tsigned:0;\n\n"                   \
	"\tfield:char who[2];\toffset:2;\tsize:2;\tsigned:1;\n"                                    \
	"\tfield:int none;\toffset:4;\tsize:4;\tsigned:1;\n"                                       \
	"\tfield:int two;\toffset:8;\tsize:4;\tsigned:1;\n"                                        \
	"\tfield:int huge;\toffset:12;\tsize:4;\tsigned:1;\n"                                      \
	"\tfield:int minus;\toffset:16;\tsize:4;\tsigned:1;\n\nprint fmt: "
#define AS_FIELDS "who=a none=0 two=2 huge=2147483647 minus=-5"

static const struct {
	const char *print, *text;
} tracepoints[] = {
	{ .print = "\"%s %d%%\", REC->who, 100 / REC->two", .text = "a 50%" },
	{ .print = "\"%d\", REC->huge % (4 * 4)", .text = "15" },
	{ .print = "\"%d\", REC->huge % (1 << 4)", .text = "15" },
	{ .print = "\"-(1+2) %d\", 3 * (REC->two + 1) - (REC->two - 1)", .text = "-(1+2) 8" },
	{ .print = "\"%ld %d %x\", (long)REC->minus, REC->minus, REC->minus",
	  .text = "-5 -5 fffffffb" },
	{ .print = "\"%s\", __print_symbolic(REC->minus, { -5, \"EIO\" })", .text = AS_FIELDS },
	{ .print = "\"%s\", REC->two < 0 ? \"bad\" : \"good\"", .text = "good" },
	{ .print = "\"%s\", REC->minus < 0 ? \"bad\" : \"good\"", .text = AS_FIELDS },
	{ .print = "\"%*d\", REC->two, REC->none", .text = " 0" },
	{ .print = "\"%s\", __print_hex(REC->who, REC->two)", .text = "61 00" },
	{ .print = "\"%s\", REC->none ? \"\" : __print_flags(REC->two, \"|\", { 2, \"B\" })",
	  .text = "B" },
	{ .print = "\"%d\", 100 / REC->none", .text = AS_FIELDS },
	{ .print = "\"%d\", 100 % (REC->two * 0)", .text = AS_FIELDS },
	{ .print = "\"%d\", REC->who[REC->huge]", .text = AS_FIELDS },
	{ .print = "\"%*d\", REC->huge, REC->two", .text = AS_FIELDS },
	{ .print = "\"%s\", __print_hex(REC->who, REC->huge)", .text = AS_FIELDS },
	{ .print = "\"%s\", __print_array(REC->who, REC->huge, 1)", .text = AS_FIELDS },
	{ .print = "\"%s\", __print_symbolic(REC->two, { 1 / 0, \"A\" })", .text = AS_FIELDS },
	{ .print = "\"%u\", known_only_to_the_kernel(REC->two)", .text = AS_FIELDS },
};

TEST_LOOP(a_tracepoint_whose_text_cannot_be_made_shows_its_fields, ARRAY_SIZE(tracepoints))
{
	static const char payload[] = "\1\0a\0\0\0\0\0\2\0\0\0\xff\xff\xff\x7f\xfb\xff\xff\xff";
	union mark_value value = { .text = { .at = payload, .len = sizeof(payload) - 1 } };
	AUTO(buffer_free) struct buffer text = {};
	struct error err;
	struct tracepoint *tracepoint =
		tracepoint_new(path_printf(FIELDS "%s\n", tracepoints[_i].print).text,
			       &(struct stream_record){}, &err);

	ck_assert_msg(tracepoint, "%s", err.text);
	tracepoint_text(tracepoint, &(struct mark){ .types = "s", .values = &value }, &text);
	tracepoint_free(tracepoint);
	ck_assert_str_eq(buffer_text(&text), tracepoints[_i].text);
}

TEST(a_loss_of_an_unknown_kind_is_not_taken_for_lost_samples)
{
	struct forge forge = forge_start(COMPRESS_NONE);
	AUTO(buffer_free) struct buffer bytes = {};
	AUTO(trace_free) struct trace trace = {};
	AUTO_CLOSE int fd = -1;
	struct path path;
	struct error err;

	forge_record(&forge, (struct record){ .type = RECORD_EVENT });
	forge_record(&forge, (struct record){ .type = RECORD_LOSS,
					      .time = 1,
					      .loss = { .kind = LOSS_SAMPLES, .count = 2 } });
	forge_record(&forge, (struct record){ .type = RECORD_LOSS,
					      .time = 1,
					      .loss = { .kind = 99, .count = 5 } });
	bytes = forge_finish(&forge);
	fd = forge_open(bytes.at, bytes.len);
	path = path_of_fd(fd);
	trace_init(&trace, NULL);
	ck_assert(input_open(&trace.input, path.text, false, &(struct read_options){}, NULL, &err));
	ck_assert(trace_load(&trace, &(struct visitor){}, &err));
	ck_assert_uint_eq(trace.events.at[0].lost, 2);
}

TEST_LOOP(quantiles_are_close_at_any_size, 54)
{
	struct histogram histogram = {};
	uint64_t unit = UINT64_C(1) << _i, in_octaves = 0;

	for (uint64_t i = 1; i <= 1000; i++)
		ck_assert(histogram_add(&histogram, i * unit));
	ck_assert_double_eq_tol((double)histogram_quantile(&histogram, 0.5) / (double)unit, 500,
				2.001);
	ck_assert_double_eq_tol((double)histogram_quantile(&histogram, 0.99) / (double)unit, 990,
				3.96);
	ck_assert_uint_eq(histogram_quantile(&histogram, 1), 1000 * unit);
	for (unsigned bits = 0; bits <= 64; bits++)
		in_octaves += histogram_octave(&histogram, bits);
	ck_assert_uint_eq(in_octaves, 1000);
	ck_assert_uint_eq(histogram_octave(&histogram, _i + 9), 256);
	map_free(&histogram.counts);
}

/* A table that is indexed by the run would take 32 MiB for each such marker. */
TEST(a_late_run_and_a_long_span_cost_no_more_memory_than_any_other)
{
	const struct thread_record thread = { .comm = "app", .run = MAX_RUN };
	struct forge forge = forge_start(COMPRESS_NONE);
	AUTO(profile_free) struct profile profile = {};
	AUTO(buffer_free) struct buffer bytes = {};
	const struct marker_summary *summary;
	struct read_options options = {};
	AUTO_CLOSE int fd = -1;
	struct error err;

	forge_marker(&forge, "a:b", (struct marker_record){ .kind = MARKER_BEGIN });
	forge_marker(&forge, "a:b", (struct marker_record){ .event = 1, .kind = MARKER_END });
	forge_batch(&forge, thread,
		    (struct forged_hit[]){ { .time = 1, .types = "" },
					   { .time = INT64_MAX, .event = 1, .types = "" } },
		    2);
	bytes = forge_finish(&forge);
	fd = forge_open(bytes.at, bytes.len);
	ck_assert_msg(
		profile_load(&profile, path_of_fd(fd).text, &options, &(struct listener){}, &err),
		"%s", err.text);
	summary = summaries_find(&profile.markers, "a:b");
	ck_assert_uint_eq(summary_of_run(summary, MAX_RUN).span_ns, INT64_MAX - 1);
	ck_assert_uint_eq(summary_of_run(summary, 0).hits, 0);
	ck_assert_uint_le(summary->runs.cap + summary->run_places.cap + summary->spans.counts.cap,
			  64);
}
