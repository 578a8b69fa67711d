/* Opens what a reading command was given: a trace, a pipe, a bundle with traces, or perf.data. */
#pragma once

#include "dso/resolve/resolver.h"
#include "reader/trace/bundle/unpack.h"

struct input {
	const char *name;	/* for messages */
	const char *trace_name; /* what a new bundle would call it */
	int fd;			/* the trace, in a file that can be read more than once */
				/* Or else it is a pipe, of which `head` has been read. */
	bool is_live;
	uint8_t head[BUNDLE_HEAD_SIZE];
	uint64_t converted_size; /* of the perf.data that the trace was made from, or 0 */
	bool is_bundle;
	bool has_more_traces; /* none of the bundle's was named, and `fd` is only the first */
	struct bundle bundle;
	VEC(struct bundle) emptied; /* if it was merged: those whose files `bundle` has taken */
};

/*
 * `path` may be "-", or BUNDLE:TRACE. A pipe is copied to a file first, unless it `may_be_live`.
 * perf.data is converted if there is a way to `resolve` its binaries, which may be NULL.
 * The input needs closing whatever the result.
 */
bool input_open(struct input *input, const char *path, bool may_be_live,
		const struct resolve_options *resolve, const struct listener *listener,
		struct error *err);
void input_close(struct input *input);
/* Whether writing `output` would replace the file that input_open() reads for `path`. */
bool input_is_output(const char *path, const char *output);

/*
 * Writes the input, which is perf.data, as a trace, and sets `converted_size`. That takes the
 * recorder, so it is for the program to define. In one that does not, perf.data is refused as any
 * other foreign file is.
 */
bool input_convert(struct input *input, int to, const struct resolve_options *resolve,
		   const struct listener *listener, struct error *err)
	__attribute__((weak, visibility("hidden")));
