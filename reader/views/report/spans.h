/* The parts of a report on markers that spans.c writes for markers.c. */
#pragma once

#include "reader/views/report/view.h"

/* All but the view start as zero. */
struct span_printer {
	const struct report_view *view;
	struct renderers renderers;
	struct buffer text, other;
	bool has_warned;
};

void span_printer_slowest(struct span_printer *printer, const struct marker_summary *summary);
void span_printer_json_slowest(struct span_printer *printer, const struct marker_summary *summary,
			       struct json *json);
/* These three are by the field that is sorted by. */
void span_printer_values(struct span_printer *printer, const struct marker_summary *summary);
void summary_write_json_values(const struct marker_summary *summary, struct json *json);
void view_write_csv_values(const struct report_view *view);
static inline bool span_printer_failed(const struct span_printer *printer)
{
	return printer->text.failed || printer->other.failed;
}

void span_printer_free(struct span_printer *printer);
