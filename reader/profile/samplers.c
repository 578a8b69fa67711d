#include "reader/profile/samplers.h"

#include "base/units.h"

static bool is_clock(const struct trace_event *event)
{
	return event->record.unit == UNIT_NS && !event_has_intervals(event) &&
	       !event_is_marker(event);
}

struct path event_say_frequency(const struct trace_event *event)
{
	const struct event_record *record = &event->record;
	uint64_t reached = clock_rate(event->cost.samples, event->cost.weight);
	uint64_t asked = record->frequency ?: clock_rate(1, record->period);

	if (record->flags & EVENT_MIXED)
		return path_printf("at several rates");
	if (is_clock(event) && clock_rate_falls_short(reached, asked))
		return path_printf("at %s Hz of the %s asked", say_count(reached).text,
				   say_count(asked).text);
	return record->frequency ? path_printf("at %s Hz", say_count(asked).text) : (struct path){};
}

static void sum_by_sampler(const struct profile *profile, const struct trace_event *event,
			   struct cost costs[SAMPLER_COUNT])
{
	vec_each (bucket, &profile->buckets) {
		const struct context *context = &profile->contexts.at[bucket->context];

		if (bucket_is_of(profile, bucket, event) && context_state(context) <= STATE_RUNNING)
			cost_add(&costs[context_sampler(context)], bucket->cost);
	}
}

struct path profile_say_samplers(const struct profile *profile, const struct trace_event *event)
{
	static const char *const names[SAMPLER_COUNT] = { [SAMPLER_UNTOLD] = "an unknown way",
							  [SAMPLER_PERF] = "perf events",
							  [SAMPLER_AGENT] = "the agent",
							  [SAMPLER_PTRACE] = "ptrace" };
	struct cost costs[SAMPLER_COUNT] = {};
	struct path text = {};
	uint64_t whole = 0;

	sum_by_sampler(profile, event, costs);
	if (!costs[SAMPLER_AGENT].samples && !costs[SAMPLER_PTRACE].samples)
		return text;
	for (enum sampler sampler = 0; sampler < SAMPLER_COUNT; sampler++)
		whole += costs[sampler].weight;
	for (enum sampler sampler = 0; sampler < SAMPLER_COUNT; sampler++) {
		if (costs[sampler].samples && costs[sampler].weight == whole)
			return path_printf("by %s", names[sampler]);
		if (costs[sampler].samples)
			text = path_printf("%.200s%sby %s (%.1f%%)", text.text,
					   *text.text ? ", " : "", names[sampler],
					   percent_of(costs[sampler].weight, whole));
	}
	return text;
}

bool profile_lacks_kernel_time(const struct profile *profile, const struct trace_event *event)
{
	struct cost costs[SAMPLER_COUNT] = {};

	if (!(event->record.flags & EVENT_NO_KERNEL))
		return false;
	sum_by_sampler(profile, event, costs);
	return costs[SAMPLER_PERF].weight + costs[SAMPLER_UNTOLD].weight >=
	       costs[SAMPLER_AGENT].weight + costs[SAMPLER_PTRACE].weight;
}

void profile_write_samplers(const struct profile *profile, const struct trace_event *event,
			    struct json *json)
{
	struct cost costs[SAMPLER_COUNT] = {};

	json_uint(json, "frequency", event->record.frequency);
	if (!is_clock(event))
		return;
	json_uint(json, "reached_frequency", clock_rate(event->cost.samples, event->cost.weight));
	sum_by_sampler(profile, event, costs);
	json_array(json, "samplers");
	for (enum sampler sampler = 0; sampler < SAMPLER_COUNT; sampler++) {
		if (!costs[sampler].samples)
			continue;
		json_object(json, NULL);
		json_string(json, "sampler", sampler_name(sampler));
		json_uint(json, "samples", costs[sampler].samples);
		json_uint(json, "weight", costs[sampler].weight);
		json_end_object(json);
	}
	json_end_array(json);
}
