/* The roots of stacks that no unwind information marks. */
#pragma once

#include "dso/unwind/walker.h"

bool root_is_program_start(const struct unwinder *walker);
/* The C library's functions that call main and threads' functions are as good as a root. */
bool root_ends_thread(const struct frame_site *site);
/*
 * Who makes a fiber gives its first function a return address of 0, or of code that never returns.
 * This is for when `rule` has led from the frame `from` to no caller. It may add the root's frame.
 */
bool root_reach_fibers(struct unwinder *walker, const struct frame_site *from,
		       const struct rule *rule);
/* The same, for when no rule has been found for the current frame. */
bool root_starts_fiber(struct unwinder *walker);
