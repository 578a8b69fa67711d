/*
 * Go's runtime leaves a goroutine's stack for the thread's own to run C, to grow that stack, and
 * for much of its own work. Only the frame pointer leads back.
 */
#pragma once

#include "dso/unwind/walker.h"

/* For the current frame, which switches stacks. NULL if no goroutine waits for it. */
const struct rule *go_switch_rule(struct unwinder *walker, union rule_draft *draft);
/*
 * A function that switches without a frame record leaves its caller's in the frame pointer, and
 * that leads one step too far. Adds what lies between `from` and the current site.
 */
bool go_switch_add_skipped(struct unwinder *walker, const struct frame_site *from, uint64_t fp);

/* That of the current frame, which may have been interrupted before it made its record. */
enum go_role go_role_now(const struct unwinder *walker);

/* Whether the runtime has let go of the goroutine, whose stack may have changed since. */
static inline bool go_switch_is_final(const struct unwinder *walker)
{
	return walker->site.rule->go_role == GO_GROWS_STACK && walker->has_left_goroutine;
}

/*
 * Around a call of duffzero or duffcopy, a function makes a record below the stack pointer, which
 * is in no copy. Moves from that to the function's own.
 */
bool go_switch_pass_low_record(const struct unwinder *walker, uint64_t *record);
