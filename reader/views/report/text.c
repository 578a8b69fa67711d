/* The report for people: its header, its table and its trees. */
#include "base/text.h"
#include "base/units.h"
#include "reader/profile/call_tree.h"
#include "reader/profile/gaps.h"
#include "reader/profile/wall.h"
#include "reader/trace/runs.h"
#include "reader/views/report/view.h"

/* A longer value pushes the rest of its own line aside, and not every other line too. */
#define WIDEST_COLUMN 40

static bool has_other_commands(const struct trace *trace)
{
	const struct strings *own = &trace->command.argv;

	vec_each (origin, &trace->origins) {
		if (origin->command.argv.len != own->len)
			return true;
		for (size_t i = 0; i < own->len; i++)
			if (!streq(origin->command.argv.at[i], own->at[i]))
				return true;
	}
	return false;
}

static void write_hosts_line(const struct report_view *view)
{
	const struct trace *trace = &view->profile->trace;
	AUTO(buffer_free) struct buffer names = {};

	if (trace->origins.len < 2)
		return;
	trace_list_hosts(trace, &names);
	fprintf(view->screen->out, "# %zu traces from ", trace->origins.len);
	text_put(view->screen->out, buffer_text(&names));
	fputc('\n', view->screen->out);
}

/* By time where the number of samples says nothing of the cost. */
static void write_filter_line(const struct report_view *view)
{
	struct cost all = view->event->cost;

	if (event_has_stretches(view->event))
		fprintf(view->screen->out,
			"# %s of it (%.1f%%) passes the filter, and percentages are of that\n",
			say_duration((double)view->whole.weight).text,
			percent_of(view->whole.weight, all.weight));
	else
		fprintf(view->screen->out,
			"# %s of them (%.1f%%) pass the filter, and percentages are of those\n",
			say_count(view->whole.samples).text,
			percent_of(view->whole.samples, all.samples));
}

static void write_samples_line(const struct report_view *view)
{
	const struct event_record *event = &view->event->record;
	const struct trace *trace = &view->profile->trace;
	FILE *out = view->screen->out;

	fprintf(out, "# %s", say_duration((double)trace_duration(trace)).text);
	if (trace->runs.len > 1)
		fprintf(out, " in %zu runs", trace->runs.len);
	if (event_is_marker(view->event) && !view->event->cost.samples) {
		fputc('\n', out);
		return;
	}
	if (event_is_marker(view->event)) {
		fprintf(out, ", the stacks of %s hit%s of ",
			say_count(view->event->cost.samples).text,
			plural(view->event->cost.samples));
		text_put(out, event->name);
		fputc('\n', out);
		return;
	}
	if (event_has_stretches(view->event)) {
		fprintf(out, ", with %s of %s\n",
			say_duration((double)view->event->cost.weight).text,
			event_time_name(view->event));
		return;
	}
	fprintf(out, ", %s sample%s of ", say_count(view->event->cost.samples).text,
		plural(view->event->cost.samples));
	text_put(out, event->name);
	if (event->flags & EVENT_MIXED)
		fputs(" at several rates", out);
	else if (event->frequency)
		fprintf(out, " at %s Hz", say_count(event->frequency).text);
	if (event->unit == UNIT_NS)
		fprintf(out, " (%s of CPU time)\n",
			say_duration((double)view->event->cost.weight).text);
	else
		fprintf(out, " (%s events)\n", say_count(view->event->cost.weight).text);
}

bool view_write_header(const struct report_view *view)
{
	struct listener lines = screen_as_listener(view->screen);
	FILE *out = view->screen->out;

	screen_color(view->screen, COLOR_BOLD);
	fputs("# ", out);
	screen_command(view->screen, &view->profile->trace);
	if (has_other_commands(&view->profile->trace))
		fputs(" (and other commands)", out);
	screen_color(view->screen, COLOR_PLAIN);
	fputc('\n', out);
	write_hosts_line(view);
	write_samples_line(view);
	if (filter_is_set(&view->profile->options->filter) && view->event->cost.samples)
		write_filter_line(view);
	else if (!view->whole.samples && !event_is_marker(view->event) &&
		 !event_has_stretches(view->event))
		fputs("# Nothing was sampled. Try a longer run, or a higher frequency (-F).\n",
		      out);
	profile_tell_gaps(view->profile, view->event, &lines);
	return true;
}

static void write_percent(const struct report_view *view, struct cost cost)
{
	double percent = view_percent(view, cost);

	screen_printf(view->screen, heat_color(percent), "%6.2f%%  ", percent);
}

/* A key's value, and for a function what tells it from its namesakes. */
static const char *cell_text(struct buffer *cell, enum sort_key key,
			     const struct inline_frame *frame, const struct context *context)
{
	cell->len = 0;
	if (key == SORT_SYMBOL)
		function_title(cell, frame->function);
	else
		sort_key_text(cell, key, frame, context);
	return buffer_text(cell);
}

static bool is_listed(const struct report_view *view, const struct row *row)
{
	/* A function that was asked for by name is of interest even if it only calls. */
	return row->cost.self.samples || view->options->by_total ||
	       view->options->selection.symbols.len;
}

static void write_cell(const struct report_view *view, size_t column, const char *text,
		       size_t width)
{
	FILE *out = view->screen->out;
	bool is_last = column + 1 == view->options->keys.len;

	text_put_padded(out, text, is_last ? 0 : width);
	fputs(is_last ? "" : "  ", out);
}

static void write_titles(const struct report_view *view, const size_t *widths)
{
	static const char *const titles[SORT_KEY_COUNT] = {
		[SORT_SYMBOL] = "Function", [SORT_DSO] = "Object", [SORT_SRCLINE] = "Line",
		[SORT_COMM] = "Command",    [SORT_PID] = "Pid",	   [SORT_TID] = "Tid",
		[SORT_CPU] = "CPU",	    [SORT_HOST] = "Host",  [SORT_STATE] = "State",
	};
	const struct sort_keys *keys = &view->options->keys;

	fputc('\n', view->screen->out);
	screen_color(view->screen, COLOR_BOLD);
	fprintf(view->screen->out, "   Self    Total  %9s  ",
		event_has_stretches(view->event) ? "Time" : "Samples");
	for (size_t i = 0; i < keys->len; i++)
		write_cell(view, i, titles[keys->at[i]], widths[i]);
	screen_color(view->screen, COLOR_PLAIN);
	fputc('\n', view->screen->out);
}

bool view_write_table(const struct report_view *view, const struct rows *rows)
{
	const struct sort_keys *keys = &view->options->keys;
	AUTO(buffer_free) struct buffer cell = {};
	size_t widths[SORT_KEY_COUNT], hidden = 0;

	for (size_t i = 0; i < keys->len; i++) {
		widths[i] = strlen("Function");
		vec_each (row, rows)
			if (i + 1 < keys->len && is_listed(view, row) && view_shows(view, row))
				widths[i] = MAX(widths[i],
						text_width(cell_text(&cell, keys->at[i], row->frame,
								     row->context)));
		widths[i] = MIN(widths[i], WIDEST_COLUMN);
	}
	write_titles(view, widths);
	vec_each (row, rows) {
		hidden += is_listed(view, row) && !view_shows(view, row);
		if (!is_listed(view, row) || !view_shows(view, row))
			continue;
		write_percent(view, row->cost.self);
		write_percent(view, row->cost.total);
		fprintf(view->screen->out, "%9s  ",
			event_has_stretches(view->event) ?
				say_duration((double)row->cost.self.weight).text :
				say_count(row->cost.self.samples).text);
		for (size_t i = 0; i < keys->len; i++)
			write_cell(view, i, cell_text(&cell, keys->at[i], row->frame, row->context),
				   widths[i]);
		fputc('\n', view->screen->out);
	}
	if (hidden)
		screen_printf(view->screen, COLOR_DIM, "# and %s more under %g%%\n",
			      say_count(hidden).text, view->options->percent_limit);
	if (!rows->len)
		fputs("# No frame is in the functions or objects that were asked for.\n",
		      view->screen->out);
	return !cell.failed;
}

/* What a node is: its function or line first, whatever the order of the keys. */
static bool write_node_name(const struct report_view *view, const struct tree_node *node,
			    struct buffer *cell)
{
	bool any = false;

	for (enum sort_key key = 0; key < SORT_KEY_COUNT; key++) {
		if (!sort_keys_have(&view->options->keys, key) ||
		    (key <= SORT_SRCLINE) != !!node->frame ||
		    !*cell_text(cell, key, node->frame, node->context))
			continue;
		if (any) {
			fputs("  ", view->screen->out);
			screen_color(view->screen, COLOR_DIM);
		}
		text_put(view->screen->out, buffer_text(cell));
		if (any)
			screen_color(view->screen, COLOR_PLAIN);
		any = true;
	}
	fputc('\n', view->screen->out);
	return !cell->failed;
}

static bool is_drawn(const struct report_view *view, const struct tree *tree, uint32_t node)
{
	return node && view_percent(view, tree->at[node].total) >= view->options->percent_limit;
}

static bool has_context_keys(const struct sort_keys *keys)
{
	for (size_t i = 0; i < keys->len; i++)
		if (keys->at[i] > SORT_SRCLINE)
			return true;
	return false;
}

/*
 * A node that has no siblings stands straight under its parent, so that only a fork indents.
 * `stems` is what precedes a node's line, and `lengths` how much of it holds under each node.
 */
static bool write_node(const struct report_view *view, const struct tree *tree, uint32_t index,
		       struct buffer *stems, uint32_t *lengths, struct buffer *cell)
{
	const struct tree_node *node = &tree->at[index], *parent = &tree->at[node->parent];
	bool has_next = is_drawn(view, tree, node->next_sibling);
	bool is_fork = has_next || parent->first_child != index;

	write_percent(view, node->total);
	if (view->options->tree == TREE_CALLER && node->self.samples)
		write_percent(view, node->self);
	else if (view->options->tree == TREE_CALLER)
		fputs("         ", view->screen->out);
	stems->len = lengths[node->parent];
	fprintf(view->screen->out, "%.*s%s", (int)stems->len, buffer_text(stems),
		!is_fork ? "" :
		has_next ? "|- " :
			   "`- ");
	buffer_printf(stems, "%s", !is_fork ? "" : has_next ? "|  " : "   ");
	lengths[index] = stems->len;
	return write_node_name(view, node, cell) && !stems->failed;
}

bool view_write_tree(const struct report_view *view)
{
	struct tree_shape shape = { .is_inverted = view->options->tree == TREE_CALLEE,
				    .selected = view->selected,
				    .starts_at_selected = true };
	AUTO(buffer_free) struct buffer stems = {}, cell = {};
	AUTO(tree_free) struct tree tree = {};
	AUTO(arena_free) struct arena arena = {};
	uint32_t *lengths;
	uint32_t node;

	if (!tree_grow(&tree, view->grouping, view->event, &shape) ||
	    !(lengths = arena_alloc(&arena, tree.len * sizeof(*lengths))))
		return false;
	fputc('\n', view->screen->out);
	screen_printf(view->screen, COLOR_BOLD, "%s",
		      shape.is_inverted ? "  Share  Function, then its callers" :
					  "  Total     Self  Function, then its callees");
	fputc('\n', view->screen->out);
	for (node = tree_next(&tree, TREE_ROOT, true); node;
	     node = tree_next(&tree, node, is_drawn(view, &tree, node)))
		if (is_drawn(view, &tree, node) &&
		    (tree.at[node].frame || has_context_keys(&view->options->keys)) &&
		    !write_node(view, &tree, node, &stems, lengths, &cell))
			return false;
	if (view->options->percent_limit > 0)
		screen_printf(view->screen, COLOR_DIM,
			      "# Branches under %g%% are left out (--percent-limit).\n",
			      view->options->percent_limit);
	return true;
}
