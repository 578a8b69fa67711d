/*
 * Makes spans of two markers that were recorded as plain ones: those that the filter names, and
 * those whose names say so, as query__start and query__done do. Both stay markers with hits.
 */
#pragma once

#include "reader/trace/trace.h"

/*
 * Sets the pairing of every marker. Until the trace `is_whole`, one that is named like a beginning
 * is taken for one, since its end may be defined later. False when out of memory.
 */
bool trace_pair_markers(struct trace *trace, const struct span_filter *asked, bool is_whole);
/* Makes plain markers again of the two whose spans that event begins. */
void trace_unpair_markers(struct trace *trace, uint32_t span);

/* What its hits are to spans. */
static inline enum marker_kind event_role(const struct trace_event *event)
{
	return event->pairing.name ? event->pairing.role : event->marker.kind;
}

/* The name of the spans that it begins. */
static inline const char *event_span_name(const struct trace_event *event)
{
	return event->pairing.name ?: event->record.name;
}
