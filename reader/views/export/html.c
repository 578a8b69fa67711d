/* `tr export --format html`: gathers what the page shows, and writes it as web/data.js says. */
#include "base/units.h"
#include "reader/profile/estimates.h"
#include "reader/profile/gaps.h"
#include "reader/profile/replay.h"
#include "reader/trace/wall.h"
#include "reader/views/export/export.h"
#include "reader/views/export/heap_curves.h"
#include "reader/views/export/html_processes.h"
#include "reader/views/export/html_stacks.h"
#include "reader/views/export/html_tracks.h"
#include "reader/views/notices.h"
#include "reader/views/web/page.h"

/* Cells count whole numbers, and a block of the heap stands for a fractional number of calls. */
#define CALL_PARTS 1024

struct html_export {
	const struct export_job *job;
	const struct trace *trace;
	struct page_stacks stacks;
	struct cells cells;
	struct tracks tracks;
	struct page_waits waits;
	struct heap_curves heap;
	struct buffer packed;
};

static void html_free(struct html_export *html)
{
	stacks_free(&html->stacks);
	cells_free(&html->cells);
	tracks_free(&html->tracks);
	vec_free(&html->waits.all);
	curves_free(&html->heap);
	buffer_free(&html->packed);
}

/* As --time counts it. */
static uint64_t since_start(const struct trace *trace, uint64_t time)
{
	time = MIN(time, trace->span.last);
	return time - MIN(trace->span.first, time);
}

static struct cost with_calls_as_samples(struct cost cost)
{
	cost.calls *= CALL_PARTS;
	cost.samples = cost_calls(cost);
	return cost;
}

static bool take_sample(void *context, uint64_t time, const struct bucket *bucket,
			struct error *err)
{
	struct html_export *html = context;
	size_t number = map_get(&html->stacks.by_bucket, bucket->node, bucket->context);
	struct range times = { .start = since_start(html->trace, time),
			       .end = since_start(html->trace, time) };
	struct cost cost = bucket->cost;
	const struct trace_event *event;

	if (!number)
		return true;
	event = &html->trace->events.at[html->stacks.all.at[number - 1].event];
	if (event_has_intervals(event))
		times.start -= MIN(cost.weight, times.start);
	if (event_is_heap(event))
		cost = with_calls_as_samples(cost);
	return (cells_add(&html->cells, number - 1, times, cost) &&
		page_waits_add(&html->waits, html->job->profile, bucket, times.end,
			       html->stacks.all.at[number - 1].thread)) ||
	       fail_memory(err);
}

static bool add_change(struct html_export *html, uint32_t stack, uint64_t time, struct cost change)
{
	uint64_t when = since_start(html->trace, MAX(time, html->heap.times.start));

	return cells_add(&html->cells, stack, (struct range){ .start = when, .end = when }, change);
}

static bool take_block(void *context, const struct heap_block *block, struct error *err)
{
	struct html_export *html = context;
	struct cost comes = with_calls_as_samples(block->bucket.cost);
	struct cost goes = { .samples = -comes.samples, .weight = -comes.weight };
	bool stays = block->fate == HEAP_KEPT && block->end >= html->heap.times.end;
	uint64_t slice = html->cells.slice;
	uint32_t stack;

	/* Most blocks are freed in the slice in which they were made. */
	if (!stays && since_start(html->trace, block->birth) / slice ==
			      since_start(html->trace, block->end) / slice)
		return true;
	return (stacks_of_block(&html->stacks, &block->bucket, &stack) &&
		add_change(html, stack, block->birth, comes) &&
		(stays || add_change(html, stack, block->end, goes))) ||
	       fail_memory(err);
}

static bool take_change(void *context, uint64_t time, const struct bucket *block,
			enum heap_change fate)
{
	return curves_take_change(&((struct html_export *)context)->heap, time, block, fate);
}

static bool take_record(void *context, const struct record *record, struct error *err)
{
	struct html_export *html = context;

	return curves_take_record(&html->heap, record) || fail_memory(err);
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
	if (job->has_heap) {
		visitor.block = take_block;
		visitor.change = take_change;
		visitor.record = take_record;
		if (!curves_init(&html->heap, job->profile))
			return fail_memory(err);
	}
	return profile_replay(job->profile, &visitor, err) &&
	       (curves_sum(&html->heap) || fail_memory(err));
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

static void write_part(struct json *json, uint64_t id, enum thread_state state)
{
	json_array(json, NULL);
	json_uint(json, NULL, id);
	json_uint(json, NULL, state);
	json_end_array(json);
}

/* With `is_live`, it writes the page's own event for the heap, which has the gaps of this one. */
static bool write_event(const struct html_export *html, const struct trace_event *event,
			bool is_live, struct json *json)
{
	const char *name = is_live ? "live" : event->record.name;
	AUTO(notices_free) struct notices gaps = NOTICES_INIT(NULL);
	struct listener listener = notices_listener(&gaps);
	bool is_time = event->record.unit == UNIT_NS, done;

	json_object(json, NULL);
	json_string(json, "name", name);
	json_string(json, "what", is_time ? event_time_name(event) : name);
	json_string(json, "heap", event_is_heap(event) ? name : "");
	json_bool(json, "isTime", is_time);
	json_bool(json, "hasIntervals", event_has_intervals(event));
	json_array(json, "parts");
	vec_each (part, &html->trace->events)
		if (part->record.name && event_includes(event, part))
			write_part(json, is_live ? LIVE_ID : part->record.id, part->state);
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
	done = write_event(html, first, false, json);
	if (!html->job->is_event_chosen) {
		vec_each (event, &trace->events)
			if (event != first && event->record.name &&
			    event->namesake == event->record.id && !event_lacks_stacks(event))
				done &= write_event(html, event, false, json);
		if (trace_find_event(trace, WALL_EVENT, &ignored))
			done &= write_event(html, &trace->wall, false, json);
	}
	if (html->job->has_heap)
		done &= write_event(
			html,
			event_is_heap(first) ? first : trace_heap_event(trace, HEAP_EVENT_ALLOC),
			true, json);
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
		if (!cell->samples && !cell->weight)
			continue;
		packed_sint(packed, (int64_t)cell->stack - before.stack);
		packed_sint(packed, (int64_t)cell->last - before.last);
		packed_uint(packed, cell->last - cell->first);
		packed_sint(packed, (int64_t)(cell->samples - before.samples));
		packed_sint(packed, (int64_t)(cell->weight - before.weight));
		before = *cell;
	}
	return json_packed(json, "cells", packed);
}

static bool write_curve(struct html_export *html, const char *key, const struct curve *curve,
			struct json *json)
{
	struct curve_point before = { .time = html->trace->span.first };

	vec_each (point, &curve->points) {
		packed_sint(&html->packed, (int64_t)(point->time - before.time));
		packed_sint(&html->packed, (int64_t)(point->bytes - before.bytes));
		before = *point;
	}
	return json_packed(json, key, &html->packed);
}

static bool write_heap(struct html_export *html, struct json *json)
{
	const struct heap_curves *heap = &html->heap;
	struct curve_point top = curves_peak(heap);
	bool done;

	json_object(json, "heap");
	json_uint(json, "from", since_start(html->trace, heap->times.start));
	json_uint(json, "to", since_start(html->trace, heap->times.end));
	json_uint(json, "peak", top.bytes);
	json_uint(json, "peakTime", since_start(html->trace, top.time));
	json_uint(json, "runs", heap->profile->heap_summary.runs);
	json_bool(json, "isSampled", heap->profile->heap_summary.stride);
	json_uint(json, "callParts", CALL_PARTS);
	done = write_curve(html, "live", &heap->sum.live, json) &&
	       write_curve(html, "resident", &heap->sum.resident, json);
	json_end_object(json);
	return done;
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

static void tell_heap_totals(const struct profile *profile, const struct listener *to)
{
	vec_each (event, &profile->trace.events)
		if (event_is_heap(event))
			tell_note(
				to, "%s",
				say_heap_total(profile, event, profile_cost(profile, event)).text);
}

static bool write_data(struct html_export *html, struct json *json)
{
	AUTO(notices_free) struct notices notices = NOTICES_INIT(html->trace->listener);
	struct listener listener = notices_listener(&notices);

	write_heading(html, json);
	write_names(html, json);
	page_waits_write(&html->waits, html->job->profile, json);
	tell_thinned(html, &listener);
	/* Whoever made the page knows these already. */
	notices.next = NULL;
	profile_tell_doubts(html->job->profile, &listener);
	if (html->job->has_heap)
		tell_heap_totals(html->job->profile, &listener);
	notices.next = html->trace->listener;
	return write_events(html, json) && write_stacks(html, json) && write_cells(html, json) &&
	       (!html->job->has_heap || write_heap(html, json)) &&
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
	done = page_write_processes(job->profile, &page.json, err) &&
	       (write_data(&html, &page.json) || fail_memory(err));
	return (web_page_end(&page) || fail_memory(err)) && done;
}
