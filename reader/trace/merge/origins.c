/* Puts the inputs of a merge on one clock, numbers their runs, and lets nothing count twice. */
#include <sys/stat.h>

#include "reader/trace/merge/plan.h"
#include "reader/trace/runs.h"

/* By so much, one piece of a recording may seem to start before the last has ended. */
#define SEAM_NS (100 * NS_PER_MS)

enum overlap {
	OVERLAP_NONE,
	OVERLAP_SOME,
	OVERLAP_SAME,
};

static bool has_clock(const struct part *part)
{
	return part->trace.clock.realtime_ns && part->trace.span.first;
}

static int64_t wall_start(const struct part *part)
{
	return trace_realtime(&part->trace, part->trace.span.first);
}

/* One that does not say when it was made, or has no times at all, counts as late. */
static bool is_earlier(const struct part *a, const struct part *b)
{
	if (has_clock(b))
		return has_clock(a) && wall_start(a) < wall_start(b);
	return has_clock(a) || (a->trace.span.first && !b->trace.span.first);
}

static void align_clocks(struct plan *plan)
{
	const struct part *first = plan->parts.at[0];

	vec_each (part, &plan->parts)
		if (is_earlier(*part, first))
			first = *part;
	plan->first = first;
	vec_each (each, &plan->parts) {
		struct part *part = *each;

		part->shift = first->trace.span.first - part->trace.span.first;
		if (has_clock(part))
			part->shift += (uint64_t)wall_start(part) - (uint64_t)wall_start(first);
		else if (part != first && part->trace.span.first)
			tell_warning(
				plan->listener,
				"%s does not say when it was made, and is taken to start with %s",
				part->trace.input.name, first->trace.input.name);
		vec_each (origin, &part->origins) {
			origin->first = part_time(part, origin->first);
			origin->last = part_time(part, origin->last);
		}
	}
}

static enum overlap overlap_of(const struct origin_record *a, const struct origin_record *b)
{
	uint64_t first = MAX(a->first, b->first), last = MIN(a->last, b->last);
	uint64_t shorter = MIN(a->last - a->first, b->last - b->first);

	if (!origins_are_kin(a, b))
		return OVERLAP_NONE;
	if (a->first == b->first && a->last == b->last && a->damaged == b->damaged &&
	    a->unfinished == b->unfinished)
		return OVERLAP_SAME;
	return last > first && last - first > MIN(SEAM_NS, shorter / 2) ? OVERLAP_SOME :
									  OVERLAP_NONE;
}

static bool is_same_open_file(int a, int b)
{
	struct stat first, second;

	return fstat(a, &first) == 0 && fstat(b, &second) == 0 && first.st_dev == second.st_dev &&
	       first.st_ino == second.st_ino;
}

/* Whether all that `part` holds is in `other` too, or some of it. */
static enum overlap part_overlap(const struct part *part, const struct part *other)
{
	size_t same = 0, some = 0;

	/* Only a trace with no clock record has no other way to be known. */
	if (!part->trace.clock.time &&
	    is_same_open_file(part->trace.input.fd, other->trace.input.fd))
		return OVERLAP_SAME;
	vec_each (origin, &part->origins) {
		enum overlap most = OVERLAP_NONE;

		vec_each (theirs, &other->origins)
			most = MAX(most, overlap_of(origin, theirs));
		same += most == OVERLAP_SAME;
		some += most != OVERLAP_NONE;
	}
	return same == part->origins.len ? OVERLAP_SAME : some ? OVERLAP_SOME : OVERLAP_NONE;
}

/* Another part that has all of this one, or else itself. Of two equal ones, the earlier stays. */
static size_t find_superset(const struct plan *plan, size_t index)
{
	const struct part *part = plan->parts.at[index];

	for (size_t i = 0; i < plan->parts.len; i++) {
		const struct part *other = plan->parts.at[i];

		if (i != index && part_overlap(part, other) == OVERLAP_SAME &&
		    (i < index || other->origins.len > part->origins.len))
			return i;
	}
	return index;
}

static bool drop_repeats(struct plan *plan, struct error *err)
{
	for (size_t i = plan->parts.len; i--;) {
		struct part **at = &plan->parts.at[i];
		const struct part *other = plan->parts.at[find_superset(plan, i)];

		if (other == *at)
			continue;
		if (streq((*at)->trace.input.name, other->trace.input.name))
			tell_warning(plan->listener, "%s is named twice, and counts once",
				     other->trace.input.name);
		else
			tell_warning(plan->listener, "%s is left out, as %s has all that it holds",
				     (*at)->trace.input.name, other->trace.input.name);
		plan->first = plan->first == *at ? other : plan->first;
		part_free(*at);
		memmove(at, at + 1, (--plan->parts.len - i) * sizeof(struct part *));
	}
	for (size_t i = 0; i < plan->parts.len; i++)
		for (size_t k = 0; k < i; k++)
			if (part_overlap(plan->parts.at[i], plan->parts.at[k]))
				return fail(err,
					    "%s and %s share a part of one recording, which would "
					    "count twice",
					    plan->parts.at[k]->trace.input.name,
					    plan->parts.at[i]->trace.input.name);
	return true;
}

/* The index of the first origin that is of the same recording. */
static size_t eldest_kin(const struct plan *plan, size_t index)
{
	size_t eldest = 0;

	while (eldest < index &&
	       !origins_are_kin(&plan->origins.at[eldest], &plan->origins.at[index]))
		eldest++;
	return eldest;
}

/* Pieces of one recording share their runs. All others get runs of their own. */
static bool number_runs(struct plan *plan, struct error *err)
{
	struct origin_record *origins = plan->origins.at;
	uint64_t next = 0;

	for (size_t i = 0; i < plan->origins.len; i++) {
		size_t eldest = eldest_kin(plan, i);
		uint64_t runs = origins[i].runs;

		origins[i].first_run = eldest < i ? origins[eldest].first_run : next;
		if (eldest < i)
			continue;
		for (size_t k = i + 1; k < plan->origins.len; k++)
			if (origins_are_kin(&origins[i], &origins[k]))
				runs = MAX(runs, origins[k].runs);
		next += runs;
	}
	return (next <= MAX_RUN && plan->origins.len <= MAX_RUN) ||
	       fail(err, "there are too many runs for one trace");
}

static bool map_runs(const struct plan *plan, struct part *part)
{
	if (!vec_extend(&part->runs, part->run_count))
		return false;
	for (size_t i = 0; i < part->origins.len; i++) {
		const struct origin_record *was = &part->origins.at[i];

		for (uint64_t run = 0; run < was->runs; run++)
			part->runs.at[was->first_run + run] =
				plan->origins.at[part->first_origin + i].first_run + run;
	}
	part->recording = part->trace.origins.len ? plan->origins.len + part->first_origin :
						    eldest_kin(plan, part->first_origin);
	return true;
}

bool plan_origins(struct plan *plan, struct error *err)
{
	align_clocks(plan);
	if (!drop_repeats(plan, err))
		return false;
	vec_each (part, &plan->parts) {
		(*part)->first_origin = plan->origins.len;
		vec_each (origin, &(*part)->origins) {
			origin->id = plan->origins.len;
			if (!vec_push(&plan->origins, *origin))
				return fail_memory(err);
		}
	}
	if (!number_runs(plan, err))
		return false;
	vec_each (part, &plan->parts)
		if (!map_runs(plan, *part))
			return fail_memory(err);
	return true;
}
