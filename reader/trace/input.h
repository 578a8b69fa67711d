/* Opens what a reading command was given: a trace, a pipe, a bundle with traces, or perf.data. */
#pragma once

#include "dso/resolve/resolver.h"
#include "reader/trace/bundle/unpack.h"
#include "reader/trace/filter.h"

struct input {
	const char *name;	/* for messages */
	const char *trace_name; /* what a new bundle would call it */
	int fd;			/* the trace, in a file that can be read more than once */
				/* Or else it is a pipe, of which `head` has been read. */
	bool is_live;
	uint8_t head[BUNDLE_HEAD_SIZE];
	uint64_t converted_size; /* of the perf.data that the trace was made from, or 0 */
	uint64_t malformed;	 /* its records that had to be left out */
	bool is_bundle;
	bool has_more_traces; /* none of the bundle's was named, and `fd` is only the first */
	struct bundle bundle;
	VEC(struct bundle) emptied; /* if it was merged: those whose files `bundle` has taken */
};

/* Replaces the input's descriptor, of perf.data, with that of a trace. */
typedef bool input_converter(struct input *input, const struct resolve_options *resolve,
			     const struct listener *listener, struct error *err);

struct read_options {
	struct resolve_options resolve;
	input_converter *convert; /* without one, perf.data is refused as any foreign file is */
	struct filter filter;
	bool no_inline;
	bool shows_interpreter; /* and does not fold its plumbing away */
	bool ignores_cpus;	/* contexts do not tell them apart; the filter still does */
	bool is_live;		/* a pipe is not loaded, but left to profile_replay() */
};

/*
 * `path` may be "-", or BUNDLE:TRACE. A pipe is copied to a file first, unless it `may_be_live`.
 * The input needs closing whatever the result.
 */
bool input_open(struct input *input, const char *path, bool may_be_live,
		const struct read_options *options, const struct listener *listener,
		struct error *err);
void input_close(struct input *input);
/* Whether writing `output` would replace a file that input_open() reads for `path`. */
bool input_is_output(const char *path, const char *output);
/* Whether it is perf.data, or the directory that perf leaves with --threads and --kcore. */
bool input_is_perf_data(int fd);
