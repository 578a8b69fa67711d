/* Reads a thread's stack from outside, without stopping or waking it. */
#pragma once

#include "base/buffer.h"
#include "base/map.h"
#include "recorder/core/capture.h"

enum peek_result {
	PEEKED,
	PEEK_MISSED, /* it is running, or gone */
	PEEK_DENIED,
};

/*
 * For a thread that is blocked, which the capture names. It gets the stack pointer and the address,
 * which are all the registers that /proc has, and a stack that lies in `copy`.
 */
enum peek_result peek_blocked(struct capture *capture, struct buffer *copy);
/*
 * The kernel's copy of a stack ends at the first page that was never used, as in a large array.
 * Reading such pages maps the shared page of zeros there, so that later copies get past them.
 * `known` remembers where that was done.
 */
void peek_fill_holes(const struct capture *capture, struct map *known);
