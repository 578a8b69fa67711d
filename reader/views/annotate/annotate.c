#include "reader/views/annotate/annotate.h"

#include <fnmatch.h>

#include "base/nearest.h"
#include "reader/profile/gaps.h"
#include "reader/profile/latency.h"
#include "reader/profile/naming.h"

enum name_fit {
	FIT_NONE,
	FIT_SHORTENED,
	FIT_GLOB,
	FIT_EXACT,
};

/* `ns::table<int>::find` becomes `ns::table::find`. */
static void drop_template_arguments(struct buffer *out, const char *name)
{
	unsigned depth = 0;

	for (; *name && (depth || !starts_with(name, "operator")); name++) {
		if (*name == '<')
			depth++;
		else if (*name == '>' && depth)
			depth--;
		else if (!depth)
			buffer_bytes(out, name, 1);
	}
	buffer_printf(out, "%s", name);
}

/* Scopes end in "::", or for Go and Java in "." or "/". */
static bool is_tail(const char *name, const char *word)
{
	size_t len = strlen(name), tail = strlen(word);

	return ends_with(name, word) && (len == tail || strchr(":./", name[len - tail - 1]));
}

static enum name_fit fit_of_name(const char *name, const char *word, struct buffer *scratch)
{
	if (streq(word, name))
		return FIT_EXACT;
	if (fnmatch(word, name, 0) == 0)
		return FIT_GLOB;
	scratch->len = 0;
	drop_template_arguments(scratch, name);
	return is_tail(name, word) || is_tail(buffer_text(scratch), word) ? FIT_SHORTENED :
									    FIT_NONE;
}

static enum name_fit fit_of(const struct function *function, const char *word,
			    struct buffer *scratch)
{
	enum name_fit best = fit_of_name(function->name, word, scratch);

	vec_each (name, &function->folded) {
		enum name_fit fit = fit_of_name(*name, word, scratch);

		best = MAX(best, fit);
	}
	scratch->len = 0;
	function_title(scratch, function);
	if (streq(word, function->signature) || streq(word, function->label) ||
	    streq(word, buffer_text(scratch)))
		return FIT_EXACT;
	return !best && is_tail(function->signature, word) ? FIT_SHORTENED : best;
}

static bool fail_to_find(const struct rows *rows, const struct profile *profile, const char *word,
			 struct error *err)
{
	struct nearest nearest = { .typed = word };

	vec_each (row, rows)
		nearest_offer(&nearest, row->frame->function->name);
	if (nearest.best)
		return fail(err, "%s has no samples in '%s'; did you mean '%s'?",
			    profile->trace.input.name, word, nearest.best);
	return fail(
		err,
		"%s has no samples in '%s'; `tr report --children` lists the functions that have",
		profile->trace.input.name, word);
}

/*
 * Keeps the rows that the word fits best, by the first of these that fits any: a name as reports
 * or the linker spell it; a glob; a name without its scopes or its template's arguments. If none
 * is left, the error offers the nearest name.
 */
static bool keep_best_fits(struct rows *rows, const struct profile *profile, const char *word,
			   struct error *err)
{
	AUTO(arena_free) struct arena arena = {};
	uint8_t *fits = arena_alloc(&arena, profile->functions.len);
	AUTO(buffer_free) struct buffer scratch = {};
	enum name_fit best = FIT_NONE;

	if (!fits)
		return fail_memory(err);
	vec_each (frame, &profile->frames)
		if (streq(frame->place.function, word))
			fits[frame->function->index] = FIT_EXACT;
	vec_each (row, rows) {
		const struct function *function = row->frame->function;

		if (!fits[function->index] && function->dso->binary)
			fits[function->index] = fit_of(function, word, &scratch);
		best = MAX(best, fits[function->index]);
	}
	if (scratch.failed)
		return fail_memory(err);
	if (!best || !*word)
		return fail_to_find(rows, profile, word, err);
	vec_retain(row, rows, fits[row->frame->function->index] == best);
	return true;
}

static bool choose(struct rows *rows, const struct profile *profile,
		   const struct trace_event *event, const struct annotate_options *options,
		   struct error *err)
{
	bool is_named = options->function || options->selection.symbols.len;
	AUTO(grouping_free) struct grouping grouping = {};
	struct sort_keys keys = { .at = { SORT_SYMBOL }, .len = 1 };

	if (!grouping_make(&grouping, profile, &keys, &options->selection))
		return fail_memory(err);
	grouping.selected[profile->cut.function->index] = false;
	if (!rows_gather(rows, &grouping, event))
		return fail_memory(err);
	if (!rows->len)
		return fail(err, "%s has no stacks of %s%s", profile->trace.input.name,
			    event->record.name,
			    event->cost.samples ? " that pass the filters" : "");
	rows_sort(rows, is_named);
	if (!is_named)
		rows->len = 1;
	return !options->function || keep_best_fits(rows, profile, options->function, err);
}

/* A function that takes no time to speak of may still have allocated. */
static bool choose_with_event(struct rows *rows, const struct profile *profile,
			      const struct trace_event **event,
			      const struct annotate_options *options, struct error *err)
{
	const struct trace_event *alloc = trace_heap_event(&profile->trace, HEAP_EVENT_ALLOC);

	if (choose(rows, profile, *event, options, err))
		return true;
	if (options->event || !alloc || !alloc->cost.samples || err->is_memory)
		return false;
	*event = alloc;
	rows->len = 0;
	return choose(rows, profile, alloc, options, err);
}

static bool write_text(const struct annotation *annotation, struct cost whole,
		       const struct layout_options *layout, const struct screen *screen)
{
	AUTO(page_free) struct text_page page = {};

	annotation_lay_out(annotation, whole, layout, &page);
	fputc('\n', screen->out);
	page_print(&page, screen);
	return !page.failed;
}

bool annotate_write(struct profile *profile, const struct annotate_options *options,
		    const struct screen *screen, struct error *err)
{
	AUTO(annotator_free)
	struct annotator annotator = { .profile = profile, .options = &options->annotator };
	const struct trace_event *event = profile_find_event(profile, options->event, err);
	struct json writer = { .out = screen->out, .line_depth = 4 },
		    *json = options->format == ANNOTATE_JSON ? &writer : NULL;
	AUTO_VEC struct rows rows = {};
	size_t hidden = 0;
	struct cost whole;

	if (!event || !profile_name(profile, NAMING_LINES, err) ||
	    !choose_with_event(&rows, profile, &event, options, err))
		return false;
	whole = profile_cost(profile, event);
	if (json) {
		profile_tell_gaps(profile, event, profile->trace.listener);
		json_object(json, NULL);
		profile_write_event(profile, event, whole, json);
		json_array(json, "functions");
	} else {
		screen_header(screen, profile, event, whole);
	}
	vec_each (row, &rows) {
		AUTO(annotation_free) struct annotation annotation = {};
		bool is_hidden =
			percent_of(row->cost.total.weight, whole.weight) < options->percent_limit;

		hidden += is_hidden;
		if (is_hidden || ferror(screen->out))
			continue;
		if (!annotation_make(&annotation, &annotator, row->frame->function, event, err))
			return false;
		if (json)
			annotation_write_json(&annotation, whole, json);
		else if (!write_text(&annotation, whole, &options->layout, screen))
			return fail_memory(err);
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
