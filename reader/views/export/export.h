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
	FILE *out;
};

typedef bool exporter(const struct export_job *job, struct error *err);

exporter export_html, export_svg;
exporter export_pprof, export_chrome, export_speedscope;
