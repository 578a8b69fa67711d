/* Turns perf.data into a trace. docs/import.md says what is kept, and what is believed. */
#pragma once

#include "dso/resolve/resolver.h"

struct import_job {
	const char *name; /* for progress */
	int from;	  /* a regular file, or perf's directory; no byte in it is trusted */
	int to;
	const struct resolve_options *resolve; /* to find the files that unwinding needs */
	const struct listener *listener;
	/* Results. */
	uint64_t size;	    /* of the input */
	uint64_t malformed; /* records that were left out */
};

/*
 * It fails only if there is no recording to be had. What is missing from one is told by caveats in
 * the trace, which is left unfinished if the end of the recording is missing.
 */
bool import_perf_data(struct import_job *job, struct error *err);
