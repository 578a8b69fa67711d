#include "reader/views/annotate/choice.h"

#include <fnmatch.h>

#include "base/nearest.h"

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
	if (streq(word, function->signature) || streq(word, buffer_text(scratch)))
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

bool rows_choose(struct rows *rows, const struct profile *profile, const char *word,
		 struct error *err)
{
	AUTO(arena_free) struct arena arena = {};
	uint8_t *fits = arena_alloc(&arena, profile->functions.len);
	AUTO(buffer_free) struct buffer scratch = {};
	enum name_fit best = FIT_NONE;
	size_t kept = 0;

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
	vec_each (row, rows)
		if (fits[row->frame->function->index] == best)
			rows->at[kept++] = *row;
	rows->len = kept;
	return true;
}
