#include "base/text.h"
#include "reader/profile/estimates.h"
#include "reader/profile/gaps.h"
#include "reader/profile/latency.h"
#include "reader/profile/naming.h"
#include "reader/trace/wall.h"
#include "reader/views/report/view.h"

/* Of each of the heap's events, in a report of all. */
#define TOP_ROWS 10

static bool is_by_command(const struct report_options *options)
{
	return options->keys.len == 1 && options->keys.at[0] == SORT_COMMAND;
}

static bool write_rows(const struct report_view *view, struct error *err)
{
	enum report_format format = view->options->format;
	AUTO_VEC struct rows rows = {};

	if (!rows_gather(&rows, &view->grouping, view->event))
		return fail_memory(err);
	rows_sort(&rows, view->options->by_total);
	if (is_by_command(view->options))
		return view_write_commands(view, &rows, err);
	return (format == REPORT_TEXT ? view_write_table(view, &rows) :
		format == REPORT_JSON ? view_write_json(view, &rows) :
					view_write_csv(view, &rows)) ||
	       fail_memory(err);
}

static bool is_of_chains(const struct report_options *options)
{
	return sort_keys_have(&options->keys, SORT_WAKER) && !streq(options->event, LATENCY_EVENT);
}

static bool has_frame_keys(const struct sort_keys *keys)
{
	return sort_keys_have(keys, SORT_SYMBOL) || sort_keys_have(keys, SORT_DSO) ||
	       sort_keys_have(keys, SORT_SRCLINE);
}

static bool write_tree(const struct report_view *view, struct error *err)
{
	if (is_of_chains(view->options))
		return view_write_chains(view, err);
	return view_write_tree(view) || fail_memory(err);
}

static bool write_text(const struct report_view *view, struct error *err)
{
	screen_header(view->screen, view->profile, view->event, view->whole);
	if (!view->whole.samples && (view->options->tree || !is_by_command(view->options)))
		return true;
	if (view->options->tree)
		return write_tree(view, err);
	/* The table alone would not say in which calls, nor in which state. */
	if (event_has_intervals(view->event) && view->event->state != STATE_READY &&
	    !event_is_latency(view->event) && sort_keys_have(&view->options->keys, SORT_SYMBOL) &&
	    !view_write_waits(view))
		return fail_memory(err);
	return write_rows(view, err);
}

static bool write_event(struct report_view *view, const struct trace_event *event,
			struct error *err)
{
	const struct report_options *options = view->options;

	view->event = event;
	view->whole = profile_cost(view->profile, event);
	if (options->format == REPORT_TEXT)
		return write_text(view, err);
	profile_tell_gaps(view->profile, event, view->profile->trace.listener);
	if (options->format == REPORT_CSV && event_lacks_stacks(event)) {
		view_write_csv_markers(view);
		return true;
	}
	if (options->format == REPORT_FOLDED && event_lacks_stacks(event))
		tell_warning(view->profile->trace.listener,
			     "%s has no stacks; record it with -e '%s/stack/'", event->record.name,
			     event->record.name);
	if (options->format == REPORT_FOLDED)
		return view_write_folded(view) || fail_memory(err);
	return write_rows(view, err);
}

struct new_gaps {
	struct pool told;
	struct map seen;
	struct listener to;
};

static void tell_new_gap(void *context, const char *text)
{
	struct new_gaps *gaps = context;
	uintptr_t kept = (uintptr_t)pool_string(&gaps->told, text);

	if (kept && map_get(&gaps->seen, kept, 0))
		return;
	/* For lack of memory it may be told twice. */
	(void)!map_put(&gaps->seen, kept, 0, 1);
	tell_warning(&gaps->to, "%s", text);
}

/* The three events share most of their gaps. */
static void write_heap_header(const struct report_view *view, const struct trace_event *alloc)
{
	struct new_gaps gaps = { .to = screen_as_listener(view->screen) };
	const struct profile *profile = view->profile;

	screen_title(view->screen, profile, alloc);
	vec_each (event, &profile->trace.events)
		if (event_is_heap(event))
			fprintf(view->screen->out, "# %s\n",
				say_heap_total(profile, event, profile_cost(profile, event)).text);
	vec_each (event, &profile->trace.events)
		if (event_is_heap(event))
			profile_tell_gaps(
				profile, event,
				&(struct listener){ .warning = tell_new_gap, .context = &gaps });
	pool_free(&gaps.told);
	map_free(&gaps.seen);
}

static bool write_heap(struct report_view view, const struct trace_event *alloc, struct error *err)
{
	static const char *const meanings[HEAP_EVENT_COUNT] = {
		[HEAP_EVENT_ALLOC] = "all that was allocated",
		[HEAP_EVENT_PEAK] = "what was live when the heap was largest",
		[HEAP_EVENT_LEAK] = "what was live at the end",
	};

	write_heap_header(&view, alloc);
	if (!(view.options->percent_limit > 0) && !selection_is_set(&view.options->selection))
		view.most_rows = TOP_ROWS;
	vec_each (event, &view.profile->trace.events) {
		if (!event_is_heap(event))
			continue;
		view.event = event;
		view.whole = profile_cost(view.profile, event);
		if (!view.whole.samples)
			continue;
		fputs("\n# ", view.screen->out);
		text_put(view.screen->out, event->record.name);
		fprintf(view.screen->out, ": %s", meanings[event->heap]);
		if (!(view.options->tree ? write_tree(&view, err) : write_rows(&view, err)))
			return false;
	}
	return true;
}

static bool has_cause_keys(const struct sort_keys *keys)
{
	return sort_keys_have(keys, SORT_WAKER) || sort_keys_have(keys, SORT_LOCK);
}

static enum naming naming_for(const struct report_options *options)
{
	if (sort_keys_have(&options->keys, SORT_SRCLINE))
		return NAMING_LINES;
	if (sort_keys_have(&options->keys, SORT_SYMBOL) || options->selection.symbols.len ||
	    options->format == REPORT_FOLDED || has_cause_keys(&options->keys))
		return NAMING_FUNCTIONS;
	return NAMING_QUICK;
}

/* CSV has one table, which is of markers only if there are no samples to show. */
static void tell_markers_left_out(const struct trace *trace, const struct trace_event *shown)
{
	if (event_lacks_stacks(shown))
		return;
	vec_each (event, &trace->events) {
		if (event_is_marker(event) && !trace->events.at[event->namesake].cost.samples) {
			tell_warning(trace->listener,
				     "markers are left out; --event %s gives the first",
				     event->record.name);
			return;
		}
	}
}

/* Time off the CPU gets a few lines, and not a table for each of its events. */
static bool write_waiting(const struct report_view *view)
{
	struct listener lines = screen_as_listener(view->screen);

	if (!view_write_waits(view))
		return false;
	trace_tell_waiting_gaps(&view->profile->trace, &lines);
	screen_printf(view->screen, COLOR_DIM,
		      "# For all of it: --event wall, off-cpu or cpu-wait\n");
	return true;
}

static bool write_other_events(struct report_view *view, const struct trace_event *first,
			       struct error *err)
{
	const struct trace *trace = &view->profile->trace;
	enum report_format format = view->options->format;

	vec_each (event, &trace->events) {
		if (event == first || !event->record.name || event_lacks_stacks(event) ||
		    ((event_has_intervals(event) || event_is_heap(event)) && format == REPORT_TEXT))
			continue;
		if (format != REPORT_TEXT) {
			tell_warning(trace->listener, "this is %s only; --event %s gives the next",
				     first->record.name, event->record.name);
			break;
		}
		fputc('\n', view->screen->out);
		if (!write_event(view, event, err))
			return false;
	}
	if (format == REPORT_CSV)
		tell_markers_left_out(trace, first);
	return true;
}

static struct sort_keys folded_keys(const struct sort_keys *asked)
{
	struct sort_keys keys = { .at = { SORT_COMM }, .len = 1 };

	for (enum sort_key key = SORT_HOST; key < SORT_COMM; key++)
		if (sort_keys_have(asked, key))
			keys.at[keys.len++] = key;
	return keys;
}

static bool wants_critical_path(const struct report_options *options)
{
	if (sort_keys_have(&options->keys, SORT_COMMAND))
		return true;
	if (options->event)
		return streq(options->event, LATENCY_EVENT);
	return !options->tree && sort_keys_have(&options->keys, SORT_SYMBOL);
}

static void view_free(struct report_view *view)
{
	grouping_free(&view->grouping);
	vec_free(&view->markers);
}

bool report_write(struct profile *profile, const struct report_options *asked,
		  const struct screen *screen, struct error *err)
{
	const struct trace *trace = &profile->trace;
	struct report_options options = *asked;
	AUTO(view_free)
	struct report_view view = { .profile = profile, .options = &options, .screen = screen };
	const struct trace_event *first, *alloc = trace_heap_event(trace, HEAP_EVENT_ALLOC);
	bool starts_with_heap;

	if (!options.event && has_cause_keys(&options.keys))
		options.event = OFF_CPU_EVENT;
	/* Only wall time has more than one state. */
	if (!options.event && sort_keys_have(&options.keys, SORT_STATE))
		options.event = WALL_EVENT;
	/* A tree's nodes must have something to show. */
	if (options.tree && !has_frame_keys(&options.keys) && !is_of_chains(&options))
		options.keys.at[options.keys.len++] = SORT_SYMBOL;
	first = profile_find_event(profile, options.event, err);
	if (!first || !profile_name(profile, naming_for(&options), err))
		return false;
	if (options.format == REPORT_FOLDED)
		options.keys = folded_keys(&options.keys);
	else if (trace->hosts.len > 1)
		sort_keys_part_hosts(&options.keys);
	/* Who records the heap wants that first, and a table of CPU time may be long. */
	starts_with_heap = alloc && !options.event && options.format == REPORT_TEXT;
	first = starts_with_heap ? alloc : first;
	if (!grouping_make(&view.grouping, profile, &options.keys, &options.selection) ||
	    !view_list_markers(&view))
		return fail_memory(err);
	if (!(starts_with_heap ? write_heap(view, alloc, err) : write_event(&view, first, err)) ||
	    (!options.event && !write_other_events(&view, first, err)))
		return false;
	if (options.format != REPORT_TEXT)
		return true;
	if (!options.event && event_has_intervals(&trace->wall) && !event_has_intervals(first) &&
	    !write_waiting(&view))
		return fail_memory(err);
	if (wants_critical_path(&options) && !view_write_critical_path(&view, err))
		return false;
	return view_write_markers(&view) || fail_memory(err);
}
