/* A recording as the user asks for it: the recorder's options, and the runs to make. */
#pragma once

#include "recorder/recorder.h"

#define DEFAULT_FREQUENCY 999

struct recording {
	struct record_options options;
	uint64_t repeat, warmup;
	uint64_t default_frequency; /* of a command that has its own */
};

#define RECORDING_INIT                                                                             \
	{                                                                                          \
		.options.sampling.call_graph = CALL_GRAPH_DWARF                                    \
	}

/* Checks the options together, and fills in what was left out. */
bool recording_settle(struct recording *recording, const struct listener *listener,
		      struct error *err);
/* Whether any of the options was given; to be asked before they are settled. */
bool recording_is_set(const struct recording *recording);
void recording_free(struct recording *recording);
/* Tells which run is next, if there are several. */
void recording_progress(const struct recording *recording, uint64_t round,
			const struct listener *listener);
