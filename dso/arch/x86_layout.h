/* Reads a function's frame off the machine that has run a way through it. */
#pragma once

#include "dso/arch/x86_machine.h"

enum x86_exit {
	EXIT_KNOWN,
	EXIT_UNKNOWN,
	EXIT_OF_ANOTHER, /* the way has run on into the next function */
};

/* The frame as it was at the start, for a machine that is about to return or jump to `target`. */
enum x86_exit x86_layout_from_exit(struct x86_machine *machine, struct term target,
				   struct frame_layout *layout);
/* The frame as it is now, for a machine that started at the function's entry. */
bool x86_layout_from_entry(const struct x86_machine *machine, struct frame_layout *layout);
