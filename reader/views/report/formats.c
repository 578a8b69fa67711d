/* The report for programs: JSON, CSV and folded stacks. */
#include <inttypes.h>

#include "base/memstream.h"
#include "reader/profile/call_tree.h"
#include "reader/profile/estimates.h"
#include "reader/profile/gaps.h"
#include "reader/trace/wall.h"
#include "reader/views/report/view.h"

/* A function is always in one dso, so that is known whenever it is. */
static bool has_key(const struct report_view *view, enum sort_key key)
{
	const struct sort_keys *keys = &view->options->keys;

	return sort_keys_have(keys, key) || (key == SORT_DSO && sort_keys_have(keys, SORT_SYMBOL));
}

static const char *key_text(const struct report_view *view, struct buffer *cell, enum sort_key key,
			    const struct row *row)
{
	cell->len = 0;
	sort_key_text(cell, view->profile, key, row->frame, row->context);
	return buffer_text(cell);
}

static void write_json_keys(struct json *json, const struct report_view *view,
			    const struct row *row, struct buffer *cell)
{
	const struct inline_frame *frame = row->frame;

	for (enum sort_key key = 0; key < SORT_KEY_COUNT; key++) {
		if (!has_key(view, key) && key <= SORT_DSO)
			json_null(json, sort_keys_name(&view->options->keys, key));
		else if (has_key(view, key) && key <= SORT_COMM)
			json_string(json, sort_keys_name(&view->options->keys, key),
				    key_text(view, cell, key, row));
		else if (has_key(view, key))
			json_uint(json, sort_keys_name(&view->options->keys, key),
				  strtoull(key_text(view, cell, key, row), NULL, 10));
	}
	if (has_key(view, SORT_SYMBOL) && *frame->function->detail)
		json_string(json, "detail", frame->function->detail);
	if (has_key(view, SORT_SYMBOL) && frame->function->folded.len)
		json_strings(json, "folded", &frame->function->folded);
	if (has_key(view, SORT_SRCLINE) && frame->place.line) {
		json_string(json, "file", frame->place.file);
		json_uint(json, "line", frame->place.line);
	}
}

bool view_write_json(const struct report_view *view, const struct rows *rows)
{
	AUTO(buffer_free) struct buffer cell = {};
	struct json json = { .out = view->screen->out, .line_depth = 2 };

	json_object(&json, NULL);
	profile_write_event(view->profile, view->event, view->whole, &json);
	json_array(&json, "rows");
	vec_each (row, rows) {
		if (!view_shows(view, row))
			continue;
		json_object(&json, NULL);
		write_json_keys(&json, view, row, &cell);
		json_uint(&json, "self_samples", row->cost.self.samples);
		json_uint(&json, "total_samples", row->cost.total.samples);
		json_uint(&json, "self_weight", row->cost.self.weight);
		json_uint(&json, "total_weight", row->cost.total.weight);
		json_number(&json, "self_pct", view_percent(view, row->cost.self));
		json_number(&json, "total_pct", view_percent(view, row->cost.total));
		if (event_is_heap(view->event)) {
			cost_write_estimates(row->cost.self, "self_", &json);
			cost_write_estimates(row->cost.total, "total_", &json);
		}
		if (view->extension)
			view->extension->write_json(view->extension->context, row - rows->at,
						    &json);
		json_end_object(&json);
	}
	json_end_array(&json);
	if (!view_write_json_markers(view, &json))
		return false;
	json_end_object(&json);
	return !cell.failed;
}

bool view_write_csv(const struct report_view *view, const struct rows *rows)
{
	AUTO(buffer_free) struct buffer cell = {};
	bool is_heap = event_is_heap(view->event);
	FILE *out = view->screen->out;

	for (enum sort_key key = 0; key < SORT_KEY_COUNT; key++)
		if (has_key(view, key))
			fprintf(out, "%s,", sort_keys_name(&view->options->keys, key));
	fputs("self_samples,total_samples,self_pct,total_pct", out);
	if (is_heap)
		fputs(",self_bytes,total_bytes,self_error,total_error,self_calls,total_calls", out);
	fprintf(out, "%s%s\n", event_has_intervals(view->event) ? ",self_ns,total_ns" : "",
		view->extension ? view->extension->csv_titles : "");
	vec_each (row, rows) {
		if (!view_shows(view, row))
			continue;
		for (enum sort_key key = 0; key < SORT_KEY_COUNT; key++) {
			if (has_key(view, key)) {
				text_put_csv(out, key_text(view, &cell, key, row));
				fputc(',', out);
			}
		}
		fprintf(out, "%" PRIu64 ",%" PRIu64 ",%.4f,%.4f", row->cost.self.samples,
			row->cost.total.samples, view_percent(view, row->cost.self),
			view_percent(view, row->cost.total));
		if (is_heap || event_has_intervals(view->event))
			fprintf(out, ",%" PRIu64 ",%" PRIu64, row->cost.self.weight,
				row->cost.total.weight);
		if (is_heap)
			fprintf(out, ",%" PRIu64 ",%" PRIu64 ",%" PRIu64 ",%" PRIu64,
				cost_error(row->cost.self), cost_error(row->cost.total),
				cost_calls(row->cost.self), cost_calls(row->cost.total));
		if (view->extension)
			view->extension->write_csv(view->extension->context, row - rows->at, out);
		fputc('\n', out);
	}
	return !cell.failed;
}

/* What was asked for with --sort stands before the command, as frames. */
static void write_folded_roots(const struct report_view *view, const struct context *context,
			       FILE *line)
{
	for (enum sort_key key = SORT_HOST; key < SORT_COMM; key++) {
		if (sort_keys_have(&view->options->keys, key)) {
			text_put_without(line, context_key_text(view->profile, key, context), ";");
			fputc(';', line);
		}
	}
}

/* Keeps the line so far in memory, so that each node's name is escaped once. */
bool view_write_folded(const struct report_view *view)
{
	AUTO(call_tree_free) struct call_tree tree = {};
	AUTO(memstream_free) struct memstream line = {};
	AUTO(arena_free) struct arena arena = {};
	uint32_t *ends;

	if (!call_tree_build(&tree, &view->grouping, view->event,
			     &(struct call_tree_shape){ .by_name = true }) ||
	    !(ends = arena_alloc(&arena, tree.nodes.len * sizeof(*ends))) ||
	    !memstream_begin(&line))
		return false;
	for (uint32_t node = CALL_ROOT; (node = call_tree_next(&tree, node, true));) {
		const struct call_cost *call = &tree.costs.at[node];

		fseek(line.out, ends[tree.nodes.at[node].parent], SEEK_SET);
		if (call->frame)
			fputc(';', line.out);
		else
			write_folded_roots(view, call->context, line.out);
		text_put_without(line.out, call_name(call), ";");
		ends[node] = ftell(line.out);
		if (!call->self.samples ||
		    view_percent(view, call->self) < view->options->percent_limit)
			continue;
		if (!memstream_text(&line))
			return false;
		fwrite(line.text, 1, ends[node], view->screen->out);
		fprintf(view->screen->out, " %" PRIu64 "\n", event_count(view->event, call->self));
	}
	return true;
}
