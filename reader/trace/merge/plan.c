#include "reader/trace/merge/plan.h"

#include "reader/trace/runs.h"

void part_free(struct part *part)
{
	trace_free(&part->trace);
	vec_free(&part->streams);
	vec_free(&part->origins);
	vec_free(&part->runs);
	vec_free(&part->events);
	map_free(&part->objects);
}

void plan_free(struct plan *plan)
{
	vec_each (part, &plan->parts)
		part_free(*part);
	vec_free(&plan->parts);
	vec_free(&plan->origins);
	vec_free(&plan->streams);
	vec_free(&plan->events);
	vec_free(&plan->objects);
	vec_free(&plan->caveats);
	map_free(&plan->by_key);
	pool_free(&plan->strings);
}

static bool see_run(struct part *part, uint64_t run)
{
	part->run_count = MAX(part->run_count, run + 1);
	return true;
}

static bool see_record(void *context, const struct record *record, struct error *err)
{
	struct part *part = context;
	struct stream_record stream;

	if (record->type == RECORD_COUNT)
		return see_run(part, record->count.run);
	if (record->type == RECORD_RESIDENT)
		return see_run(part, record->resident.run);
	if (record->type != RECORD_STREAM)
		return true;
	stream = record->stream;
	vec_each (known, &part->streams)
		if (known->id == stream.id)
			return true;
	stream.source = pool_string(&part->trace.strings, stream.source);
	return (stream.source && vec_push(&part->streams, stream)) || fail_memory(err);
}

/*
 * The pieces of a recording may overlap a little, and their heaps' samples must keep their order.
 * So those date a chunk, and no later one starts earlier.
 */
static bool see_chunk(void *context, const struct chunk_header *header, struct error *err)
{
	struct part *part = context;
	uint64_t *start = vec_last(&part->trace.chunk_starts);

	(void)header, (void)err;
	*start = *start ? MAX(*start, part->heap_time) : 0;
	return true;
}

static bool see_sample(void *context, const struct sample *sample, struct error *err)
{
	struct part *part = context;
	struct trace *trace = &part->trace;

	(void)err;
	if (event_is_heap(&trace->events.at[sample->event]) &&
	    part->heap_chunks != trace->chunk_starts.len) {
		/* A piece begins after all that the one before it has of that instant. */
		part->heap_time = MAX(part->heap_time,
				      sample->time + (sample_change(sample) == HEAP_RESTATED));
		part->heap_chunks = trace->chunk_starts.len;
		*vec_last(&trace->chunk_starts) = part->heap_time;
	}
	return see_run(part, sample->thread->run);
}

static bool see_mark(void *context, const struct mark *mark, struct error *err)
{
	(void)err;
	return see_run(context, mark->thread->run);
}

/* An object's identity is whole only at the end of its trace, so each is read twice. */
static bool survey(struct part *part, struct error *err)
{
	struct visitor visitor = { .context = part,
				   .chunk = see_chunk,
				   .record = see_record,
				   .sample = see_sample,
				   .mark = see_mark };
	struct trace *trace = &part->trace;
	struct origin_record own;

	if (!trace_load(trace, &visitor, err))
		return false;
	part->run_count = MAX(part->run_count, MAX(trace->runs.len, 1));
	vec_each (binary, &trace->binaries)
		vec_sort(&(*binary)->symbols, range_compare);
	own = trace_as_origin(trace);
	own.runs = part->run_count;
	if (!trace->origins.len)
		return vec_push(&part->origins, own) || fail_memory(err);
	/* Which of its origins lost by that is not known, so each must own up to it. */
	vec_each (origin, &trace->origins) {
		if (!vec_push(&part->origins, *origin))
			return fail_memory(err);
		vec_last(&part->origins)->unfinished |= own.unfinished;
		vec_last(&part->origins)->damaged += own.damaged;
	}
	return true;
}

bool plan_make(struct plan *plan, struct error *err)
{
	vec_each (part, &plan->parts)
		if (!survey(*part, err))
			return false;
	return plan_origins(plan, err) && plan_definitions(plan, err);
}
