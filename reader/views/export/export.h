/* Writes a profile in a format that other programs read. */
#pragma once

#include <stdio.h>

#include "reader/profile/profile.h"

enum export_format {
	EXPORT_HTML,
	EXPORT_SVG,
	EXPORT_PPROF,
	EXPORT_CHROME,
	EXPORT_SPEEDSCOPE,
};

struct export_options {
	enum export_format format;
	const char *event; /* NULL for the first, or for all where the format can hold several */
};

bool export_write(struct profile *profile, const struct export_options *options, FILE *out,
		  struct error *err);

/* What each format is given. The profile has its names, and its gaps have been told. */
struct export_job {
	struct profile *profile;
	const struct trace_event *event;
	bool is_event_chosen;
	bool has_heap;			   /* the trace has one, and no other event was chosen */
	const struct trace_event *gaps_of; /* for profile_tell_gaps() */
	FILE *out;
};

typedef bool exporter(const struct export_job *job, struct error *err);

exporter export_html, export_svg;
exporter export_pprof, export_chrome, export_speedscope;

/* Tells threads apart, for the formats that give each a lane of its own. */
struct lanes {
	const struct trace *trace;
	struct map numbers;
	VEC(struct thread_record) threads; /* each under its last name */
};

/* Lanes are numbered from 0, as they are met. False when out of memory. */
bool lanes_find(struct lanes *lanes, const struct thread_record *thread, size_t *lane);
/* As in "app", or "web1:app" if there are several hosts. */
struct path lane_name(const struct lanes *lanes, size_t lane);
void lanes_free(struct lanes *lanes);
