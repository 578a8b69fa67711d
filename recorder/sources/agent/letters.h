/* Turns the agents' messages into changes, mappings and samples for the pipeline. */
#pragma once

#include "recorder/sources/agent/census.h"
#include "recorder/sources/agent/inbox.h"

struct letter_reader {
	struct agent_census census;
	uint64_t period_ns;
	uint64_t trigger_ns;	  /* the period of the threads' perf events, or 0 for none */
	struct range round;	  /* the times that a message of this round can have */
	bool has_garbled_entries; /* so frees may be missing; for the caller to take */
};

/* A time of that process, on the trace's clock. `parent_pid` may be 0. */
uint64_t letters_true_time(const struct letter_reader *reader, struct agent_process *process,
			   uint64_t told, uint32_t parent_pid);

bool letters_take(struct letter_reader *reader, struct agent_letter *letter, struct error *err);
