/* `tr script`: every event of a trace, in time order. */
#pragma once

#include "reader/profile/keys.h"
#include "reader/views/screen.h"

struct script_options {
	bool as_jsonl;
	bool with_frames; /* in JSON, each frame's object, address and line too */
	bool hide_stacks;
	bool show_mappings, show_tasks, show_losses;
	const char *event; /* NULL for all */
	struct selection selection;
};

bool script_write(struct profile *profile, const struct script_options *options,
		  const struct screen *screen, struct error *err);
