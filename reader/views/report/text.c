/* The report for people: its table, its trees, and a few lines on where threads were blocked. */
#include "base/text.h"
#include "base/units.h"
#include "reader/profile/binaries.h"
#include "reader/profile/call_tree.h"
#include "reader/trace/wall.h"
#include "reader/views/report/view.h"

/* A longer value pushes the rest of its own line aside, and not every other line too. */
#define WIDEST_COLUMN 40
/* Of the places where threads were blocked. */
#define MOST_PLACES 5
#define LEAST_PERCENT 1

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
	const struct sort_keys *keys = &view->options->keys;

	fputc('\n', view->screen->out);
	screen_color(view->screen, COLOR_BOLD);
	fprintf(view->screen->out, "   Self    Total  %s  ", event_cost_title(view->event).text);
	for (size_t i = 0; i < keys->len; i++)
		write_cell(view, i, sort_key_title(keys->at[i]), widths[i]);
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
						text_width(cell_text(&cell, keys->at[i], row->frame,
								     row->context)));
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
			write_cell(view, i, cell_text(&cell, keys->at[i], row->frame, row->context),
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

struct wait_place {
	const struct function *function, *callee; /* the callee may be NULL */
	const struct function *user;		  /* of a function in Python's libraries, or NULL */
	bool is_user_caller;
	struct cost cost;
};

struct wait_summary {
	VEC(struct wait_place) places;
	struct map by_functions;
	struct frame_list stack;
	struct cost by_state[STATE_COUNT];
	uint64_t gil_ns;
};

static void waits_free(struct wait_summary *waits)
{
	vec_free(&waits->places);
	map_free(&waits->by_functions);
	vec_free(&waits->stack);
}

static bool is_gil_wait(const struct function *function)
{
	return dso_is_script(function->dso) && streq(function->name, GIL_WAIT);
}

static bool is_library_script(const struct function *function)
{
	return function->dso->binary && binary_is_python_library(function->dso->binary);
}

/* All locks and queues wait in Condition.wait, so it is the program's function that tells them
 * apart. */
static void find_user(struct wait_place *place, const struct frame_list *stack, size_t depth)
{
	for (size_t i = depth + 1;
	     is_library_script(place->function) && !place->user && i < stack->len; i++) {
		const struct function *function = stack->at[i]->function;

		if (dso_is_script(function->dso) && !is_library_script(function)) {
			place->user = function;
			place->is_user_caller = i == depth + 1;
		}
	}
}

static bool add_blocked(struct wait_summary *waits, const struct profile *profile,
			const struct bucket *bucket)
{
	struct wait_place place = {};
	size_t depth, number;

	if (!profile_expand(profile, bucket, &waits->stack))
		return false;
	depth = bucket_self_depth(profile, bucket, &waits->stack);
	if (is_gil_wait(waits->stack.at[depth]->function)) {
		waits->gil_ns += bucket->cost.weight;
		depth += depth + 1 < waits->stack.len;
	}
	place.function = waits->stack.at[depth]->function;
	place.callee = depth ? waits->stack.at[depth - 1]->function : NULL;
	find_user(&place, &waits->stack, depth);
	number = map_intern(&waits->by_functions,
			    place.function->index |
				    (place.user ? place.user->index + UINT64_C(1) : 0) << 32,
			    (uintptr_t)place.callee, &waits->places, place);
	if (number)
		cost_add(&waits->places.at[number - 1].cost, bucket->cost);
	return number;
}

static int compare_places(const void *left, const void *right)
{
	const struct wait_place *a = left, *b = right;

	return COMPARE(b->cost.weight, a->cost.weight) ?:
							 strcmp(a->function->name, b->function->name);
}

static void write_states(const struct report_view *view, const struct wait_summary *waits,
			 uint64_t whole)
{
	static const char *const names[STATE_COUNT] = { NULL, "running", "blocked",
							"waiting for a CPU" };
	const char *before = "\n# Over all threads: ";

	for (enum thread_state state = STATE_RUNNING; state < STATE_COUNT; state++) {
		uint64_t ns = waits->by_state[state].weight;

		if (!trace_state_event(&view->profile->trace, state))
			continue;
		fprintf(view->screen->out, "%s%s %s (%.1f%%)", before,
			say_duration((double)ns).text, names[state], percent_of(ns, whole));
		before = ", ";
	}
	fputc('\n', view->screen->out);
	if (waits->gil_ns)
		fprintf(view->screen->out,
			"# Of the blocked time, %s (%.1f%%) was waiting for the GIL\n",
			say_duration((double)waits->gil_ns).text,
			percent_of(waits->gil_ns, waits->by_state[STATE_BLOCKED].weight));
}

static void write_places(const struct report_view *view, const struct wait_summary *waits,
			 uint64_t whole)
{
	FILE *out = view->screen->out;

	for (size_t i = 0; i < MIN(waits->places.len, MOST_PLACES); i++) {
		const struct wait_place *place = &waits->places.at[i];

		if (percent_of(place->cost.weight, whole) < LEAST_PERCENT)
			break;
		if (!i) {
			screen_printf(view->screen, COLOR_BOLD, "   Wall       Time  Blocked in");
			fputc('\n', out);
		}
		fprintf(out, "%6.2f%%  %9s  ", percent_of(place->cost.weight, whole),
			say_duration((double)place->cost.weight).text);
		if (place->user) {
			text_put(out, place->user->name);
			fputs(place->is_user_caller ? " > " : " > ... > ", out);
		}
		text_put(out, place->function->name);
		if (place->callee) {
			fputs(" > ", out);
			text_put(out, place->callee->name);
		}
		fputc('\n', out);
	}
}

bool view_write_waits(const struct report_view *view)
{
	const struct profile *profile = view->profile;
	bool has_places = sort_keys_have(&view->options->keys, SORT_SYMBOL);
	AUTO(waits_free) struct wait_summary waits = {};
	uint64_t whole = 0;

	vec_each (bucket, &profile->buckets) {
		enum thread_state state = context_state(&profile->contexts.at[bucket->context]);

		cost_add(&waits.by_state[state], bucket->cost);
		whole += state ? bucket->cost.weight : 0;
		if (state == STATE_BLOCKED && has_places && !add_blocked(&waits, profile, bucket))
			return false;
	}
	vec_sort(&waits.places, compare_places);
	write_states(view, &waits, whole);
	write_places(view, &waits, whole);
	return true;
}
