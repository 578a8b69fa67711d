/*
 * Writes the trace that a plan describes. The inputs take turns, a chunk at a time and the earliest
 * first, so the result is roughly in time order, and neither this nor its reader holds much of it.
 */
#include "format/writer.h"
#include "reader/trace/merge/marks.h"
#include "reader/trace/merge/plan.h"

struct copier;

/* An input on its way through. */
struct feed {
	struct copier *copier;
	struct part *part;
	struct visitor visitor;
	struct decoder *decoder; /* only while its time lasts */
	struct decoded decoded;
	size_t chunks; /* that have been taken */
};

struct copier {
	struct writer *writer;
	VEC(struct feed) feeds;
	VEC(struct frame) frames; /* of a sample, its waker and its lock */
	struct mark_copier marks;
	struct map stated; /* the symbols of this segment, by object and start */
	uint32_t segment;
};

static void copier_free(struct copier *copier)
{
	vec_each (feed, &copier->feeds)
		decoder_free(feed->decoder);
	vec_free(&copier->feeds);
	vec_free(&copier->frames);
	map_free(&copier->stated);
	writer_free(copier->writer);
}

/* A file that is still being written has grown since it was surveyed. */
static bool is_surveyed(const struct feed *feed)
{
	return feed->chunks <= feed->part->trace.chunk_starts.len;
}

/* False if damage took its definition. */
static bool map_event(const struct part *part, uint64_t *event)
{
	if (*event >= part->events.len || !part->events.at[*event])
		return false;
	*event = part->events.at[*event] - 1;
	return true;
}

static uint64_t map_run(const struct part *part, uint64_t run)
{
	return part->runs.at[MIN(run, part->runs.len - 1)];
}

static bool take_chunk(void *context, const struct chunk_header *header, struct error *err)
{
	(void)header, (void)err;
	((struct feed *)context)->chunks++;
	return true;
}

static bool take_record(void *context, const struct record *given, struct error *err)
{
	const struct feed *feed = context;
	const struct part *part = feed->part;
	struct record record = *given;

	if (!record_is_timed(&record) || !is_surveyed(feed))
		return true;
	record.time = part_time(part, record.time);
	record.from = part->first_origin + MIN(record.from, part->origins.len - 1);
	switch (record.type) {
	case RECORD_MMAP3:
		record.mmap3.object = map_get(&part->objects, record.mmap3.object, 0);
		break;
	case RECORD_LOSS:
		if ((record.loss.kind == LOSS_SAMPLES || record.loss.kind == LOSS_THROTTLED) &&
		    !map_event(part, &record.loss.event))
			return true;
		break;
	case RECORD_RUN_START:
	case RECORD_RUN_END:
		record.run.run = map_run(part, record.run.run);
		break;
	case RECORD_USAGE:
		record.usage.run = map_run(part, record.usage.run);
		break;
	case RECORD_RESIDENT:
		record.resident.run = map_run(part, record.resident.run);
		break;
	case RECORD_COUNT:
		record.count.run = map_run(part, record.count.run);
		if (!map_event(part, &record.count.event))
			return true;
		break;
	default:
		break;
	}
	return writer_record(feed->copier->writer, &record, err);
}

/* Each segment must name its own frames, and the merged trace's segments are not the input's. */
static bool state_symbol(struct copier *copier, const struct binary *binary,
			 const struct frame *frame, struct error *err)
{
	const struct symbol *found = ranges_find(&binary->symbols, frame_site(frame));
	struct symbol symbol;

	if (!found || map_get(&copier->stated, frame->object, found->range.start))
		return true;
	symbol = *found;
	symbol.object = frame->object;
	return (map_put(&copier->stated, symbol.object, symbol.range.start, 1) ||
		fail_memory(err)) &&
	       writer_symbol(copier->writer, &symbol, err);
}

/* Points `frames` to a copy among the copier's, which must have room. */
static bool map_frames(const struct feed *feed, const struct frame **frames, size_t depth,
		       struct error *err)
{
	struct copier *copier = feed->copier;
	const struct frame *given = *frames;
	const struct binary *binary = NULL;
	uint32_t was = NO_OBJECT, now = NO_OBJECT;

	*frames = copier->frames.at + copier->frames.len;
	for (size_t i = 0; i < depth; i++) {
		struct frame *frame = &copier->frames.at[copier->frames.len++];

		*frame = given[i];
		if (frame->object != was) {
			was = frame->object;
			now = map_get(&feed->part->objects, was, 0);
			binary = map_get_pointer(&feed->part->trace.binary_by_id, was, 0);
		}
		frame->object = now;
		if (now && binary->symbols.len && !state_symbol(copier, binary, frame, err))
			return false;
	}
	return true;
}

static bool take_sample(void *context, const struct sample *given, struct error *err)
{
	const struct feed *feed = context;
	struct thread_record thread = *given->thread;
	struct sample sample = *given;
	struct waker_record waker = given->waker ? *given->waker : (struct waker_record){};
	struct lock_record lock = given->lock ? *given->lock : (struct lock_record){};
	uint64_t event = given->event;

	if (!is_surveyed(feed) || !map_event(feed->part, &event))
		return true;
	feed->copier->frames.len = 0;
	if (!vec_reserve(&feed->copier->frames,
			 sample.depth + waker.stack.depth + lock.stack.depth + 1))
		return fail_memory(err);
	if (!map_frames(feed, &sample.frames, sample.depth, err) ||
	    !map_frames(feed, &waker.stack.frames, waker.stack.depth, err) ||
	    !map_frames(feed, &lock.stack.frames, lock.stack.depth, err))
		return false;
	lock.object = lock.object ? map_get(&feed->part->objects, lock.object, 0) : NO_OBJECT;
	sample.waker = given->waker ? &waker : NULL;
	sample.lock = given->lock ? &lock : NULL;
	thread.run = map_run(feed->part, thread.run);
	sample.time = part_time(feed->part, sample.time);
	/* What is usual for the merged event may not be so for this input. */
	attributes_fill(&sample.attributes,
			&feed->part->trace.events.at[given->event].record.attributes);
	sample.event = event;
	sample.thread = &thread;
	return writer_sample(feed->copier->writer, &sample, err);
}

static bool take_mark(void *context, const struct mark *given, struct error *err)
{
	const struct feed *feed = context;
	struct thread_record thread = *given->thread;
	struct mark_encoder *encoder;
	uint64_t event = given->event;

	if (!is_surveyed(feed) || !map_event(feed->part, &event))
		return true;
	thread.run = map_run(feed->part, thread.run);
	encoder = writer_marks(feed->copier->writer, err);
	return encoder &&
	       (mark_copier_put(&feed->copier->marks, encoder,
				&(struct mark){ .time = part_time(feed->part, given->time),
						.event = event,
						.thread = &thread,
						.types = given->types,
						.values = given->values }) ||
		fail_memory(err));
}

#define DEFINE(kind, ...) writer_record(writer, &(struct record){ .type = kind, __VA_ARGS__ }, err)

static bool define_all(const struct plan *plan, struct writer *writer, struct error *err)
{
	const struct trace *first = &plan->first->trace;
	struct clock_record clock = first->clock;
	bool done;

	clock.time = part_time(plan->first, clock.time);
	done = DEFINE(RECORD_HOST, .host = first->host) &&
	       DEFINE(RECORD_COMMAND, .command = first->command) &&
	       DEFINE(RECORD_CLOCK, .clock = clock);
	vec_each (origin, &plan->origins)
		done = done && DEFINE(RECORD_ORIGIN, .origin = *origin);
	vec_each (stream, &plan->streams)
		done = done && DEFINE(RECORD_STREAM, .stream = *stream);
	vec_each (event, &plan->events)
		done = done && DEFINE(RECORD_EVENT, .event = event->record) &&
		       (!event->marker.format || DEFINE(RECORD_MARKER, .marker = event->marker));
	vec_each (caveat, &plan->caveats)
		done = done && DEFINE(RECORD_CAVEAT, .caveat = *caveat);
	vec_each (object, &plan->objects)
		done = done && DEFINE(RECORD_OBJECT, .object = *object);
	return done;
}

/* Makes each chunk's start the earliest time in it or in any after it, on the merged clock. */
static void prepare_feed(struct feed *feed, struct copier *copier, struct part *part)
{
	uint64_t *starts = part->trace.chunk_starts.at, earliest = 0;

	*feed = (struct feed){ .copier = copier,
			       .part = part,
			       .visitor = { .context = feed,
					    .chunk = take_chunk,
					    .record = take_record,
					    .sample = take_sample,
					    .heap_break = take_sample,
					    .mark = take_mark } };
	for (size_t i = part->trace.chunk_starts.len; i--;) {
		uint64_t start = part_time(part, starts[i]);

		starts[i] = earliest = MIN(earliest ?: start, start ?: earliest);
	}
}

static bool is_spent(const struct feed *feed)
{
	return feed->chunks >= feed->part->trace.chunk_starts.len;
}

static struct feed *earliest_feed(const struct copier *copier)
{
	struct feed *best = NULL;
	uint64_t earliest = 0;

	vec_each (feed, &copier->feeds) {
		if (is_spent(feed) ||
		    (best && feed->part->trace.chunk_starts.at[feed->chunks] >= earliest))
			continue;
		best = feed;
		earliest = feed->part->trace.chunk_starts.at[feed->chunks];
	}
	return best;
}

static bool advance(struct feed *feed, struct error *err)
{
	const struct input *input = &feed->part->trace.input;
	bool is_over = false, done;

	if (!feed->decoder) {
		lseek(input->fd, 0, SEEK_SET);
		feed->decoder = decoder_new(input->fd, &feed->visitor, &feed->decoded, err);
	}
	done = feed->decoder && decoder_step(feed->decoder, &is_over, err);
	/* The names of threads last only as long as their chunk. */
	mark_copier_close(&feed->copier->marks);
	if (!done)
		return fail_within(err, "merging %s", input->name);
	if (is_over && !is_spent(feed))
		return fail(err, "%s changed while it was being merged", input->name);
	if (is_spent(feed)) {
		decoder_free(feed->decoder);
		feed->decoder = NULL;
	}
	return true;
}

bool plan_write(struct plan *plan, int fd, struct error *err)
{
	AUTO(copier_free)
	struct copier copier = { .writer = writer_new(fd, COMPRESS_QUICK) };

	if (!copier.writer || !vec_extend(&copier.feeds, plan->parts.len))
		return fail_memory(err);
	for (size_t i = 0; i < plan->parts.len; i++)
		prepare_feed(&copier.feeds.at[i], &copier, plan->parts.at[i]);
	if (!define_all(plan, copier.writer, err))
		return false;
	for (struct feed *feed; (feed = earliest_feed(&copier));) {
		if (copier.segment != writer_segment(copier.writer))
			map_free(&copier.stated);
		copier.segment = writer_segment(copier.writer);
		if (!advance(feed, err))
			return false;
		/* A later merge can put a piece only between chunks, and the heap needs its order.
		 */
		if ((writer_is_full(copier.writer) || feed->part->heap_time) &&
		    !writer_flush(copier.writer, err))
			return false;
	}
	return writer_finish(copier.writer, err);
}
