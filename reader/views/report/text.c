/* The report for people: its table and its trees. */
#include "base/text.h"
#include "base/units.h"
#include "reader/profile/call_tree.h"
#include "reader/profile/command_text.h"
#include "reader/views/report/view.h"

/* A longer value pushes the rest of its own line aside, and not every other line too. */
#define WIDEST_COLUMN 40
#define WIDEST_COMMAND 72

static void write_percent(const struct report_view *view, struct cost cost)
{
	double percent = view_percent(view, cost);

	screen_printf(view->screen, heat_color(percent), "%6.2f%%  ", percent);
}

static void write_cost(const struct report_view *view, struct cost cost)
{
	fprintf(view->screen->out, "%s  ", say_event_cost(view->event, cost).text);
}

/* A key's value, and for a function what tells it from its namesakes. */
static const char *cell_text(const struct report_view *view, struct buffer *cell, enum sort_key key,
			     const struct inline_frame *frame, const struct context *context)
{
	cell->len = 0;
	if (key == SORT_SYMBOL)
		function_title(cell, frame->function);
	else if (key == SORT_COMMAND)
		buffer_printf(cell, "%s",
			      command_shorten(context_command(context), WIDEST_COMMAND).text);
	else
		sort_key_text(cell, view->profile, key, frame, context);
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
	const struct sort_keys *keys = &view->options->keys;

	fputc('\n', view->screen->out);
	screen_color(view->screen, COLOR_BOLD);
	fprintf(view->screen->out, "   Self    Total  %s  ", event_cost_title(view->event).text);
	for (size_t i = 0; i < keys->len; i++)
		write_cell(view, i, sort_keys_title(keys, keys->at[i]), widths[i]);
	screen_color(view->screen, COLOR_PLAIN);
	fputc('\n', view->screen->out);
}

/* The rows that are listed, and the number of those that are only counted. */
static bool choose_rows(const struct report_view *view, const struct rows *rows, struct rows *shown,
			size_t *hidden)
{
	vec_each (row, rows) {
		if (!is_listed(view, row))
			continue;
		if (!view_shows(view, row) || (view->most_rows && shown->len == view->most_rows))
			++*hidden;
		else if (!vec_push(shown, *row))
			return false;
	}
	return true;
}

bool view_write_table(const struct report_view *view, const struct rows *rows)
{
	const struct sort_keys *keys = &view->options->keys;
	AUTO(buffer_free) struct buffer cell = {};
	size_t widths[SORT_KEY_COUNT], hidden = 0;
	AUTO_VEC struct rows shown = {};

	if (!choose_rows(view, rows, &shown, &hidden))
		return false;
	for (size_t i = 0; i < keys->len; i++) {
		widths[i] = strlen("Function");
		vec_each (row, &shown)
			if (i + 1 < keys->len)
				widths[i] = MAX(widths[i],
						text_width(cell_text(view, &cell, keys->at[i],
								     row->frame, row->context)));
		widths[i] = MIN(widths[i], WIDEST_COLUMN);
	}
	write_titles(view, widths);
	vec_each (row, &shown) {
		write_percent(view, row->cost.self);
		write_percent(view, row->cost.total);
		write_cost(view, event_is_heap(view->event) && view->options->by_total ?
					 row->cost.total :
					 row->cost.self);
		for (size_t i = 0; i < keys->len; i++)
			write_cell(view, i,
				   cell_text(view, &cell, keys->at[i], row->frame, row->context),
				   widths[i]);
		fputc('\n', view->screen->out);
	}
	if (hidden && view->most_rows)
		screen_printf(view->screen, COLOR_DIM, "# and %s more: --event %s\n",
			      say_count(hidden).text,
			      event_is_snapshot(view->event) ? view->event->record.name :
							       ALLOC_EVENT);
	else if (hidden)
		screen_printf(view->screen, COLOR_DIM, "# and %s more under %g%%\n",
			      say_count(hidden).text, view->options->percent_limit);
	if (!rows->len)
		fputs("# No frame is in the functions or objects that were asked for.\n",
		      view->screen->out);
	return !cell.failed;
}

/* What a node is: its function or line first, whatever the order of the keys. */
static bool write_node_name(const struct report_view *view, const struct call_cost *node,
			    struct buffer *cell)
{
	bool any = false;

	for (enum sort_key key = 0; key < SORT_KEY_COUNT; key++) {
		if (!sort_keys_have(&view->options->keys, key) ||
		    (key <= SORT_SRCLINE) != !!node->frame ||
		    !*cell_text(view, cell, key, node->frame, node->context))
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

static bool is_drawn(const struct report_view *view, const struct call_tree *tree, uint32_t node)
{
	return node &&
	       view_percent(view, tree->costs.at[node].total) >= view->options->percent_limit;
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
static bool write_node(const struct report_view *view, const struct call_tree *tree, uint32_t index,
		       struct buffer *stems, uint32_t *lengths, struct buffer *cell)
{
	const struct call_node *node = &tree->nodes.at[index];
	const struct call_cost *call = &tree->costs.at[index];
	bool has_next = is_drawn(view, tree, node->next_sibling);
	bool is_fork = has_next || tree->nodes.at[node->parent].first_child != index;

	write_percent(view, call->total);
	if (view->options->tree == TREE_CALLER && call->self.samples)
		write_percent(view, call->self);
	else if (view->options->tree == TREE_CALLER)
		fputs("         ", view->screen->out);
	if (event_is_heap(view->event))
		write_cost(view, call->total);
	stems->len = lengths[node->parent];
	fprintf(view->screen->out, "%.*s%s", (int)stems->len, buffer_text(stems),
		!is_fork ? "" :
		has_next ? "|- " :
			   "`- ");
	buffer_printf(stems, "%s", !is_fork ? "" : has_next ? "|  " : "   ");
	lengths[index] = stems->len;
	return write_node_name(view, call, cell) && !stems->failed;
}

bool view_write_tree(const struct report_view *view)
{
	struct call_tree_shape shape = { .is_inverted = view->options->tree == TREE_CALLEE,
					 .starts_at_selected = true,
					 .percent_limit = view->options->percent_limit };
	AUTO(buffer_free) struct buffer stems = {}, cell = {};
	AUTO(call_tree_free) struct call_tree tree = {};
	AUTO(arena_free) struct arena arena = {};
	bool is_heap = event_is_heap(view->event);
	uint32_t *lengths;
	uint32_t node;

	if (!call_tree_build(&tree, &view->grouping, view->event, &shape) ||
	    !(lengths = arena_alloc(&arena, tree.nodes.len * sizeof(*lengths))))
		return false;
	fputc('\n', view->screen->out);
	screen_printf(view->screen, COLOR_BOLD, "  %s  %s%sFunction, then its %s",
		      shape.is_inverted ? "Share" : "Total     Self",
		      is_heap ? event_cost_title(view->event).text : "", is_heap ? "  " : "",
		      shape.is_inverted ? "callers" : "callees");
	fputc('\n', view->screen->out);
	for (node = call_tree_next(&tree, CALL_ROOT, true); node;
	     node = call_tree_next(&tree, node, is_drawn(view, &tree, node)))
		if (is_drawn(view, &tree, node) &&
		    (tree.costs.at[node].frame || has_context_keys(&view->options->keys)) &&
		    !write_node(view, &tree, node, &stems, lengths, &cell))
			return false;
	if (view->options->percent_limit > 0)
		screen_printf(view->screen, COLOR_DIM,
			      "# Branches under %g%% are left out (--percent-limit).\n",
			      view->options->percent_limit);
	return true;
}
