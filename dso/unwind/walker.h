/* A walk in progress, as its parts share it. */
#pragma once

#include "dso/unwind/walk.h"

/* What is known of one frame's address. */
struct frame_site {
	struct code_range code;
	uint64_t offset;
	bool exact;
	const struct rule *rule;
};

struct unwinder {
	const struct stack_walk *walk;
	const struct arch *arch;
	struct unwind_state state;
	struct frame_site site;
	struct walked_frames *frames;
	size_t doubted; /* the frame, counted from 1, whose rule is to be passed over; or 0 */
	size_t sure;	/* the frames that need no confirming; 0 while there has been no guess */
	bool sp_is_guessed;
	bool is_bare; /* the current frame is yet to be built, by the function that it called */
	bool has_left_goroutine; /* it has passed Go's scheduler */
	size_t prefetched;	 /* bytes of the stack */
	bool out_of_memory;
};

/* Moves the site to an address. It keeps its range of code, as most callers are in the same one. */
bool walker_find_site(struct unwinder *walker, uint64_t address, bool exact,
		      struct frame_site *site);
/* False when out of memory, or of room. */
bool walker_add_frame(struct unwinder *walker, const struct frame_site *site, uint64_t sp);

static inline bool site_follows_call(const struct frame_site *site)
{
	return site->rule->follows_call || site->rule->kind == RULE_SIGNAL;
}

static inline uint64_t walker_register(const struct unwinder *walker, unsigned number)
{
	return walker->state.registers.value[number];
}

static inline void walker_start_guessing(struct unwinder *walker)
{
	if (!walker->sure)
		walker->sure = walker->frames->len;
}
