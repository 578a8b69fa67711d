/* What the writer is given is what the decoder finds, however it falls into chunks and segments. */
#include "tests/unit/examples.h"
#include "tests/unit/harness.h"
#include "tests/unit/random.h"
#include "tests/unit/tally.h"

#define SAMPLES 3000
#define THREADS 5
#define EVENT_WITH_STATE 1
#define EVENTS 3
#define OBJECTS 6
#define DEEPEST 40

/* Makes samples from a seed: once for the writer, and again to hold the decoder's against. */
struct generator {
	uint64_t state, time;
	struct thread_record threads[THREADS];
	struct frame frames[THREADS][DEEPEST];
	size_t depths[THREADS];
	size_t checked;
	bool stated[OBJECTS + 1]; /* in the segment that is being decoded */
};

static struct frame next_frame(uint64_t *state)
{
	struct frame frame = { .object = random_below(state, OBJECTS + 1) };

	/* Few enough to recur, and enough to overflow the lists of callees. */
	frame.offset = random_below(state, 8) ? random_below(state, 12) : random_wide(state);
	frame.exact = random_below(state, 2);
	return frame;
}

static struct sample next_sample(struct generator *from)
{
	static const char *const names[] = { "", "app", "worker \xff" };
	uint64_t *state = &from->state;
	size_t thread = random_below(state, THREADS);
	size_t kept = random_below(state, from->depths[thread] + 1);
	struct sample sample = { .thread = &from->threads[thread], .frames = from->frames[thread] };

	if (!sample.thread->comm || !random_below(state, 50)) {
		from->threads[thread] = (struct thread_record){ .tid = 100 + thread };
		from->threads[thread].comm = names[random_below(state, ARRAY_SIZE(names))];
		from->threads[thread].pid = random_below(state, 2);
		from->threads[thread].run = random_below(state, 2);
	}
	from->time += random_below(state, 30 * NS_PER_MS);
	sample.time = random_below(state, 500) ? from->time : random_wide(state);
	sample.weight = random_wide(state);
	sample.event = random_below(state, EVENTS);
	sample.cpu = random_wide(state);
	sample.end = random_below(state, STACK_END_COUNT);
	if (sample.event == EVENT_WITH_STATE)
		attributes_put(&sample.attributes, ATTRIBUTE_STATE,
			       random_below(state, 60) ? STATE_BLOCKED : random_wide(state));
	sample.depth = from->depths[thread] = kept + random_below(state, DEEPEST - kept + 1);
	for (size_t level = kept; level < sample.depth; level++)
		from->frames[thread][level] = next_frame(state);
	return sample;
}

static struct buffer write_samples(uint64_t seed, enum compression compression)
{
	struct forge forge = forge_start(compression);
	struct generator generator = { .state = seed };

	for (uint64_t id = 0; id < EVENTS; id++) {
		struct event_record event = { .id = id, .unit = id % 2, .period = id * 1000 };

		if (id == EVENT_WITH_STATE)
			event_set_waiting(&event, STATE_BLOCKED);
		forge_record(&forge, (struct record){ .type = RECORD_EVENT, .event = event });
	}
	for (uint64_t id = 1; id <= OBJECTS; id++)
		forge_record(&forge,
			     (struct record){ .type = RECORD_OBJECT, .object = { .id = id } });
	for (size_t i = 0; i < SAMPLES; i++) {
		forge_sample(&forge, next_sample(&generator));
		if (!random_below(&seed, 100))
			forge_flush(&forge);
	}
	return forge_finish(&forge);
}

static bool note_chunk(void *context, const struct chunk_header *header, struct error *err)
{
	struct generator *generator = context;

	(void)err;
	if (header->flags & CHUNK_STARTS_SEGMENT)
		memset(generator->stated, 0, sizeof(generator->stated));
	return true;
}

static bool note_object(void *context, const struct record *record, struct error *err)
{
	(void)err;
	if (record->type == RECORD_OBJECT)
		((struct generator *)context)->stated[record->object.id] = true;
	return true;
}

static bool check_sample(void *context, const struct sample *got, struct error *err)
{
	struct generator *generator = context;
	struct sample want = next_sample(generator);
	bool same = got->time == want.time && got->weight == want.weight &&
		    got->event == want.event && got->cpu == want.cpu && got->end == want.end &&
		    attributes_equal(&got->attributes, &want.attributes) &&
		    got->thread->pid == want.thread->pid && got->thread->tid == want.thread->tid &&
		    got->thread->run == want.thread->run &&
		    streq(got->thread->comm, want.thread->comm) && got->depth == want.depth;

	for (size_t i = 0; same && i < want.depth; i++) {
		uint32_t object = want.frames[i].object;

		same = frame_equal(&got->frames[i], &want.frames[i]);
		if (object != NO_OBJECT && !generator->stated[object])
			return fail(err, "the segment does not state object %u", object);
	}
	generator->checked++;
	return same || fail(err, "sample %zu differs", generator->checked);
}

TEST_LOOP(random_samples_come_back, 12)
{
	const enum compression compressions[] = { COMPRESS_NONE, COMPRESS_QUICK, COMPRESS_HARD };
	AUTO(buffer_free) struct buffer trace = write_samples(_i, compressions[_i % 3]);
	AUTO_CLOSE int fd = forge_open(trace.at, trace.len);
	struct generator generator = { .state = _i };
	const struct visitor visitor = { .context = &generator,
					 .chunk = note_chunk,
					 .record = note_object,
					 .sample = check_sample };
	struct decoded result;
	struct error err;

	ck_assert_msg(decode_trace(cursor_over(NULL, 0), fd, &visitor, &result, &err), "%s",
		      err.text);
	ck_assert_uint_eq(generator.checked, SAMPLES);
	ck_assert_uint_gt(result.segments, 2);
	ck_assert(result.finished);
}

TEST(the_end_of_the_file_leads_to_each_segment)
{
	AUTO(buffer_free) struct buffer trace = example_two_segments(COMPRESS_QUICK);
	struct cursor tail = cursor_over(trace.at + trace.len - 4, 4), index;
	size_t offset = trace.len - cursor_little_endian(&tail, 4);
	struct chunk_header header = forge_header(&trace, offset);

	ck_assert(header.type == CHUNK_INDEX && header.codec == CODEC_NONE);
	index = cursor_over(trace.at + offset + CHUNK_HEADER_SIZE, header.size);
	ck_assert_uint_eq(cursor_uint(&index), 2);
	for (size_t segment = 0; segment < 2; segment++) {
		struct cursor entry = cursor_blob(&index);

		ck_assert_uint_eq(cursor_uint(&entry), forge_offset(&trace, 5 * segment));
		ck_assert_uint_eq(cursor_uint(&entry), (20 * segment + 1) * NS_PER_SECOND);
		ck_assert_uint_eq(cursor_uint(&entry), (20 * segment + 13) * NS_PER_SECOND);
	}
	ck_assert_uint_eq(index.left, 4);
}

TEST(a_segment_decodes_alone)
{
	AUTO(buffer_free) struct buffer trace = example_two_segments(COMPRESS_QUICK);
	struct tally whole = tally_trace(trace.at, trace.len), alone;

	forge_remove(&trace, forge_offset(&trace, 0), forge_offset(&trace, 5));
	alone = tally_trace(trace.at, trace.len);
	ck_assert_uint_eq(alone.records, whole.records / 2);
	ck_assert_uint_eq(alone.samples, 4);
	ck_assert_mem_eq(alone.digests, whole.digests + 4, 4 * sizeof(*alone.digests));
}

TEST(a_segment_also_ends_by_its_number_of_samples)
{
	const struct thread_record thread = { .comm = "app" };
	struct forge forge = forge_start(COMPRESS_QUICK);
	AUTO(buffer_free) struct buffer trace = {};
	size_t written = 0;
	struct tally tally;

	forge_record(&forge, (struct record){ .type = RECORD_EVENT });
	for (; writer_segment(forge.writer) == 1 && written < 1000000; written++) {
		forge_sample(&forge, (struct sample){ .time = 1, .thread = &thread });
		if (writer_is_full(forge.writer))
			forge_flush(&forge);
	}
	forge_sample(&forge, (struct sample){ .time = 1, .thread = &thread });
	trace = forge_finish(&forge);
	tally = tally_trace(trace.at, trace.len);
	ck_assert_uint_eq(tally.result.segments, 2);
	ck_assert_uint_eq(tally.samples, written + 1);
}
