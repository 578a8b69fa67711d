/* A comparison for programs: JSON and CSV. */
#include <math.h>

#include "base/text.h"
#include "reader/profile/chosen_spans.h"
#include "reader/views/diff/comparison.h"

static const char *const measure_names[] = { NULL, "hits", "span_total", "span_mean" };
static const char *const gate_names[] = { NULL, "passed", "failed", "undecided" };

static const char *symbol_of(const struct diff_row *row)
{
	return row->pair ? row->pair->name : NULL;
}

static const char *dso_of(const struct diff_row *row)
{
	return row->dso ? row->dso->name : NULL;
}

/* The key that a row has besides those two, or NULL. */
static const char *extra_key(const struct comparison *comparison)
{
	enum sort_key key = comparison->options->sort;

	return key > SORT_DSO ? sort_key_name(key) : NULL;
}

static void write_json_measure(struct json *json, const struct diff_row *row)
{
	const struct measure *measure = &row->measure;

	json_number(json, "old", measure->mean[OLD]);
	json_number(json, "new", measure->mean[NEW]);
	json_number(json, "change_pct", 100 * measure->change);
	json_number(json, "ci_low_pct", 100 * measure->low);
	json_number(json, "ci_high_pct", 100 * measure->high);
	json_string(json, "verdict", verdict_name(measure->verdict));
	if (measure->runs_to_settle)
		json_uint(json, "runs_to_settle", measure->runs_to_settle);
	if (row->fails_gate)
		json_bool(json, "fails_gate", true);
}

static void write_json_row(struct json *json, const struct comparison *comparison,
			   const struct diff_row *row)
{
	json_object(json, NULL);
	json_string(json, "symbol", symbol_of(row));
	json_string(json, "dso", dso_of(row));
	if (extra_key(comparison))
		json_string(json, extra_key(comparison), row->name);
	if (row->pair && *row->pair->detail)
		json_string(json, "detail", row->pair->detail);
	if (row_has_absorbed(row))
		json_bool(json, "with_inlined_callees", true);
	write_json_measure(json, row);
	if (row->path.len)
		json_strings(json, "path", &row->path);
	json_end_object(json);
}

void comparison_write_json(const struct comparison *comparison, struct json *json, const char *key)
{
	const struct diff_options *options = comparison->options;
	const struct diff_inputs *inputs = &comparison->inputs;
	const struct event_record *event = &inputs->at->event->record;

	json_object(json, key);
	json_string(json, "event", event->name);
	json_string(json, "unit",
		    options->per == PER_SHARE ? "percent" :
		    event->unit == UNIT_NS    ? "ns" :
		    event->unit == UNIT_BYTES ? "bytes" :
						"count");
	json_string(json, "per", diff_per_name(options));
	if (inputs->spans)
		chosen_spans_write_json(&inputs->at->profile, json);
	json_uint(json, "old_runs", inputs->runs[OLD].len);
	json_uint(json, "new_runs", inputs->runs[NEW].len);
	json_bool(json, "interleaved", inputs->is_interleaved);
	json_number(json, "drift_pct", inputs->is_interleaved ? 0 : options->drift);
	json_number(json, "threshold_pct", options->threshold);
	json_string(json, "gate", gate_names[comparison->gate]);
	json_string(json, "settle_with", comparison->advice);
	json_strings(json, "warnings", &comparison->notices->warnings);
	json_object(json, "total");
	write_json_measure(json, &comparison->total);
	json_end_object(json);
	json_array(json, "rows");
	vec_each (row, &comparison->rows)
		write_json_row(json, comparison, row);
	json_end_array(json);
	json_array(json, "markers");
	vec_each (row, &comparison->markers) {
		json_object(json, NULL);
		json_string(json, "name", row->name);
		json_string(json, "measure", measure_names[row->marker_measure]);
		write_json_measure(json, row);
		json_end_object(json);
	}
	json_end_array(json);
	json_end_object(json);
}

static void write_csv_row(const struct comparison *comparison, const struct diff_row *row,
			  const char *symbol, FILE *out)
{
	const struct measure *measure = &row->measure;
	double numbers[] = { measure->mean[OLD], measure->mean[NEW], 100 * measure->change,
			     100 * measure->low, 100 * measure->high };

	text_put_csv(out, symbol ?: "");
	fputc(',', out);
	text_put_csv(out, dso_of(row) ?: "");
	fputc(',', out);
	if (extra_key(comparison)) {
		text_put_csv(out, row->name ?: "");
		fputc(',', out);
	}
	for (size_t i = 0; i < ARRAY_SIZE(numbers); i++) {
		if (isfinite(numbers[i]))
			fprintf(out, "%.4f", numbers[i]);
		fputc(',', out);
	}
	fprintf(out, "%s\n", verdict_name(measure->verdict));
}

void comparison_write_csv(const struct comparison *comparison, FILE *out)
{
	fputs("symbol,dso,", out);
	if (extra_key(comparison))
		fprintf(out, "%s,", extra_key(comparison));
	fputs("old,new,change_pct,ci_low_pct,ci_high_pct,verdict\n", out);
	write_csv_row(comparison, &comparison->total, "[total]", out);
	vec_each (row, &comparison->rows)
		write_csv_row(comparison, row, symbol_of(row), out);
	vec_each (row, &comparison->markers)
		write_csv_row(
			comparison, row,
			path_printf("[%s of %s]", measure_names[row->marker_measure], row->name)
				.text,
			out);
}
