/* What the commands that read a trace have in common. */
#pragma once

#include "cli/common/options.h"
#include "cli/common/terminal.h"
#include "reader/profile/keys.h"

#define DEFAULT_TRACE "tr.dat"
#define PERF_RECORDING "perf.data"

struct reading {
	struct strings inputs;
	struct read_options options;
	struct display_options display;
};

/* For a struct reading. */
extern const struct option input_options[], filter_options[], resolve_options[], display_options[];
/* For a struct annotator_options. */
extern const struct option annotator_options[];
/* For a struct selection. */
extern const struct option selection_options[];

/* Adds the words to those of -i; with neither, the default trace. */
bool reading_take_inputs(struct reading *reading, const struct arguments *arguments,
			 struct error *err);
/* Takes also any settings that begin with a struct reading, as the options above do. */
void reading_free(void *settings);
void selection_free(struct selection *selection);
/* Readies the process and the options for reading. No command is to be run after it. */
void reading_begin(struct reading *reading);

typedef bool profile_writer(struct profile *profile, const void *settings,
			    const struct screen *screen, struct error *err);

/* Loads the traces that the arguments name, has their sum written, and gives the exit status. */
int reading_run(struct reading *reading, const struct arguments *arguments, bool is_for_people,
		profile_writer *write, const void *settings);
