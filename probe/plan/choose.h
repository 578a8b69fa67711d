/* Works out what the user's requests mean for one command, and plans a probe for each site. */
#pragma once

#include "dso/store/store.h"
#include "probe/plan/plan.h"
#include "recorder/core/event.h"
#include "recorder/core/target.h"

struct probe_setting {
	const struct events *events;
	const struct target *target;
	const char *command;
	const struct store *store;
	const struct listener *listener;
};

/*
 * `answered` gets a bit for the rule of each request that became a probe or a tracepoint. One that
 * did not may still be a marker of ours, which is known only once it is hit.
 */
bool probes_choose(struct probe_plan *plan, const struct probe_setting *setting, uint64_t *answered,
		   struct error *err);
/* The name of an event that is nearly this one; empty if there is none. */
struct path probes_suggest(struct probe_plan *plan, const struct probe_setting *setting,
			   const char *name);
