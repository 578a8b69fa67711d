/* Finds, for each call of the evaluation loop in a Python stack, its frame in the native one. */
#pragma once

#include "dso/unwind/walk.h"
#include "recorder/runtimes/python/interpreter.h"
#include "recorder/runtimes/python/parse.h"

/* Whether the native frame of that index is the evaluation loop's. */
bool placement_is_loop(const struct interpreter *interpreter, const struct walked_frames *native,
		       size_t index);
/*
 * Replaces `places` by an index for each loop, which never decreases. It is the number of native
 * frames for a loop that lies beyond their cut. False when out of memory.
 */
bool placement_find(struct interpreter *interpreter, const struct python_stack *stack,
		    const struct walked_frames *native, bool is_whole, struct indices *places);
