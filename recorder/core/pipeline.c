/* The pipeline's trace: its definitions, and when it is flushed, cut and full. */
#include "recorder/core/pipeline_state.h"

/* With the longest wait, these keep any chunk from being held for more than half a second. */
#define FLUSH_NS (400 * NS_PER_MS)
#define PATIENT_MS 100
/* A new file is stored on its first sample, and may not be there for long. */
#define EAGER_MS 5
#define EAGER_NS (100 * NS_PER_MS)

struct pipeline *pipeline_new(int fd, const struct store *store, bool copies,
			      const struct listener *listener)
{
	struct pipeline *pipeline = calloc(1, sizeof(*pipeline));

	if (!pipeline)
		return NULL;
	pipeline->is_piped = lseek(fd, 0, SEEK_CUR) < 0;
	pipeline->writer = writer_new(fd, COMPRESS_QUICK);
	pipeline->keeper = keeper_new(store, copies, listener);
	objects_init(&pipeline->objects, pipeline->writer);
	pipeline->tasks.objects = pipeline->kernel.objects = &pipeline->objects;
	pipeline->kernel.store = store;
	pipeline->kernel.may_write = copies;
	pipeline->embedder =
		(struct embedder){ .writer = pipeline->writer, .kernel = &pipeline->kernel };
	pipeline->stacks = (struct stack_builder){ .kernel = &pipeline->kernel,
						   .keeper = pipeline->keeper,
						   .embedder = &pipeline->embedder };
	if (pipeline->writer && pipeline->keeper)
		return pipeline;
	pipeline_free(pipeline);
	return NULL;
}

void pipeline_free(struct pipeline *pipeline)
{
	if (!pipeline)
		return;
	keeper_free(pipeline->keeper);
	stack_builder_free(&pipeline->stacks);
	embedder_free(&pipeline->embedder);
	kernel_free(&pipeline->kernel);
	tasks_clear(&pipeline->tasks);
	objects_free(&pipeline->objects);
	writer_free(pipeline->writer);
	vec_free(&pipeline->changes);
	cues_free(&pipeline->cues);
	free(pipeline);
}

static bool gather(struct pipeline *pipeline, bool wait, struct error *err)
{
	return keeper_collect(pipeline->keeper, &pipeline->objects, wait, err) &&
	       embedder_flush(&pipeline->embedder, wait, err);
}

bool pipeline_flush(struct pipeline *pipeline, struct error *err)
{
	return gather(pipeline, false, err) && writer_flush(pipeline->writer, err);
}

bool pipeline_nears(struct pipeline *pipeline, uint64_t size, bool *is_near, struct error *err)
{
	/* For the names and hashes that are still to come, and the end of the trace. */
	uint64_t reserve = MIN(KIB + size / 64, 64 * KIB);

	*is_near =
		writer_size(pipeline->writer) + writer_waiting(pipeline->writer) + reserve >= size;
	if (*is_near && (!gather(pipeline, true, err) || !writer_flush(pipeline->writer, err)))
		return false;
	*is_near &= writer_size(pipeline->writer) + 2 * reserve >= size;
	return true;
}

bool pipeline_check_limit(struct pipeline *pipeline, struct error *err)
{
	return !pipeline->size_limit || pipeline->is_full ||
	       pipeline_nears(pipeline, pipeline->size_limit, &pipeline->is_full, err);
}

static void tally_clock(struct clock_tally *clock, const struct record *record)
{
	if (record->type == RECORD_EVENT && !clock->period && event_covers_cpu_time(&record->event))
		*clock = (struct clock_tally){ .event = record->event.id,
					       .flags = record->event.flags,
					       .period = clock_period(&record->event) };
	else if (record->type == RECORD_LOSS && record->loss.kind == LOSS_SAMPLES &&
		 record->loss.event == clock->event)
		clock->sampled_ns += record->loss.count * clock->period;
	else if (record->type == RECORD_COUNT && clock->period &&
		 record->count.event == clock->event)
		clock->counted_ns += record->count.count;
}

bool pipeline_record(struct pipeline *pipeline, const struct record *record, struct error *err)
{
	struct tally *tally = &pipeline->tally;

	tally_clock(&tally->clock, record);
	if (record->type == RECORD_LOSS) {
		uint64_t *counts[] = { [LOSS_SAMPLES] = &tally->lost,
				       [LOSS_TASK_RECORDS] = &tally->lost_changes,
				       [LOSS_THROTTLED] = &tally->throttles,
				       [LOSS_MARKER_MEMORY] = &tally->lost };

		*counts[record->loss.kind] += record->loss.count;
	} else if (record->type == RECORD_STREAM) {
		tally->has_markers |= streq(record->stream.source, MARKER_SOURCE) ||
				      streq(record->stream.source, PROBE_SOURCE);
	} else if (record->type == RECORD_EVENT) {
		tally->has_sampled_events |= !(record->event.flags & EVENT_MARKER);
	} else if (record->type == RECORD_RUN_START) {
		pipeline->run = record->run;
	} else if (record->type == RECORD_RUN_END) {
		if (!pipeline_catch_up(pipeline, UINT64_MAX, err))
			return false;
		tasks_clear(&pipeline->tasks);
	}
	return writer_record(pipeline->writer, record, err);
}

bool pipeline_caveat(struct pipeline *pipeline, const char *event, const char *text,
		     struct error *err)
{
	return writer_record(pipeline->writer,
			     &(struct record){ .type = RECORD_CAVEAT,
					       .caveat = { .event = event, .text = text } },
			     err);
}

void pipeline_set_behind(struct pipeline *pipeline, bool is_behind)
{
	pipeline->is_behind = is_behind;
}

/* Each write is followed by two, since it may hold marks that are newer than the first. */
static bool checkpoint(struct pipeline *pipeline, struct error *err)
{
	if (writer_size(pipeline->writer) != pipeline->checked_size)
		pipeline->checkpoints_owed = 2;
	if (!pipeline->is_piped || pipeline->is_behind || !pipeline->checkpoints_owed)
		return true;
	pipeline->checkpoints_owed--;
	if (!writer_checkpoint(pipeline->writer, pipeline->time, err))
		return false;
	pipeline->checked_size = writer_size(pipeline->writer);
	return true;
}

bool pipeline_advance(struct pipeline *pipeline, uint64_t time, struct error *err)
{
	if (!pipeline_catch_up(pipeline, time, err))
		return false;
	vec_drop_front(&pipeline->changes, pipeline->applied);
	pipeline->applied = 0;
	pipeline->time = time;
	if (time - pipeline->flushed_at < FLUSH_NS && !writer_is_full(pipeline->writer))
		return true;
	pipeline->flushed_at = time;
	return pipeline_flush(pipeline, err) && checkpoint(pipeline, err);
}

int pipeline_patience_ms(const struct pipeline *pipeline)
{
	return pipeline->time < pipeline->new_object_at + EAGER_NS ? EAGER_MS : PATIENT_MS;
}

void pipeline_request_switch(struct pipeline *pipeline)
{
	pipeline->is_switch_requested = true;
}

bool pipeline_take_switch_request(struct pipeline *pipeline)
{
	bool was = pipeline->is_switch_requested;

	pipeline->is_switch_requested = false;
	return was;
}

bool pipeline_cut(struct pipeline *pipeline, int next_fd, enum cut_kind kind, struct error *err)
{
	struct record end = { .type = RECORD_RUN_END,
			      .time = pipeline->time,
			      .run = pipeline->run },
		      start = end;

	start.type = RECORD_RUN_START;
	return (kind != CUT_BETWEEN_RUNS || writer_record(pipeline->writer, &end, err)) &&
	       gather(pipeline, kind != CUT_QUICK, err) && writer_finish(pipeline->writer, err) &&
	       writer_restart(pipeline->writer, next_fd, err) &&
	       (kind != CUT_BETWEEN_RUNS || writer_record(pipeline->writer, &start, err)) &&
	       writer_flush(pipeline->writer, err);
}

void pipeline_limit(struct pipeline *pipeline, uint64_t size)
{
	pipeline->size_limit = size;
}

bool pipeline_is_full(const struct pipeline *pipeline)
{
	return pipeline->is_full;
}

struct objects *pipeline_objects(struct pipeline *pipeline)
{
	return &pipeline->objects;
}

bool pipeline_settle(struct pipeline *pipeline, struct error *err)
{
	return gather(pipeline, true, err) && writer_flush(pipeline->writer, err);
}

bool pipeline_finish(struct pipeline *pipeline, struct error *err)
{
	return gather(pipeline, true, err) && writer_finish(pipeline->writer, err);
}

struct tally pipeline_tally(const struct pipeline *pipeline)
{
	struct tally tally = pipeline->tally;

	tally.bytes = writer_size(pipeline->writer);
	return tally;
}
