/*
 * Where a binary result goes. A file takes its name only when it is published.
 * Under sudo it belongs to the user who called.
 */
#pragma once

#include "base/draft.h"
#include "base/error.h"

struct output {
	struct draft draft; /* to write to, and to close in the end */
	struct path path;   /* as it was given */
	struct path name;   /* in the draft's directory, where any links have led */
};

enum output_policy {
	OUTPUT_REPLACE,
	OUTPUT_KEEP_OLD, /* an earlier file becomes NAME.old */
};

/*
 * "-" is standard output. A pipe or a device is written to as it is. A link or a FIFO that another
 * user has planted is refused.
 */
bool output_open(struct output *output, const char *path, struct error *err);
/* Does nothing the second time. */
bool output_publish(struct output *output, enum output_policy policy, struct error *err);
