#include "reader/views/annotate/annotate.h"

#include "reader/profile/gaps.h"
#include "reader/profile/naming.h"
#include "reader/views/annotate/choice.h"
#include "reader/views/annotate/json.h"
#include "reader/views/report/view.h"

static bool choose(struct rows *rows, const struct report_view *view,
		   const struct annotate_options *options, struct error *err)
{
	const struct profile *profile = view->profile;
	bool is_named = options->function || options->selection.symbols.len;
	AUTO(grouping_free) struct grouping grouping = {};
	AUTO_FREE bool *selected = selection_mark(&options->selection, profile);

	if (!selected || !grouping_make(&grouping, profile,
					&(struct sort_keys){ .at = { SORT_SYMBOL }, .len = 1 }))
		return fail_memory(err);
	selected[profile->cut.function->index] = false;
	if (!rows_gather(rows, &grouping, view->event, selected))
		return fail_memory(err);
	if (!rows->len)
		return fail(err, "%s has no stacks of %s%s", profile->trace.input.name,
			    view->event->record.name,
			    view->event->cost.samples ? " that pass the filters" : "");
	rows_sort(rows, is_named);
	if (!is_named)
		rows->len = 1;
	return !options->function || rows_choose(rows, profile, options->function, err);
}

static bool write_function(struct annotator *annotator, const struct report_view *view,
			   const struct row *row, const struct layout_options *layout,
			   struct json *json, struct error *err)
{
	AUTO(annotation_free) struct annotation annotation;
	AUTO(page_free) struct text_page page = {};

	if (!annotation_make(&annotation, annotator, row->frame->function, view->event, err))
		return false;
	if (json) {
		annotation_write_json(&annotation, view->whole, json);
		return true;
	}
	annotation_lay_out(&annotation, view->whole, layout, &page);
	fputc('\n', view->screen->out);
	page_print(&page, view->screen);
	return !page.failed || fail_memory(err);
}

bool annotate_write(struct profile *profile, const struct annotate_options *options,
		    const struct screen *screen, struct error *err)
{
	AUTO(annotator_free)
	struct annotator annotator = { .profile = profile, .options = &options->annotator };
	struct report_view view = { .profile = profile, .screen = screen };
	struct json writer = { .out = screen->out, .line_depth = 4 },
		    *json = options->format == ANNOTATE_JSON ? &writer : NULL;
	AUTO(rows_free) struct rows rows = {};
	size_t hidden = 0;

	view.event = trace_find_event(&profile->trace, options->event, err);
	if (!view.event || !profile_name(profile, NAMING_LINES, err) ||
	    !choose(&rows, &view, options, err))
		return false;
	view.whole = profile_cost(profile, view.event);
	if (json) {
		profile_tell_gaps(profile, view.event, profile->trace.listener);
		json_object(json, NULL);
		view_write_json_event(&view, json);
		json_array(json, "functions");
	} else if (!view_write_header(&view)) {
		return fail_memory(err);
	}
	vec_each (row, &rows) {
		if (view_percent(&view, row->cost.total) < options->percent_limit)
			hidden++;
		else if (!ferror(screen->out) &&
			 !write_function(&annotator, &view, row, &options->layout, json, err))
			return false;
	}
	if (json) {
		json_end_array(json);
		json_end_object(json);
	} else if (hidden) {
		screen_printf(screen, COLOR_DIM, "\n# and %zu more under %g%%\n", hidden,
			      options->percent_limit);
	}
	return true;
}
