#include "format/writer.h"

#include <xxhash.h>

#include "format/chunk_sink.h"
#include "format/columns.h"
#include "format/wait_table.h"

/* A longer segment compresses better, and costs more if it is damaged. */
#define SEGMENT_NS (10 * NS_PER_SECOND)
#define SEGMENT_SAMPLES 200000
#define FULL_BYTES MIB

struct known_object {
	struct buffer encoded;
	uint32_t stated_in; /* a segment */
};

struct writer {
	struct chunk_sink sink;
	VEC(struct record) standing; /* the definitions that every segment restates */
	struct arena arena;
	VEC(struct known_object) objects;

	uint32_t segment; /* counted from 1 */
	bool segment_open;
	size_t segment_samples;
	struct predictor predictor;
	struct map tracks; /* by thread and name, to the track plus 1 */
	struct wait_ids waits;

	struct buffer metadata, timeline;
	struct time_span timeline_span;
	struct symbol_encoder symbols;
	struct column_encoder samples;
	struct mark_encoder marks;
};

struct writer *writer_new(int fd, enum compression compression)
{
	struct writer *writer = calloc(1, sizeof(*writer));

	if (!writer)
		return NULL;
	chunk_sink_init(&writer->sink, fd, (int)compression);
	writer->segment = 1;
	return writer;
}

void writer_free(struct writer *writer)
{
	if (!writer)
		return;
	chunk_sink_free(&writer->sink);
	vec_free(&writer->standing);
	arena_free(&writer->arena);
	vec_each (object, &writer->objects)
		buffer_free(&object->encoded);
	vec_free(&writer->objects);
	predictor_free(&writer->predictor);
	map_free(&writer->tracks);
	wait_ids_free(&writer->waits);
	buffer_free(&writer->metadata);
	buffer_free(&writer->timeline);
	symbols_clear(&writer->symbols);
	columns_free(&writer->samples);
	marks_free(&writer->marks);
	free(writer);
}

static bool state_standing(struct writer *writer, const struct record *record)
{
	record_encode(&writer->metadata, record);
	return record->type != RECORD_EVENT ||
	       predictor_add_event(&writer->predictor, &record->event);
}

/* A segment opens with its first content, so that a trace never ends in an empty one. */
static bool open_segment(struct writer *writer, struct error *err)
{
	if (writer->segment_open)
		return true;
	map_free(&writer->tracks);
	wait_ids_free(&writer->waits);
	if (!predictor_reset(&writer->predictor))
		return fail_memory(err);
	vec_each (record, &writer->standing)
		if (!state_standing(writer, record))
			return fail_memory(err);
	writer->segment_open = writer->sink.starts_segment = true;
	writer->segment_samples = 0;
	return true;
}

static bool use_object(struct writer *writer, uint64_t id, struct error *err)
{
	struct known_object *object;

	if (id == NO_OBJECT)
		return true;
	if (id >= writer->objects.len || !writer->objects.at[id].encoded.len)
		return fail(err, "an object is used before it is defined");
	object = &writer->objects.at[id];
	if (object->stated_in != writer->segment)
		buffer_bytes(&writer->metadata, object->encoded.at, object->encoded.len);
	object->stated_in = writer->segment;
	return true;
}

static bool define_object(struct writer *writer, const struct record *record, struct error *err)
{
	uint64_t id = record->object.id;
	struct known_object *object;

	if (id == NO_OBJECT)
		return fail(err, "object 0 cannot be defined");
	if (!vec_extend(&writer->objects, id + 1))
		return fail_memory(err);
	object = &writer->objects.at[id];
	object->encoded.len = 0;
	record_encode(&object->encoded, record);
	if (object->encoded.failed)
		return fail_memory(err);
	if (!object->stated_in)
		return true;
	/* The trace has an earlier statement, which this one must follow even if never used. */
	object->stated_in = 0;
	return use_object(writer, id, err);
}

static bool define_standing(struct writer *writer, struct record record, struct error *err)
{
	if (record_is_of_samples(&record))
		return fail(err, "%ss are defined by their samples", record_name(record.type));
	if (record.type == RECORD_EVENT && predictor_contradicts(&writer->predictor, &record.event))
		return fail(err,
			    "an event is defined again with another period, unit or attribute");
	if (!record_keep(&record, &writer->arena) || !vec_push(&writer->standing, record) ||
	    !state_standing(writer, &record))
		return fail_memory(err);
	return true;
}

bool writer_record(struct writer *writer, const struct record *record, struct error *err)
{
	if (!record_check(record, err) || !open_segment(writer, err))
		return false;
	if (record->type == RECORD_OBJECT)
		return define_object(writer, record, err);
	if (!record_is_timed(record))
		return define_standing(writer, *record, err);
	if (record->type == RECORD_MMAP3 && !use_object(writer, record->mmap3.object, err))
		return false;
	record_encode(&writer->timeline, record);
	time_span_add(&writer->timeline_span, record->time);
	return true;
}

/* A thread that changes its name becomes another track, so a reader need not follow names. */
static bool find_track(struct writer *writer, const struct thread_record *thread, uint32_t *track,
		       struct error *err)
{
	uint64_t name = XXH3_64bits(thread->comm, strlen(thread->comm));
	struct record record;

	*track = map_get(&writer->tracks, thread->tid, name) - 1;
	if (*track < writer->predictor.tracks.len &&
	    thread_equal(&writer->predictor.tracks.at[*track].thread, thread))
		return true;
	record = (struct record){ .type = RECORD_THREAD, .thread = *thread };
	record.thread.id = *track = writer->predictor.tracks.len;
	if (!record_check(&record, err))
		return false;
	record_encode(&writer->metadata, &record);
	if (!predictor_add_thread(&writer->predictor, &record.thread) ||
	    !map_put(&writer->tracks, thread->tid, name, *track + 1))
		return fail_memory(err);
	return true;
}

static bool use_frames(struct writer *writer, const struct frame *frames, size_t depth,
		       struct error *err)
{
	uint32_t object = NO_OBJECT;

	if (depth > MAX_STACK_DEPTH)
		return fail(err, "a stack is over the limit of %d frames", MAX_STACK_DEPTH);
	for (size_t i = 0; i < depth; i++) {
		if (frames[i].object == object)
			continue;
		object = frames[i].object;
		if (!use_object(writer, object, err))
			return false;
	}
	return true;
}

static bool state_cause(struct writer *writer, const struct record *record,
			const struct stack_record *stack, struct error *err)
{
	if (!record_check(record, err) || !use_frames(writer, stack->frames, stack->depth, err))
		return false;
	record_encode(&writer->metadata, record);
	return true;
}

static bool find_waker(struct writer *writer, const struct waker_record *waker, uint64_t *id,
		       struct error *err)
{
	struct record record;
	bool is_new;

	*id = wait_ids_waker(&writer->waits, waker, &is_new);
	if (!*id || !is_new)
		return *id || fail_memory(err);
	record = (struct record){ .type = RECORD_WAKER, .waker = *waker };
	record.waker.id = *id;
	return state_cause(writer, &record, &waker->stack, err);
}

static bool find_lock(struct writer *writer, const struct lock_record *lock, uint64_t *id,
		      struct error *err)
{
	struct record record;
	bool is_new;

	*id = wait_ids_lock(&writer->waits, lock, &is_new);
	if (!*id || !is_new)
		return *id || fail_memory(err);
	record = (struct record){ .type = RECORD_LOCK, .lock = *lock };
	record.lock.id = *id;
	return use_object(writer, lock->object, err) &&
	       state_cause(writer, &record, &lock->stack, err);
}

/* Ids that a sample comes with are another segment's, so they are always replaced. */
static bool set_causes(struct writer *writer, struct sample *sample, unsigned allowed,
		       struct error *err)
{
	const unsigned causes = 1u << ATTRIBUTE_WAKER | 1u << ATTRIBUTE_LOCK;
	uint64_t *values = sample->attributes.values;

	if ((sample->attributes.present | !!sample->waker << ATTRIBUTE_WAKER |
	     !!sample->lock << ATTRIBUTE_LOCK) &
	    ~allowed)
		return fail(err, "a sample has an attribute that its event lacks");
	sample->attributes.present |= allowed & causes;
	values[ATTRIBUTE_WAKER] = values[ATTRIBUTE_LOCK] = 0;
	return (!sample->waker ||
		find_waker(writer, sample->waker, &values[ATTRIBUTE_WAKER], err)) &&
	       (!sample->lock || find_lock(writer, sample->lock, &values[ATTRIBUTE_LOCK], err));
}

bool writer_sample(struct writer *writer, const struct sample *given, struct error *err)
{
	const struct predictor *predictor = &writer->predictor;
	struct sample sample = *given;
	uint32_t track;

	if (!open_segment(writer, err))
		return false;
	if (sample.event >= predictor->events.len || !predictor->events.at[sample.event].defined)
		return fail(err, "an event is used before it is defined");
	if (!set_causes(writer, &sample, predictor->events.at[sample.event].attributes.present,
			err) ||
	    !use_frames(writer, sample.frames, sample.depth, err) ||
	    !find_track(writer, sample.thread, &track, err))
		return false;
	if (!columns_encode(&writer->samples, &writer->predictor, track, &sample))
		return fail_memory(err);
	writer->segment_samples++;
	return true;
}

bool writer_symbol(struct writer *writer, const struct symbol *symbol, struct error *err)
{
	if (!symbol->depth || symbol->range.end < symbol->range.start)
		return fail(err, "a symbol has no place, or ends before it starts");
	if (!open_segment(writer, err) || !use_object(writer, symbol->object, err))
		return false;
	return symbols_encode(&writer->symbols, symbol) || fail_memory(err);
}

static size_t total_size(const struct buffer *parts, size_t count)
{
	size_t size = 0;

	for (size_t i = 0; i < count; i++)
		size += parts[i].len;
	return size;
}

uint64_t writer_waiting(const struct writer *writer)
{
	return writer->metadata.len + writer->timeline.len +
	       total_size(writer->symbols.parts, ARRAY_SIZE(writer->symbols.parts)) +
	       total_size(writer->samples.parts, ARRAY_SIZE(writer->samples.parts)) +
	       total_size(writer->marks.parts, ARRAY_SIZE(writer->marks.parts));
}

bool writer_is_full(const struct writer *writer)
{
	return writer_waiting(writer) >= FULL_BYTES;
}

static bool flush_records(struct writer *writer, enum chunk_type type, struct time_span span,
			  struct buffer *records, struct error *err)
{
	if ((records->len || records->failed) &&
	    !chunk_sink_put(&writer->sink, type, span, records, 1, err))
		return false;
	records->len = 0;
	return true;
}

static bool flush_symbols(struct writer *writer, struct error *err)
{
	struct symbol_encoder *symbols = &writer->symbols;

	if (!symbols->count)
		return true;
	symbols_seal(symbols);
	if (!chunk_sink_put(&writer->sink, CHUNK_SYMBOLS, (struct time_span){}, symbols->parts,
			    ARRAY_SIZE(symbols->parts), err))
		return false;
	symbols_clear(symbols);
	return true;
}

static bool flush_samples(struct writer *writer, struct error *err)
{
	struct column_encoder *samples = &writer->samples;

	if (!samples->count)
		return true;
	if (!chunk_sink_put(&writer->sink, CHUNK_SAMPLES, samples->span, samples->parts,
			    columns_seal(samples), err))
		return false;
	columns_clear(samples);
	return true;
}

struct mark_encoder *writer_marks(struct writer *writer, struct error *err)
{
	return open_segment(writer, err) ? &writer->marks : NULL;
}

static bool flush_metadata(struct writer *writer, struct error *err)
{
	return flush_records(writer, CHUNK_METADATA, (struct time_span){}, &writer->metadata, err);
}

bool writer_copy_marks(struct writer *writer, struct time_span span, struct cursor payload,
		       struct error *err)
{
	struct buffer part = { .at = (uint8_t *)payload.at, .len = payload.left };

	return open_segment(writer, err) && flush_metadata(writer, err) &&
	       chunk_sink_put(&writer->sink, CHUNK_MARKS, span, &part, 1, err);
}

static bool flush_marks(struct writer *writer, struct error *err)
{
	struct mark_encoder *marks = &writer->marks;

	if (!total_size(marks->parts, ARRAY_SIZE(marks->parts)))
		return true;
	marks_seal(marks);
	if (!chunk_sink_put(&writer->sink, CHUNK_MARKS, marks->span, marks->parts,
			    ARRAY_SIZE(marks->parts), err))
		return false;
	marks_clear(marks);
	return true;
}

bool writer_checkpoint(struct writer *writer, uint64_t time, struct error *err)
{
	return chunk_sink_put(&writer->sink, CHUNK_CHECKPOINT,
			      (struct time_span){ .first = time, .last = time }, NULL, 0, err);
}

static bool segment_is_long(const struct writer *writer)
{
	struct time_span span;

	if (!writer->segment_open || writer->sink.starts_segment)
		return false;
	span = vec_last(&writer->sink.segments)->span;
	return span.last - span.first >= SEGMENT_NS || writer->segment_samples >= SEGMENT_SAMPLES;
}

bool writer_flush(struct writer *writer, struct error *err)
{
	if (!flush_metadata(writer, err) ||
	    !flush_records(writer, CHUNK_TIMELINE, writer->timeline_span, &writer->timeline, err) ||
	    !flush_symbols(writer, err) || !flush_samples(writer, err) || !flush_marks(writer, err))
		return false;
	writer->timeline_span = (struct time_span){};
	if (segment_is_long(writer)) {
		writer->segment_open = false;
		writer->segment++;
	}
	return true;
}

bool writer_finish(struct writer *writer, struct error *err)
{
	return writer_flush(writer, err) && chunk_sink_finish(&writer->sink, err);
}

bool writer_restart(struct writer *writer, int fd, struct error *err)
{
	int level = writer->sink.level;

	chunk_sink_free(&writer->sink);
	chunk_sink_init(&writer->sink, fd, level);
	writer->segment_open = false;
	writer->segment++;
	return open_segment(writer, err);
}

uint32_t writer_segment(const struct writer *writer)
{
	return writer->segment;
}

uint64_t writer_size(const struct writer *writer)
{
	return writer->sink.written;
}
