/* The table of a comparison: each row's cost in each run, and what is to be made of it. */
#pragma once

#include "reader/views/diff/pairing.h"
#include "reader/views/notices.h"

enum marker_measure {
	MEASURE_NONE, /* the row is not a marker's */
	MEASURE_HITS,
	MEASURE_SPAN_TOTAL,
	MEASURE_SPAN_MEAN,
};

enum gate {
	GATE_NONE,
	GATE_PASSED,
	GATE_FAILED,
	GATE_UNDECIDED, /* it found nothing, but could not look everywhere */
};

struct diff_row {
	struct measure measure;
	const char *name;		  /* of the function, binary, command or line */
	const struct function_pair *pair; /* NULL for a binary or a command */
	const struct dso_pair *dso;
	struct strings path; /* for a regression: the call path that grew most, outermost first */
	enum marker_measure marker_measure;
	bool fails_gate;
	uint64_t last_stack;
};

struct comparison {
	const struct diff_options *options;
	struct diff_inputs inputs;
	struct pairing pairing;
	struct diff_row total;
	VEC(struct diff_row) rows, markers;
	struct map by_key;
	const char *old_comm, *new_comm; /* a command that was renamed */
	enum gate gate;
	const char *blind_spot;		  /* why a regression might not show, or NULL */
	const char *advice_lead, *advice; /* words, and the command that they lead to; or NULL */
	const struct notices *notices;	  /* all that was told so far */
};

/* Sums and judges the rows. False when out of memory. */
bool comparison_fill(struct comparison *comparison);
/* These are its parts. */
struct experiment comparison_experiment(const struct comparison *comparison);
bool comparison_give_costs(struct comparison *comparison, struct diff_row *row);
/* Gives it a cost for each run. */
bool measure_init(struct measure *measure, const struct diff_inputs *inputs, struct arena *arena);
void measure_charge(struct measure *measure, const struct input_cursor *cursor);
bool comparison_add_markers(struct comparison *comparison, struct experiment experiment);
/* `depth` is that of the row's innermost frame in the stack. */
typedef bool row_visitor(void *context, struct diff_row *row, const struct input_cursor *cursor,
			 size_t depth);
/* Visits the total and the rows that each stack counts to, once each. False when out of memory. */
bool comparison_each_row(struct comparison *comparison, row_visitor *visit, void *context);
/* Finds each regression's path. False when out of memory. */
bool comparison_find_paths(struct comparison *comparison);
/* Sets `advice`, once the rows are in order. False when out of memory. */
bool comparison_advise(struct comparison *comparison);

static inline double row_growth(const struct diff_row *row)
{
	return row->measure.mean[NEW] - row->measure.mean[OLD];
}

static inline bool row_has_absorbed(const struct diff_row *row)
{
	return row->pair && (row->pair->absorbs[OLD] || row->pair->absorbs[NEW]);
}

/* Notes on what the verdicts rest on; unless `in_full`, only those that call for caution. */
void comparison_tell_method(const struct comparison *comparison, const struct listener *to,
			    bool in_full);
void comparison_tell_advice(const struct comparison *comparison, const struct listener *to);
/* The finding on the total, as one line. */
void comparison_write_sentence(const struct comparison *comparison, const struct screen *screen);
void comparison_write_for_people(const struct comparison *comparison, const struct screen *screen);
void comparison_write_json(const struct comparison *comparison, struct json *json, const char *key);
void comparison_write_csv(const struct comparison *comparison, FILE *out);
/* False when out of memory. */
bool comparison_write_html(const struct comparison *comparison, FILE *out);
