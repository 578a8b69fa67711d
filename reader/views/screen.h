/* Where text for people goes, and the few things that all such text has in common. */
#pragma once

#include <stdio.h>

#include "base/io.h"
#include "base/units.h"
#include "reader/profile/profile.h"

struct screen {
	FILE *out;
	bool has_color;
};

enum color {
	COLOR_PLAIN,
	COLOR_BOLD,
	COLOR_DIM,
	COLOR_RED,
	COLOR_GREEN,
	COLOR_YELLOW,
};

#define HOT_PERCENT 5
#define WARM_PERCENT 0.5

static inline enum color heat_color(double percent)
{
	return percent >= HOT_PERCENT  ? COLOR_RED :
	       percent >= WARM_PERCENT ? COLOR_GREEN :
					 COLOR_PLAIN;
}

void screen_color(const struct screen *screen, enum color color);
/* For text of our own. What comes from a trace goes through base/text.h. */
void screen_printf(const struct screen *screen, enum color color, const char *format, ...)
	PRINTF(3, 4);
/* As a shell would take it. */
void screen_command(const struct screen *screen, const struct trace *trace);
/* Turns warnings into lines of a header. */
struct listener screen_as_listener(const struct screen *screen);

/* What was recorded, and for how long. */
void screen_title(const struct screen *screen, const struct profile *profile,
		  const struct trace_event *event);
/* That, how much of the event, and its gaps. `whole` is what passed the filter. */
void screen_header(const struct screen *screen, const struct profile *profile,
		   const struct trace_event *event, struct cost whole);

/* A cost in a table, and the title of its column. The heap's has its error and its calls too. */
struct path say_event_cost(const struct trace_event *event, struct cost cost);
struct path event_cost_title(const struct trace_event *event);
/* The same in a sentence: "12 samples", "1.20 s", or "3.0 MiB (±4.1%) in about 96 allocations". */
struct path say_event_amount(const struct trace_event *event, struct cost cost);
