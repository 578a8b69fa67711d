/* What the commands that record have in common. */
#pragma once

#include "cli/common/options.h"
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

/* For a struct recording. The events are left to each command. */
extern const struct option recording_options[], target_options[];
option_setter set_duration;

/* Checks the options together, and fills in what was left out. */
bool recording_settle(struct recording *recording, struct error *err);
/* Whether any of the options was given; to be asked before they are settled. */
bool recording_is_set(const struct recording *recording);
void recording_free(struct recording *recording);
/* Tells which run is next, if there are several. */
void recording_progress(const struct recording *recording, uint64_t round);

/* The closing line: what the trace holds, and what to type next. */
void say_summary(const char *output, const struct record_totals *totals);
