/*
 * Walks a stack from the innermost frame outward. It never invents a frame: a step that unwind
 * information does not vouch for is a guess, which the function's own code must bear out. What
 * rests on a guess alone is kept only if the walk goes on to the root or to the end of the copy.
 */
#pragma once

#include "base/range.h"
#include "base/vec.h"
#include "dso/unwind/table.h"

/* A range of executable memory. */
struct code_range {
	struct range range;
	uint64_t offset;	    /* of its start */
	struct unwind_table *table; /* NULL if it has no file that can be read */
	void *owner;		    /* the caller's own */
	bool is_generated; /* by a JIT, which keeps frame pointers unless it shows otherwise */
};

struct walked_frame {
	void *owner; /* NULL if no code is known there; then `offset` is the address */
	uint64_t offset;
	uint64_t sp; /* while it ran, or at its call; 0 beyond the copy of the stack */
	bool exact;
	uint32_t note; /* of the runtime that stepped over it, for itself; else 0 */
};

enum walk_end {
	WALK_ROOT,
	WALK_OFF_STACK,
	WALK_NO_RULE,
	WALK_INVALID,
	WALK_TOO_DEEP,
	WALK_NO_MEMORY,
};

struct stack_walk {
	struct unwind_state state;
	/* False if there is no code at the address. */
	bool (*find_code)(void *context, uint64_t address, struct code_range *code);
	void *context;
	/* Optional: the return addresses along the frame pointers, for where the copy ends. */
	const uint64_t *chain;
	size_t chain_length;
	bool chain_is_cut;
	bool is_precise; /* the hardware has named the instruction, which may have run */
	size_t most_frames;
	/* Optional: what generated code shows of its own frame. NULL if it cannot be read. */
	const struct rule *(*trace_generated)(void *context, uint64_t address, bool exact);
	/*
	 * Optional: has the runtime that generated the frame's code move the state to the caller,
	 * which is then no guess. False, with nothing changed, if no runtime knows that code.
	 */
	bool (*step_generated)(void *context, struct unwind_state *state,
			       struct walked_frame *frame, enum outcome *outcome);
	/* Optional. Whether its frame pointer is set there; false if no runtime knows the code. */
	bool (*has_frame_record)(void *context, uint64_t address, bool exact, bool *answer);
};

struct walked_frames {
	struct walked_frame *at;
	size_t len, cap;
};

/* Replaces `frames`, innermost first. */
enum walk_end walk_stack(const struct stack_walk *walk, struct walked_frames *frames);
