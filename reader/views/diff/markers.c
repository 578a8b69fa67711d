/* Compares markers: how often each was hit, and how long its spans took. */
#include "reader/views/diff/comparison.h"

/* Hits are counted and not sampled, which is like having samples without end. */
#define EXACT UINT64_C(1000000000000)
/* What cold caches and a few faults add to spans by chance, even where all of them agree. */
#define JITTER_NS 1e5

/*
 * With one run a side, only the spans themselves show how sure their sum is. This is the number of
 * samples that would have the same relative error.
 */
static uint64_t samples_worth(struct run_summary run)
{
	double count = (double)run.spans, sum = (double)run.span_ns;
	double variance = count > 1 ? (count * run.span_squares - sum * sum) / (count - 1) : 0;

	return (uint64_t)MIN(1 + sum * sum / (MAX(variance, 0) + JITTER_NS * JITTER_NS),
			     (double)EXACT);
}

static double value_of(enum marker_measure what, struct run_summary run, double scale)
{
	if (what == MEASURE_SPAN_MEAN)
		return run.spans ? (double)run.span_ns / (double)run.spans : 0;
	return scale * (double)(what == MEASURE_HITS ? run.hits : run.span_ns);
}

/* False if a run lacks what the measure needs. */
static bool fill_row(const struct comparison *comparison, struct diff_row *row)
{
	const struct diff_inputs *inputs = &comparison->inputs;
	bool is_known = true, any = false;
	bool is_exact = row->marker_measure == MEASURE_HITS || inputs->runs[OLD].len > 1 ||
			inputs->runs[NEW].len > 1;

	vec_each (trace, inputs) {
		const struct marker_summary *summary =
			summaries_find(&trace->profile.markers, row->name);

		for (size_t i = 0; i < trace->runs.len; i++) {
			uint32_t run = trace->runs.at[i];
			double value;

			if (run == RUN_LEFT_OUT)
				continue;
			value = value_of(row->marker_measure, summary_of_run(summary, i),
					 comparison->options->per == PER_SHARE ?
						 1 :
						 inputs->runs[trace->side].at[run].scale);
			row->measure.costs[trace->side][run] = value;
			if (value > 0)
				row->measure.samples[trace->side] =
					is_exact ? EXACT :
						   samples_worth(summary_of_run(summary, i));
			is_known &= value > 0 || row->marker_measure != MEASURE_SPAN_MEAN;
			any |= value > 0;
		}
	}
	return is_known && any;
}

static bool add_rows(struct comparison *comparison, enum marker_measure what)
{
	const char *wanted = comparison->options->event;
	AUTO(map_free) struct map seen = {};

	vec_each (trace, &comparison->inputs) {
		vec_each (summary, &trace->profile.markers.by_event) {
			struct diff_row row = { .marker_measure = what };

			if (!summary->event || (wanted && !event_is_called(summary->event, wanted)))
				continue;
			row.name =
				pool_string(&comparison->pairing.strings,
					    what == MEASURE_HITS ? summary->event->record.name :
								   event_span_name(summary->event));
			if (row.name && map_get(&seen, (uintptr_t)row.name, 0))
				continue;
			if (!row.name || !map_put(&seen, (uintptr_t)row.name, 0, 1) ||
			    !comparison_give_costs(comparison, &row) ||
			    (fill_row(comparison, &row) && !vec_push(&comparison->markers, row)))
				return false;
		}
	}
	return true;
}

bool comparison_add_markers(struct comparison *comparison, struct experiment experiment)
{
	for (enum marker_measure what = MEASURE_HITS; what <= MEASURE_SPAN_MEAN; what++) {
		struct experiment own = experiment;
		size_t first = comparison->markers.len;
		struct diff_row nothing = {};

		own.has_intervals = false;
		own.doubts[OLD] = own.doubts[NEW] = (struct doubts){};
		/* How often something happens in a run does not drift with the machine's speed. */
		if (what == MEASURE_HITS && comparison->options->per != PER_SECOND)
			own.drift = 0;
		if (!add_rows(comparison, what) || !comparison_give_costs(comparison, &nothing))
			return false;
		if (comparison->markers.len > first &&
		    !stats_judge(&own, &nothing.measure, &comparison->markers.at[first].measure,
				 comparison->markers.len - first, sizeof(struct diff_row)))
			return false;
	}
	return true;
}
