/* `tr export --format html`: gathers what the page shows, and writes it as web/data.js says. */
#include "base/units.h"
#include "reader/profile/gaps.h"
#include "reader/profile/replay.h"
#include "reader/trace/wall.h"
#include "reader/views/export/export.h"
#include "reader/views/export/html_stacks.h"
#include "reader/views/export/html_tracks.h"
#include "reader/views/notices.h"
#include "reader/views/web/page.h"

struct html_export {
	const struct export_job *job;
	const struct trace *trace;
	struct page_stacks stacks;
	struct cells cells;
	struct tracks tracks;
	struct buffer packed;
};

static void html_free(struct html_export *html)
{
	stacks_free(&html->stacks);
	cells_free(&html->cells);
	tracks_free(&html->tracks);
	buffer_free(&html->packed);
}

/* As --time counts it. */
static uint64_t since_start(const struct trace *trace, uint64_t time)
{
	time = MIN(time, trace->span.last);
	return time - MIN(trace->span.first, time);
}

static bool take_sample(void *context, uint64_t time, const struct bucket *bucket,
			struct error *err)
{
	struct html_export *html = context;
	size_t number = map_get(&html->stacks.by_bucket, bucket->node, bucket->context);
	struct range times = { .start = since_start(html->trace, time),
			       .end = since_start(html->trace, time) };

	if (!number)
		return true;
	if (event_has_intervals(&html->trace->events.at[html->stacks.all.at[number - 1].event]))
		times.start -= MIN(bucket->cost.weight, times.start);
	return cells_add(&html->cells, number - 1, times, bucket->cost) || fail_memory(err);
}

static bool take_mark(void *context, const struct mark *mark, const struct bucket *stack,
		      struct error *err)
{
	struct html_export *html = context;
	uint32_t thread;

	(void)stack;
	return (stacks_thread(&html->stacks, mark->thread, &thread) || fail_memory(err)) &&
	       tracks_add(&html->tracks, mark, since_start(html->trace, mark->time), thread, err);
}

static bool gather(struct html_export *html, struct error *err)
{
	const struct export_job *job = html->job;
	struct replay_visitor visitor = { .context = html,
					  .sample = take_sample,
					  .mark = take_mark };
	uint64_t duration = since_start(html->trace, UINT64_MAX);

	cells_init(&html->cells, duration);
	if (!stacks_gather(&html->stacks, job->profile, job->is_event_chosen ? job->event : NULL) ||
	    !tracks_init(&html->tracks, job->profile, duration))
		return fail_memory(err);
	return profile_replay(job->profile, &visitor, err);
}

static void write_heading(const struct html_export *html, struct json *json)
{
	const struct trace *trace = html->trace;

	json_strings(json, "command", &trace->command.argv);
	json_string(json, "host",
		    trace->hosts.len > 1 ? path_printf("%zu hosts", trace->hosts.len).text :
		    trace->host.name	 ?:
					   "");
	json_string(json, "cpu", trace->host.cpu_model ?: "");
	json_string(json, "date",
		    trace->clock.realtime_ns ?
			    path_printf("%.16s UTC",
					say_date(trace_realtime(trace, trace->span.first)).text)
				    .text :
			    "");
	json_uint(json, "duration", html->cells.duration);
	json_uint(json, "slice", html->cells.slice);
}

static bool write_event(const struct html_export *html, const struct trace_event *event,
			struct json *json)
{
	AUTO(notices_free) struct notices gaps = NOTICES_INIT(NULL);
	struct listener listener = notices_listener(&gaps);
	bool is_time = event->record.unit == UNIT_NS, done;

	json_object(json, NULL);
	json_string(json, "name", event->record.name);
	json_string(json, "what", is_time ? event_time_name(event) : event->record.name);
	json_bool(json, "isTime", is_time);
	json_bool(json, "hasIntervals", event_has_intervals(event));
	json_array(json, "parts");
	vec_each (part, &html->trace->events) {
		if (!part->record.name || !event_includes(event, part))
			continue;
		json_array(json, NULL);
		json_uint(json, NULL, part->record.id);
		json_uint(json, NULL, part->state);
		json_end_array(json);
	}
	json_end_array(json);
	profile_tell_gaps(html->job->profile, event, &listener);
	done = notices_write(&gaps, json);
	json_end_object(json);
	return done;
}

static bool write_events(const struct html_export *html, struct json *json)
{
	const struct trace_event *first = html->job->event;
	const struct trace *trace = html->trace;
	struct error ignored;
	bool done;

	json_array(json, "events");
	done = write_event(html, first, json);
	if (!html->job->is_event_chosen) {
		vec_each (event, &trace->events)
			if (event != first && event->record.name &&
			    event->namesake == event->record.id && !event_lacks_stacks(event))
				done &= write_event(html, event, json);
		if (trace_find_event(trace, WALL_EVENT, &ignored))
			done &= write_event(html, &trace->wall, json);
	}
	json_end_array(json);
	return done;
}

static void write_frame(struct json *json, const char *name, const struct function *function)
{
	json_array(json, NULL);
	json_string(json, NULL, name);
	json_uint(json, NULL, function ? frame_kind_of(function->dso) : FRAME_OTHER);
	json_string(json, NULL, function ? function->dso->name : "");
	json_string(json, NULL, function ? function->detail : "");
	json_end_array(json);
}

static void write_names(const struct html_export *html, struct json *json)
{
	const struct page_stacks *stacks = &html->stacks;

	json_uint(json, "functionCount", stacks->profile->functions.len);
	json_array(json, "frames");
	vec_each (function, &stacks->profile->functions)
		write_frame(json, (*function)->label, *function);
	write_frame(json, RARE_NAME, NULL);
	vec_each (comm, &stacks->comms)
		write_frame(json, *comm, NULL);
	json_end_array(json);
	json_array(json, "threads");
	vec_each (thread, &stacks->threads) {
		json_array(json, NULL);
		json_string(json, NULL, thread->record.comm);
		json_uint(json, NULL, thread->record.pid);
		json_uint(json, NULL, thread->record.tid);
		json_string(json, NULL, html->trace->hosts.len > 1 ? thread->host : "");
		json_end_array(json);
	}
	json_end_array(json);
}

static bool write_stacks(struct html_export *html, struct json *json)
{
	const struct call_tree *calls = &html->stacks.calls;
	struct buffer *packed = &html->packed;
	uint32_t node = 0;

	for (size_t i = CALL_ROOT; i < calls->nodes.len; i++) {
		packed_uint(packed, i - calls->nodes.at[i].parent);
		packed_uint(packed, calls->nodes.at[i].key);
	}
	if (!json_packed(json, "calls", packed))
		return false;
	vec_each (stack, &html->stacks.all) {
		packed_sint(packed, (int64_t)stack->node - node);
		node = stack->node;
		packed_sint(packed, (int64_t)stack->self - calls->nodes.at[node].key);
		packed_uint(packed, stack->thread);
		packed_uint(packed, stack->event);
	}
	return json_packed(json, "stacks", packed);
}

static bool write_cells(struct html_export *html, struct json *json)
{
	struct buffer *packed = &html->packed;
	struct cell before = {};

	vec_each (cell, &html->cells.all) {
		packed_sint(packed, (int64_t)cell->stack - before.stack);
		packed_sint(packed, (int64_t)cell->last - before.last);
		packed_uint(packed, cell->last - cell->first);
		packed_uint(packed, cell->samples);
		packed_sint(packed, (int64_t)(cell->weight - before.weight));
		before = *cell;
	}
	return json_packed(json, "cells", packed);
}

static void tell_thinned(const struct html_export *html, const struct listener *to)
{
	if (html->stacks.rare_share)
		tell_note(to,
			  "to keep the page small, call paths with less than %.2g%% of the trace "
			  "are shortened to " RARE_NAME "; self costs are exact, but the totals "
			  "of the functions on those paths are too low",
			  100 * html->stacks.rare_share);
	if (html->cells.are_widened)
		tell_note(to, "to keep the page small, it knows the times of samples only to %s",
			  say_duration((double)html->cells.slice).text);
}

static bool write_data(struct html_export *html, struct json *json)
{
	AUTO(notices_free) struct notices notices = NOTICES_INIT(html->trace->listener);
	struct listener listener = notices_listener(&notices);

	write_heading(html, json);
	write_names(html, json);
	tell_thinned(html, &listener);
	/* Whoever made the page knows these already. */
	notices.next = NULL;
	profile_tell_doubts(html->job->profile, &listener);
	notices.next = html->trace->listener;
	return write_events(html, json) && write_stacks(html, json) && write_cells(html, json) &&
	       tracks_write(&html->tracks, json, &listener) && notices_write(&notices, json);
}

bool export_html(const struct export_job *job, struct error *err)
{
	AUTO(html_free) struct html_export html = { .job = job, .trace = &job->profile->trace };
	struct web_page page;
	bool done;

	if (!gather(&html, err))
		return false;
	if (!web_page_begin(&page, job->out, "profile"))
		return fail_memory(err);
	done = write_data(&html, &page.json);
	return (web_page_end(&page) && done) || fail_memory(err);
}
