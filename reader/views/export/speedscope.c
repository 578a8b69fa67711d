/* speedscope's own format: the sum of all threads, and then each thread in the order of time. */
#include <inttypes.h>

#include "reader/profile/replay.h"
#include "reader/views/export/export.h"

#define SCHEMA "https://www.speedscope.app/file-format-schema.json"

struct bucket_list {
	struct bucket *at;
	size_t len, cap;
};

struct speedscope {
	const struct export_job *job;
	struct json json;
	struct lanes lanes;
	VEC(struct bucket_list) by_lane;
	struct frame_list stack;
};

static void speedscope_free(struct speedscope *scope)
{
	lanes_free(&scope->lanes);
	vec_each (list, &scope->by_lane)
		vec_free(list);
	vec_free(&scope->by_lane);
	vec_free(&scope->stack);
}

static bool take_sample(void *context, uint64_t time, const struct bucket *bucket,
			struct error *err)
{
	struct speedscope *scope = context;
	const struct profile *profile = scope->job->profile;
	const struct context *contexts = profile->contexts.at;
	struct bucket_list *list;
	size_t lane;

	(void)time;
	if (!bucket_is_of(profile, bucket, scope->job->event))
		return true;
	if (!lanes_find(&scope->lanes, &contexts[bucket->context].thread, &lane) ||
	    !vec_extend(&scope->by_lane, lane + 1))
		return fail_memory(err);
	list = &scope->by_lane.at[lane];
	if (!list->len || vec_last(list)->node != bucket->node ||
	    contexts[vec_last(list)->context].is_cut != contexts[bucket->context].is_cut)
		return vec_push(list, *bucket) || fail_memory(err);
	cost_add(&vec_last(list)->cost, bucket->cost);
	return true;
}

static const char *unit_of(const struct trace_event *event)
{
	return event->record.unit == UNIT_NS ? "nanoseconds" :
	       event_is_heap(event)	     ? "bytes" :
					       "none";
}

static bool write_profile(struct speedscope *scope, const char *name,
			  const struct trace_event *event, const struct bucket_list *list)
{
	const struct profile *profile = scope->job->profile;
	struct json *json = &scope->json;
	uint64_t total = 0;

	json_object(json, NULL);
	json_string(json, "type", "sampled");
	json_string(json, "name", name);
	json_string(json, "unit", unit_of(event));
	json_array(json, "samples");
	vec_each (bucket, list) {
		if (!bucket_is_of(profile, bucket, event))
			continue;
		if (!profile_expand(profile, bucket, &scope->stack))
			return false;
		json_array(json, NULL);
		for (size_t i = scope->stack.len; i--;)
			json_uint(json, NULL, scope->stack.at[i]->function->index);
		json_end_array(json);
	}
	json_end_array(json);
	json_array(json, "weights");
	vec_each (bucket, list) {
		if (!bucket_is_of(profile, bucket, event))
			continue;
		json_uint(json, NULL, bucket->cost.weight);
		total += bucket->cost.weight;
	}
	json_end_array(json);
	json_uint(json, "startValue", 0);
	json_uint(json, "endValue", total);
	json_end_object(json);
	return true;
}

static void write_frames(struct json *json, const struct profile *profile)
{
	json_object(json, "shared");
	json_array(json, "frames");
	vec_each (function, &profile->functions) {
		json_object(json, NULL);
		json_string(json, "name", (*function)->label);
		json_string(json, "file", (*function)->dso->name);
		json_end_object(json);
	}
	json_end_array(json);
	json_end_object(json);
}

static bool write_threads(struct speedscope *scope, const struct bucket_list *all)
{
	const struct trace_event *event = scope->job->event;

	if (scope->by_lane.len != 1 && !write_profile(scope, "all threads", event, all))
		return false;
	for (size_t lane = 0; lane < scope->by_lane.len; lane++) {
		struct path name = path_printf("%s %" PRIu64, lane_name(&scope->lanes, lane).text,
					       scope->lanes.threads.at[lane].tid);

		if (!write_profile(scope, name.text, event, &scope->by_lane.at[lane]))
			return false;
	}
	return true;
}

/* These are sums, with no order of time. */
static bool write_heap(struct speedscope *scope, const struct bucket_list *all)
{
	const struct export_job *job = scope->job;

	vec_each (event, &job->profile->trace.events)
		if (event_is_heap(event) && (!job->is_event_chosen || event == job->event) &&
		    !write_profile(scope, event->record.name, event, all))
			return false;
	return true;
}

bool export_speedscope(const struct export_job *job, struct error *err)
{
	struct profile *profile = job->profile;
	AUTO(speedscope_free)
	struct speedscope scope = { .job = job,
				    .json = { .out = job->out },
				    .lanes = { .trace = &profile->trace } };
	struct bucket_list all = { .at = profile->buckets.at, .len = profile->buckets.len };
	struct json *json = &scope.json;
	bool has_threads = !event_is_heap(job->event);

	if (has_threads &&
	    !profile_replay(profile,
			    &(struct replay_visitor){ .context = &scope, .sample = take_sample },
			    err))
		return false;
	json_object(json, NULL);
	json_string(json, "$schema", SCHEMA);
	json_string(json, "exporter", PACKAGE_STRING);
	json_string(json, "name", job->event->record.name);
	json_uint(json, "activeProfileIndex", 0);
	write_frames(json, profile);
	json_array(json, "profiles");
	if ((has_threads && !write_threads(&scope, &all)) || !write_heap(&scope, &all))
		return fail_memory(err);
	json_end_array(json);
	json_end_object(json);
	return true;
}
