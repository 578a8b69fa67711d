/*
 * Makes one trace of several. Reading several is merging them into a temporary file and reading
 * that, so the rest of the reader knows only one trace, and both ways give the same answers.
 */
#pragma once

#include "reader/trace/input.h"

/*
 * As input_open(), for all the traces that the paths name; a bundle may hold several. One trace
 * alone is opened as it is.
 */
bool input_open_all(struct input *input, const struct strings *paths,
		    const struct read_options *options, const struct listener *listener,
		    struct error *err);
