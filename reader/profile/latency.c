#include "reader/profile/latency.h"

#include "reader/profile/interner.h"
#include "reader/profile/sharing.h"
#include "reader/trace/runs.h"

/* No trace can have it. */
#define UNSAMPLED_OBJECT (MAX_OBJECT_ID + 1)

struct latency_work {
	struct profile *profile;
	struct latency *latency;
	struct activity activity;
	VEC(struct latency_sample) samples;
	VEC(struct time_windows) windows; /* by run */
	uint64_t run;
	uint32_t unsampled_node;
};

static void latency_work_free(struct latency_work *work)
{
	activity_free(&work->activity);
	vec_free(&work->samples);
	vec_each (windows, &work->windows)
		vec_free(windows);
	vec_free(&work->windows);
}

/* A stack of one frame, in a binary that has its name embedded. */
static bool add_unsampled_node(struct profile *profile, uint32_t *node)
{
	static const struct place place = { .function = UNSAMPLED_NAME, .unit = "", .file = "" };
	struct symbol symbol = { .range.end = 1, .places = &place, .depth = 1 };
	struct binary *binary = trace_binary(&profile->trace, UNSAMPLED_OBJECT);
	uint32_t site = profile->sites.len;

	if (!binary)
		return false;
	binary->record.path = "[none]";
	binary->record.flags = OBJECT_EMBEDDED;
	return vec_push(&binary->symbols, symbol) && vec_push(&binary->sites, site) &&
	       vec_push(&profile->sites, (struct site){ .binary = binary }) &&
	       intern_callee(profile, site, node);
}

static bool place_unsampled(struct latency_work *work, const struct thread_activity *thread,
			    struct latency_sample *sample)
{
	struct profile *profile = work->profile;
	struct context context = {
		.thread = { .comm = UNSAMPLED_NAME, .command = "", .run = work->run },
		.event = trace_state_event(&profile->trace, STATE_RUNNING)->record.id,
	};

	if (!work->unsampled_node && !add_unsampled_node(profile, &work->unsampled_node))
		return false;
	if (thread) {
		const struct span_pieces *pieces = activity_spans(profile, thread);
		const struct span_piece *piece =
			pieces ? ranges_find(pieces, sample->time - 1) : NULL;

		context.thread = thread->thread;
		context.field = piece ? piece->field : NULL;
	}
	sample->node = work->unsampled_node;
	return intern_context_copy(profile, context, &sample->context);
}

/* Without root, a thread that is preempted has no stack. It is where it was running. */
static bool place_sampled(struct profile *profile, const struct thread_activity *thread,
			  const struct stint *stint, struct latency_sample *sample)
{
	struct context context = profile->contexts.at[stint->context];

	sample->node = stint->node;
	sample->context = stint->context;
	if (stint->state != STATE_READY || stint->node != NO_NODE || stint == thread->stints.at ||
	    stint[-1].state != STATE_RUNNING || stint[-1].context == NO_CONTEXT)
		return true;
	sample->node = stint[-1].node;
	context.is_cut = profile->contexts.at[stint[-1].context].is_cut;
	return intern_context_copy(profile, context, &sample->context);
}

static bool take_share(void *context, const struct thread_activity *thread,
		       const struct stint *stint, uint64_t time, uint64_t ns)
{
	struct latency_work *work = context;
	struct latency_sample sample = { .time = time, .weight = ns };
	bool is_sampled = stint && stint->context != NO_CONTEXT;

	work->latency->state_ns[is_sampled ? stint->state : STATE_NONE] += ns;
	return (is_sampled ? place_sampled(work->profile, thread, stint, &sample) :
			     place_unsampled(work, thread, &sample)) &&
	       vec_push(&work->samples, sample) &&
	       intern_cost(work->profile, &(struct bucket){ .node = sample.node,
							    .context = sample.context,
							    .cost = cost_of_sample(ns) });
}

static bool add_window(struct latency_work *work, uint64_t run, uint64_t start, uint64_t end)
{
	const struct trace *trace = &work->profile->trace;
	const struct filter *filter = &work->profile->options->filter;
	struct range window = filter_clip(filter, (struct range){ .start = start, .end = end },
					  trace->span.first);

	return window.start == window.end || run >= work->windows.len ||
	       !filter_takes_host(filter, trace_host_of(trace, run)) ||
	       vec_push(&work->windows.at[run], window);
}

/* The times that trace_duration() adds up. */
static bool add_runs(struct latency_work *work)
{
	const struct trace *trace = &work->profile->trace;
	bool done = true, has_runs = false;

	vec_each (run, &trace->runs) {
		has_runs |= run->ns;
		if (!trace->origins.len)
			done &= add_window(work, run - trace->runs.at, run->start,
					   run->start + run->ns);
	}
	vec_each (origin, &trace->origins) {
		for (uint64_t run = origin->first_run; origin_has_run(origin, run); run++) {
			struct time_span piece = run_piece(&trace->runs.at[run], origin);

			if (trace->runs.at[run].ns)
				done &= add_window(work, run, piece.first, piece.last);
		}
	}
	return done && (has_runs || add_window(work, 0, trace->span.first, trace->span.last));
}

static bool add_spans(struct latency_work *work, const struct chosen_spans *spans)
{
	vec_each (thread, &spans->threads)
		vec_each (piece, &thread->pieces)
			if (!add_window(work, thread->run, piece->range.start, piece->range.end))
				return false;
	return true;
}

/* Where only some threads are looked at, only the time in which they lived counts. */
static bool find_windows(struct latency_work *work)
{
	const struct filter *filter = &work->profile->options->filter;

	if (!vec_extend(&work->windows, work->activity.runs.len))
		return false;
	if (profile_span_filter(work->profile))
		return add_spans(work, work->profile->spans);
	if (!filter->pids.len && !filter->tids.len && !filter->comms.len)
		return add_runs(work);
	vec_each (thread, &work->activity.threads)
		if (!add_window(work, thread->thread.run, thread->life.start, thread->life.end))
			return false;
	return true;
}

static int compare_samples(const void *left, const void *right)
{
	const struct latency_sample *a = left, *b = right;

	return COMPARE(a->time, b->time) ?: COMPARE(a->context, b->context);
}

static bool reweigh(struct latency_work *work)
{
	struct profile *profile = work->profile;

	free(interner_take_buckets(profile).at);
	if (!find_windows(work))
		return false;
	for (work->run = 0; work->run < work->windows.len; work->run++) {
		struct time_windows *windows = &work->windows.at[work->run];

		vec_sort(windows, range_compare);
		if (!activity_share(&work->activity, &work->activity.runs.at[work->run], windows,
				    take_share, work))
			return false;
	}
	activity_free(&work->activity);
	if (work->windows.len > 1)
		vec_sort(&work->samples, compare_samples);
	work->latency->count = work->samples.len;
	work->latency->samples = arena_copy(&profile->trace.strings.arena, work->samples.at,
					    work->samples.len * sizeof(*work->samples.at));
	return work->latency->samples || !work->samples.len;
}

static bool work_out(struct profile *profile, struct error *err)
{
	struct trace *trace = &profile->trace;
	AUTO(latency_work_free) struct latency_work work = { .profile = profile };
	struct trace_event *event;

	if (trace->input.is_live)
		return fail(err, "'%s' needs the whole trace, and %s is read as it comes",
			    LATENCY_EVENT, trace->input.name);
	if (!trace_check_clock(trace, LATENCY_EVENT, err) ||
	    !activity_load(&work.activity, profile, err))
		return false;
	work.latency = arena_alloc(&trace->strings.arena, sizeof(*work.latency));
	if (!work.latency || !reweigh(&work))
		return fail_memory(err);
	event = &work.latency->event;
	*event = trace->wall;
	event->record.name = LATENCY_EVENT;
	event->record.flags |= EVENT_WAITING;
	event->cost = profile_cost(profile, event);
	if (filter_is_set(&profile->options->filter))
		event->cost.weight = MAX(event->cost.weight, trace_duration(trace));
	profile->latency = work.latency;
	return true;
}

const struct trace_event *profile_find_event(struct profile *profile, const char *name,
					     struct error *err)
{
	if (!name || !streq(name, LATENCY_EVENT))
		return trace_find_event(&profile->trace, name, err);
	return profile->latency || work_out(profile, err) ? &profile->latency->event : NULL;
}
