/* Records runs of one command into one trace. */
#pragma once

#include "recorder/output/files.h"
#include "recorder/process/child.h"
#include "recorder/sources/marks/source.h"
#include "recorder/sources/source.h"

/* As env(1) has it: we failed, not the command. */
#define STATUS_RECORDER_FAILED 125

struct record_options {
	char *const *argv; /* with a target it is not recorded, and may be empty */
	const char *output;
	struct file_options files;
	uint64_t duration_ns;
	struct sampling sampling;
	struct mark_options marks;
	bool no_store;
	bool keeps_arguments; /* of children, also those that name no file */
	enum child_output child_output;
};

/* For when the user chose none: that frequency in Hz, or the highest that the kernel allows. */
void sampling_set_default_rate(struct sampling *sampling, uint64_t frequency,
			       const struct listener *listener);

struct recorder;

/* Borrows its arguments. */
struct recorder *recorder_new(const struct record_options *options, struct supervisor *supervisor,
			      const struct listener *listener, struct error *err);
void recorder_free(struct recorder *recorder);

enum run_kind {
	RUN_RECORDED,
	RUN_WARM_UP,
};

/*
 * Runs the command to its end, even if recording fails meanwhile. `status` is the command's; after
 * a failure it is 125, or 126 or 127 if the command could not be run.
 */
bool recorder_run(struct recorder *recorder, enum run_kind kind, int *status, struct error *err);
/* Whether the trace has reached its limit, so that further runs would be in vain. */
bool recorder_is_full(const struct recorder *recorder);
/* Closes the trace. If no run was recorded, there is none, and an earlier file stays as it was. */
bool recorder_finish(struct recorder *recorder, struct record_totals *totals, struct error *err);
