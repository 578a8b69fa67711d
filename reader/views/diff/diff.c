#include <math.h>

#include "reader/views/diff/comparison.h"

static void comparison_free(struct comparison *comparison)
{
	vec_each (row, &comparison->rows)
		vec_free(&row->path);
	vec_free(&comparison->rows);
	vec_free(&comparison->markers);
	map_free(&comparison->by_key);
	pairing_free(&comparison->pairing);
	inputs_free(&comparison->inputs);
}

static int compare_rows(const void *left, const void *right)
{
	const struct diff_row *a = left, *b = right;
	int by_verdict = COMPARE(verdict_is_significant(b->measure.verdict),
				 verdict_is_significant(a->measure.verdict));

	return by_verdict						   ?:
		       COMPARE(fabs(row_growth(b)), fabs(row_growth(a)))   ?:
		       COMPARE(b->measure.mean[NEW], a->measure.mean[NEW]) ?:
		       strcmp(a->name, b->name)				   ?:
		       COMPARE(a->pair, b->pair);
}

static int compare_markers(const void *left, const void *right)
{
	const struct diff_row *a = left, *b = right;

	return strcmp(a->name, b->name) ?: COMPARE(a->marker_measure, b->marker_measure);
}

static bool write_result(const struct comparison *comparison, const struct listener *listener,
			 const struct screen *screen)
{
	enum diff_format format = comparison->options->format;

	if (format == DIFF_TEXT || format == DIFF_MARKDOWN) {
		comparison_write_for_people(comparison, screen);
		return true;
	}
	comparison_tell_method(comparison, listener, false);
	if (format == DIFF_HTML)
		return comparison_write_html(comparison, screen->out);
	if (format == DIFF_JSON) {
		comparison_write_json(comparison,
				      &(struct json){ .out = screen->out, .line_depth = 2 }, NULL);
		return true;
	}
	comparison_tell_advice(comparison, listener);
	comparison_write_csv(comparison, screen->out);
	return true;
}

bool diff_write(struct diff_options *options, const struct read_options *reading,
		const struct listener *listener, const struct screen *screen, bool *fails_gate,
		struct error *err)
{
	AUTO(notices_free) struct notices notices = NOTICES_INIT(listener);
	struct listener collector = notices_listener(&notices);
	AUTO(comparison_free)
	struct comparison comparison = { .options = options, .notices = &notices };

	if (!inputs_load(&comparison.inputs, options, reading, &collector, err))
		return false;
	if (!comparison_fill(&comparison) || !comparison_find_paths(&comparison))
		return fail_memory(err);
	vec_sort(&comparison.rows, compare_rows);
	vec_sort(&comparison.markers, compare_markers);
	*fails_gate = comparison.gate == GATE_FAILED;
	if (!comparison_advise(&comparison) || notices.failed ||
	    !write_result(&comparison, listener, screen))
		return fail_memory(err);
	return comparison.gate != GATE_UNDECIDED ||
	       fail(err, "the gate cannot pass, since %s", comparison.blind_spot);
}
