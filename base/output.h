/*
 * Where a binary result goes. A file takes its name only when it is published.
 * Under sudo it belongs to the user who called.
 */
#pragma once

#include "base/draft.h"
#include "base/error.h"

struct output {
	struct draft draft; /* to write to */
	struct path path;   /* as it was given */
	struct path name;   /* in the draft's directory, where any links have led */
	bool has_displaced; /* an earlier file had the name */
};

enum output_policy {
	OUTPUT_REPLACE,
	OUTPUT_KEEP_OLD, /* an earlier file becomes NAME.old */
	/* The same for one that is yet to be written, and cannot wait for a disk: it syncs nothing.
	 */
	OUTPUT_GROWING,
};

static inline void output_close(struct output *output)
{
	draft_close(&output->draft);
}

/*
 * "-" is standard output. A pipe or a device is written to as it is. A link or a FIFO that another
 * user has planted is refused.
 */
bool output_open(struct output *output, const char *path, struct error *err);
/*
 * Does nothing the second time. If there is an earlier file, whatever stays is synced first. A
 * trace that is being written is never displaced: that fails, with EBUSY.
 */
bool output_publish(struct output *output, enum output_policy policy, struct error *err);
/* Syncs the file that is to become NAME.old. */
void output_sync_earlier(const struct output *output);
/* Publishes it as NAME.pidPID, or a name like it that is free, and changes its path to that. */
bool output_publish_aside(struct output *output, struct error *err);
