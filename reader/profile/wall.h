/* Whose cost a wait is. */
#pragma once

#include "reader/profile/profile.h"
#include "reader/trace/wall.h"

/*
 * The frame of a bucket's stack whose self cost it is: the innermost, unless it is a wait. All
 * waits end in the same few functions, so they count to the program's own function that made the
 * call.
 */
size_t bucket_self_depth(const struct profile *profile, const struct bucket *bucket,
			 const struct frame_list *stack);
