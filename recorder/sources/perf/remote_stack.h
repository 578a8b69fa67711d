/* Reads a thread's stack from outside, without stopping or waking it. */
#pragma once

#include "base/buffer.h"
#include "base/map.h"
#include "recorder/core/capture.h"
#include "recorder/sources/waits/blocked_call.h"

enum remote_stack_result {
	REMOTE_STACK_COPIED,
	REMOTE_STACK_MISSED, /* it is running, or gone */
	REMOTE_STACK_DENIED,
};

/*
 * For a thread that is blocked, which the capture names. It gets the stack pointer and the address,
 * which are all the registers that /proc has.
 */
enum remote_stack_result remote_stack_locate(struct capture *capture, struct blocked_call *call);
/* Gives such a capture a stack, which lies in `copy`. */
enum remote_stack_result remote_stack_copy(struct capture *capture, struct buffer *copy);
/*
 * The kernel's copy of a stack ends at the first page that was never used, as in a large array.
 * Reading such pages maps the shared page of zeros there, so that later copies get past them.
 * `known` remembers where and when that was done. True if the capture may have ended at such a
 * hole.
 */
bool remote_stack_fill_holes(const struct capture *capture, struct map *known);
