#include "reader/profile/profile.h"

#include "reader/profile/chosen_spans.h"
#include "reader/profile/heap.h"
#include "reader/profile/interner.h"
#include "reader/profile/parallel_load.h"
#include "reader/profile/plumbing.h"
#include "reader/trace/merge/merge.h"
#include "reader/trace/runs.h"
#include "reader/trace/wall.h"

bool profile_takes_thread(const struct profile *profile, const struct thread_record *thread)
{
	const struct filter *filter = &profile->options->filter;

	return filter_takes_thread(filter, thread) &&
	       filter_takes_host(filter, trace_host_of(&profile->trace, thread->run));
}

bool profile_takes_maker(const struct profile *profile, const struct sample *sample)
{
	return filter_takes_cpu(&profile->options->filter, sample->cpu) &&
	       profile_takes_thread(profile, sample->thread);
}

static bool is_in_spans(const struct profile *profile, const struct thread_record *thread,
			uint64_t time, uint32_t event)
{
	return !profile_span_filter(profile) ||
	       chosen_spans_hold(profile->spans, thread, time, &profile->trace.events.at[event]);
}

/* What the filter leaves of a sample. A wait has been cut where spans begin and end. */
static struct cost filtered_cost(const struct profile *profile, const struct sample *sample)
{
	const struct filter *filter = &profile->options->filter;
	uint64_t start = profile->trace.span.first;
	struct range interval = { .start = sample->time - MIN(sample->weight, sample->time),
				  .end = sample->time };

	if (!filter_is_set(filter))
		return cost_of_sample(sample->weight);
	if (!profile_takes_maker(profile, sample) ||
	    !is_in_spans(profile, sample->thread, sample->time, sample->event))
		return (struct cost){};
	if (!event_has_intervals(&profile->trace.events.at[sample->event]))
		return filter_takes_time(filter, sample->time, start) ?
			       cost_of_sample(sample->weight) :
			       (struct cost){};
	interval = filter_clip(filter, interval, start);
	return interval.end > interval.start ? cost_of_sample(interval.end - interval.start) :
					       (struct cost){};
}

bool profile_place_sample(struct profile *profile, const struct sample *sample,
			  struct bucket *bucket, struct error *err)
{
	const struct trace_event *event = &profile->trace.events.at[sample->event];
	bool is_of_heap = event_is_heap(event);

	if (profile->spans &&
	    !interner_set_field(profile, chosen_spans_field(profile->spans, sample, event)))
		return fail_memory(err);
	if (is_of_heap && profile->heap)
		return heap_place_sample(profile->heap, sample, bucket, err);
	*bucket = (struct bucket){ .node = NO_NODE,
				   .cost = is_of_heap ? (struct cost){} :
							filtered_cost(profile, sample) };
	return intern_sample(profile, sample, bucket) || fail_memory(err);
}

static bool add_part(void *context, const struct sample *sample, struct error *err)
{
	struct bucket bucket;

	return profile_place_sample(context, sample, &bucket, err) &&
	       (!bucket.cost.samples || intern_cost(context, &bucket) || fail_memory(err));
}

static bool add_sample(void *context, const struct sample *sample, struct error *err)
{
	const struct profile *profile = context;

	return profile->spans ? profile_split_sample(profile, sample, add_part, context, err) :
				add_part(context, sample, err);
}

/* A mark does not know its CPU. */
bool profile_takes_mark(const struct profile *profile, const struct mark *mark)
{
	const struct filter *filter = &profile->options->filter;

	return !filter_is_set(filter) ||
	       (!filter->cpus.len && profile_takes_thread(profile, mark->thread) &&
		filter_takes_time(filter, mark->time, profile->trace.span.first) &&
		is_in_spans(profile, mark->thread, mark->time, mark->event));
}

static bool add_mark(void *context, const struct mark *mark, struct error *err)
{
	struct profile *profile = context;
	const struct filter *filter = &profile->options->filter;

	if (profile->markers.has_new_markers &&
	    !trace_pair_markers(&profile->trace, &filter->span, false))
		return fail_memory(err);
	profile->markers.has_new_markers = false;
	return !profile_takes_mark(profile, mark) ||
	       summaries_add(&profile->markers, &profile->trace, filter, mark, err);
}

static bool check_hosts(const struct profile *profile, struct error *err)
{
	const struct filter *filter = &profile->options->filter;
	const struct trace *trace = &profile->trace;
	AUTO(buffer_free) struct buffer names = {};

	vec_each (host, &trace->hosts)
		if (filter_takes_host(filter, *host))
			return true;
	if (filter_takes_host(filter, trace->host.name))
		return true;
	trace_list_hosts(trace, &names);
	return fail(err, "%s has no host '%s', only %s", trace->input.name, filter->hosts.at[0],
		    buffer_text(&names));
}

static bool add_record(void *context, const struct record *record, struct error *err)
{
	struct profile *profile = context;

	profile->markers.has_new_markers |= record->type == RECORD_MARKER;
	return heap_take_record(profile->heap, record, err);
}

bool profile_read(struct profile *profile, struct error *err)
{
	struct visitor visitor = { .context = profile,
				   .record = add_record,
				   .sample = add_sample,
				   .heap_break = add_sample,
				   .mark = add_mark };
	bool done;

	profile->interner = interner_new(profile);
	profile->heap = heap_new(profile, NULL, NULL);
	if (!profile->interner || !profile->heap)
		return fail_memory(err);
	done = trace_load(&profile->trace, &visitor, err) && heap_finish(profile->heap, err) &&
	       heap_summarize(profile->heap, err);
	heap_free(profile->heap);
	profile->heap = NULL;
	return done;
}

bool profile_load(struct profile *profile, const char *path, const struct read_options *options,
		  const struct listener *listener, struct error *err)
{
	return profile_load_all(profile, &(struct strings){ .at = &path, .len = 1 }, options,
				listener, err);
}

bool profile_load_all(struct profile *profile, const struct strings *paths,
		      const struct read_options *options, const struct listener *listener,
		      struct error *err)
{
	*profile = (struct profile){ .options = options };
	trace_init(&profile->trace, listener);
	if (!input_open_all(&profile->trace.input, paths, options, listener, err))
		return false;
	if (profile->trace.input.is_live)
		return (profile->interner = interner_new(profile)) || fail_memory(err);
	if (!profile_choose_spans(profile, err) ||
	    (!profile_load_in_parallel(profile) && !profile_read(profile, err)))
		return false;
	trace_sum_wall(&profile->trace);
	return check_hosts(profile, err) &&
	       (summaries_settle(&profile->markers, &profile->trace, &options->filter) ||
		fail_memory(err));
}

void profile_free(struct profile *profile)
{
	trace_free(&profile->trace);
	resolver_free(profile->resolver);
	interner_free(profile->interner);
	plumbing_free(profile->plumbing);
	heap_free(profile->heap);
	vec_free(&profile->heap_summary.moments);
	vec_free(&profile->heap_summary.stacks);
	if (profile->spans && profile->spans->owner == profile)
		chosen_spans_free(profile->spans);
	summaries_free(&profile->markers);
	vec_free(&profile->sites);
	vec_free(&profile->nodes);
	vec_free(&profile->contexts);
	vec_free(&profile->wakers);
	vec_free(&profile->locks);
	vec_free(&profile->buckets);
	vec_free(&profile->frames);
	vec_free(&profile->functions);
}

bool profile_expand_node(const struct profile *profile, uint32_t node, struct frame_list *stack)
{
	stack->len = 0;
	for (; node != NO_NODE; node = profile->nodes.at[node].parent) {
		const struct site *site = &profile->sites.at[profile->nodes.at[node].site];

		if (!vec_reserve(stack, stack->len + site->frame_count))
			return false;
		for (uint32_t i = site->frame_count; i--;)
			stack->at[stack->len++] = &profile->frames.at[site->first_frame + i];
	}
	return true;
}

bool profile_expand(const struct profile *profile, const struct bucket *bucket,
		    struct frame_list *stack)
{
	return profile_expand_node(profile, bucket->node, stack) &&
	       (!bucket_is_cut(profile, bucket) || vec_push(stack, &profile->cut));
}

struct cost profile_cost(const struct profile *profile, const struct trace_event *event)
{
	struct cost cost = {};

	vec_each (bucket, &profile->buckets)
		if (bucket_is_of(profile, bucket, event))
			cost_add(&cost, bucket->cost);
	return cost;
}

uint64_t event_count(const struct trace_event *event, struct cost cost)
{
	uint64_t unit;

	if (event_is_heap(event))
		return cost.weight;
	if (event_has_intervals(event))
		unit = 1000;
	else if (event->record.unit == UNIT_NS && event->record.period)
		unit = event->record.period;
	else if ((event->record.flags & EVENT_MIXED) && cost.samples)
		unit = event->record.period ?: event->cost.weight / event->cost.samples ?: 1;
	else
		return cost.samples;
	return MAX((cost.weight + unit / 2) / unit, !!cost.samples);
}

uint64_t clock_usual_weight(const struct trace_event *clock)
{
	return MAX(clock_period(&clock->record), clock->cost.weight / MAX(clock->cost.samples, 1));
}

uint64_t site_address(const struct site *site)
{
	const struct binary *binary = site->binary;
	struct loads loads =
		binary->resolution.loads.len ? binary->resolution.loads : binary->record.loads;
	uint64_t address = binary->record.base + site->offset;

	loads_address(loads, site->offset, &address);
	return address;
}
