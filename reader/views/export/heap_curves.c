#include "reader/views/export/heap_curves.h"

#define MOST_STEPS 10000

static uint64_t curve_last(const struct curve *curve)
{
	return curve->points.len ? vec_last(&curve->points)->bytes : 0;
}

static bool curve_set(struct curve *curve, uint64_t step, struct curve_point point)
{
	if (curve->points.len && point.time / step == vec_last(&curve->points)->time / step) {
		bool is_top = point.bytes > curve->points.at[curve->top_of_step].bytes;

		curve->points.len = curve->top_of_step + !is_top;
	} else {
		curve->top_of_step = curve->points.len;
	}
	return vec_push(&curve->points, point);
}

/* Sets a process's curve, and moves that of its run by as much. */
static bool set_level(const struct heap_curves *curves, struct curve *own, struct curve *sum,
		      uint64_t time, uint64_t bytes)
{
	uint64_t total = curve_last(sum) - curve_last(own) + bytes;

	if (time > curves->times.end || bytes == curve_last(own))
		return true;
	/* Of what came before the filter's times, only the outcome counts. */
	if (time < curves->times.start) {
		own->points.len = sum->points.len = 0;
		time = curves->times.start;
	}
	return curve_set(own, curves->step, (struct curve_point){ .time = time, .bytes = bytes }) &&
	       curve_set(sum, curves->step, (struct curve_point){ .time = time, .bytes = total });
}

/* Its index plus 1, or 0 when out of memory. */
static size_t process_number(struct heap_curves *curves, const struct thread_record *thread)
{
	size_t run = map_intern(&curves->by_run, thread->run, 0, &curves->runs,
				(struct heap_levels){ .thread = *thread });

	if (!run)
		return 0;
	return map_intern(&curves->by_process, thread->pid, thread->run, &curves->processes,
			  (struct heap_levels){ .thread = *thread, .run = run - 1 });
}

bool curves_init(struct heap_curves *curves, const struct profile *profile)
{
	const struct trace *trace = &profile->trace;
	struct range all = { .start = trace->span.first,
			     .end = profile->heap_summary.end_time ?: trace->span.last };

	*curves = (struct heap_curves){
		.profile = profile,
		.times = filter_clip(&profile->options->filter, all, all.start),
	};
	curves->step = (curves->times.end - curves->times.start) / MOST_STEPS + 1;
	/* RSS counts of the processes that have a thread which passed the filter. */
	vec_each (bucket, &profile->buckets)
		if (!process_number(curves, &profile->contexts.at[bucket->context].thread))
			return false;
	return true;
}

bool curves_take_change(struct heap_curves *curves, uint64_t time, const struct bucket *block,
			enum heap_change fate)
{
	const struct thread_record *thread = &curves->profile->contexts.at[block->context].thread;
	size_t number = process_number(curves, thread);
	struct heap_levels *process;

	if (!number)
		return false;
	/* The trace ends there, and not the block. */
	if (fate == HEAP_KEPT && time >= curves->times.end)
		return true;
	process = &curves->processes.at[number - 1];
	/* A process is known by its last name, and not by that from before an exec. */
	if (!fate && thread->tid == thread->pid)
		process->thread = *thread;
	return set_level(curves, &process->live, &curves->runs.at[process->run].live, time,
			 curve_last(&process->live) +
				 (fate ? -block->cost.weight : block->cost.weight));
}

static bool set_resident(struct heap_curves *curves, size_t number, uint64_t time, uint64_t bytes)
{
	struct heap_levels *process = number ? &curves->processes.at[number - 1] : NULL;

	return !process || set_level(curves, &process->resident,
				     &curves->runs.at[process->run].resident, time, bytes);
}

bool curves_take_record(struct heap_curves *curves, const struct record *record)
{
	const struct resident_record *resident = &record->resident;
	size_t number;

	if (record->type == RECORD_EXIT && record->task.pid == record->task.tid)
		return set_resident(curves, map_get(&curves->by_pid, record->task.pid, 0),
				    record->time, 0);
	if (record->type != RECORD_RESIDENT || !resident->pid)
		return true;
	number = map_get(&curves->by_process, resident->pid, resident->run);
	return (!number || map_put(&curves->by_pid, resident->pid, 0, number)) &&
	       set_resident(curves, number, record->time, resident->bytes);
}

struct curve_change {
	uint64_t time, order, bytes;
};

static int compare_changes(const void *left, const void *right)
{
	const struct curve_change *a = left, *b = right;

	return COMPARE(a->time, b->time) ?: COMPARE(a->order, b->order);
}

/* Runs may overlap in time, and a replay gives the end of each only after the last. */
static bool sum_runs(struct heap_curves *curves, bool is_resident)
{
	struct curve *sum = is_resident ? &curves->sum.resident : &curves->sum.live;
	AUTO_VEC VEC(struct curve_change) changes = {};

	vec_each (run, &curves->runs) {
		const struct curve *curve = is_resident ? &run->resident : &run->live;
		uint64_t before = 0;

		vec_each (point, &curve->points) {
			struct curve_change change = { .time = point->time,
						       .order = changes.len,
						       .bytes = point->bytes - before };

			if (!vec_push(&changes, change))
				return false;
			before = point->bytes;
		}
	}
	vec_sort(&changes, compare_changes);
	vec_each (change, &changes)
		if (!curve_set(sum, curves->step,
			       (struct curve_point){ .time = change->time,
						     .bytes = curve_last(sum) + change->bytes }))
			return false;
	return true;
}

bool curves_sum(struct heap_curves *curves)
{
	return sum_runs(curves, false) && sum_runs(curves, true);
}

struct curve_point curves_peak(const struct heap_curves *curves)
{
	const struct profile *profile = curves->profile;
	const struct trace_event *peak = trace_heap_event(&profile->trace, HEAP_EVENT_PEAK);
	struct curve_point top = {};

	if (peak && profile->heap_summary.runs == 1)
		return (struct curve_point){ .time = profile->heap_summary.peak_time,
					     .bytes = peak->cost.weight };
	vec_each (point, &curves->sum.live.points)
		if (point->bytes > top.bytes)
			top = *point;
	return top;
}

static void levels_free(struct heap_levels *levels)
{
	vec_free(&levels->live.points);
	vec_free(&levels->resident.points);
}

void curves_free(struct heap_curves *curves)
{
	levels_free(&curves->sum);
	vec_each (process, &curves->processes)
		levels_free(process);
	vec_each (run, &curves->runs)
		levels_free(run);
	vec_free(&curves->processes);
	vec_free(&curves->runs);
	map_free(&curves->by_run);
	map_free(&curves->by_process);
	map_free(&curves->by_pid);
}
