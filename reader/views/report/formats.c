/* The report for programs: JSON, CSV and folded stacks. */
#include <inttypes.h>

#include "base/text.h"
#include "reader/profile/call_tree.h"
#include "reader/profile/gaps.h"
#include "reader/profile/wall.h"
#include "reader/views/report/view.h"

/* A function is always in one dso, so that is known whenever it is. */
static bool has_key(const struct report_view *view, enum sort_key key)
{
	const struct sort_keys *keys = &view->options->keys;

	return sort_keys_have(keys, key) || (key == SORT_DSO && sort_keys_have(keys, SORT_SYMBOL));
}

static const char *key_text(struct buffer *cell, enum sort_key key, const struct row *row)
{
	cell->len = 0;
	sort_key_text(cell, key, row->frame, row->context);
	return buffer_text(cell);
}

static void write_json_keys(struct json *json, const struct report_view *view,
			    const struct row *row, struct buffer *cell)
{
	const struct inline_frame *frame = row->frame;

	for (enum sort_key key = 0; key < SORT_KEY_COUNT; key++) {
		if (!has_key(view, key) && key <= SORT_DSO)
			json_null(json, sort_key_name(key));
		else if (has_key(view, key) && key <= SORT_COMM)
			json_string(json, sort_key_name(key), key_text(cell, key, row));
		else if (has_key(view, key))
			json_uint(json, sort_key_name(key),
				  strtoull(key_text(cell, key, row), NULL, 10));
	}
	if (has_key(view, SORT_SYMBOL) && *frame->function->detail)
		json_string(json, "detail", frame->function->detail);
	if (has_key(view, SORT_SYMBOL) && frame->function->folded.len) {
		json_array(json, "folded");
		vec_each (name, &frame->function->folded)
			json_string(json, NULL, *name);
		json_end_array(json);
	}
	if (has_key(view, SORT_SRCLINE) && frame->place.line) {
		json_string(json, "file", frame->place.file);
		json_uint(json, "line", frame->place.line);
	}
}

void view_write_json_event(const struct report_view *view, struct json *json)
{
	const struct trace *trace = &view->profile->trace;

	json_string(json, "event", view->event->record.name);
	json_uint(json, "samples", view->whole.samples);
	json_uint(json, "weight", view->whole.weight);
	json_string(json, "unit", view->event->record.unit == UNIT_NS ? "ns" : "count");
	json_bool(json, "complete", trace_is_complete(trace));
	profile_write_gaps(view->profile, view->event, json);
	json_array(json, "caveats");
	vec_each (caveat, &trace->caveats)
		if (caveat_is_due(caveat, trace, view->event))
			json_string(json, NULL, caveat->text);
	json_end_array(json);
}

bool view_write_json(const struct report_view *view, const struct rows *rows)
{
	AUTO(buffer_free) struct buffer cell = {};
	struct json json = { .out = view->screen->out, .line_depth = 2 };

	json_object(&json, NULL);
	view_write_json_event(view, &json);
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
	FILE *out = view->screen->out;

	for (enum sort_key key = 0; key < SORT_KEY_COUNT; key++)
		if (has_key(view, key))
			fprintf(out, "%s,", sort_key_name(key));
	fputs("self_samples,total_samples,self_pct,total_pct", out);
	fputs(event_has_stretches(view->event) ? ",self_ns,total_ns\n" : "\n", out);
	vec_each (row, rows) {
		if (!view_shows(view, row))
			continue;
		for (enum sort_key key = 0; key < SORT_KEY_COUNT; key++) {
			if (has_key(view, key)) {
				text_put_csv(out, key_text(&cell, key, row));
				fputc(',', out);
			}
		}
		fprintf(out, "%" PRIu64 ",%" PRIu64 ",%.4f,%.4f", row->cost.self.samples,
			row->cost.total.samples, view_percent(view, row->cost.self),
			view_percent(view, row->cost.total));
		if (event_has_stretches(view->event))
			fprintf(out, ",%" PRIu64 ",%" PRIu64, row->cost.self.weight,
				row->cost.total.weight);
		fputc('\n', out);
	}
	return !cell.failed;
}

/* What was asked for with --sort stands before the command, as frames. */
static void write_folded_roots(const struct report_view *view, const struct context *context,
			       FILE *line)
{
	if (sort_keys_have(&view->options->keys, SORT_HOST)) {
		text_put_without(line, context->host, ";");
		fputc(';', line);
	}
	if (sort_keys_have(&view->options->keys, SORT_STATE))
		fprintf(line, "%s;", state_name(context_state(context)));
}

/* Keeps the line so far in memory, so that each node's name is escaped once. */
static void write_folded_lines(const struct report_view *view, const struct tree *tree, FILE *line,
			       char *const *text, uint32_t *ends)
{
	for (uint32_t index = TREE_ROOT; (index = tree_next(tree, index, true));) {
		const struct tree_node *node = &tree->at[index];

		fseek(line, ends[node->parent], SEEK_SET);
		if (node->frame)
			fputc(';', line);
		else
			write_folded_roots(view, node->context, line);
		text_put_without(line,
				 node->frame ? node->frame->function->name :
					       node->context->thread.comm,
				 ";");
		ends[index] = ftell(line);
		if (!node->self.samples ||
		    view_percent(view, node->self) < view->options->percent_limit ||
		    fflush(line) != 0)
			continue;
		fwrite(*text, 1, ends[index], view->screen->out);
		fprintf(view->screen->out, " %" PRIu64 "\n", event_count(view->event, node->self));
	}
}

bool view_write_folded(const struct report_view *view)
{
	struct tree_shape shape = { .selected = view->selected, .by_name = true };
	AUTO(tree_free) struct tree tree = {};
	AUTO(arena_free) struct arena arena = {};
	uint32_t *ends;
	AUTO_FREE char *text = NULL;
	size_t size;
	FILE *line;
	bool failed;

	if (!tree_grow(&tree, view->grouping, view->event, &shape) ||
	    !(ends = arena_alloc(&arena, tree.len * sizeof(*ends))) ||
	    !(line = open_memstream(&text, &size)))
		return false;
	write_folded_lines(view, &tree, line, &text, ends);
	failed = ferror(line);
	return fclose(line) == 0 && !failed;
}
