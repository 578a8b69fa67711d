/* The rules for one program's generated code, worked out from that code while it can be read. */
#pragma once

#include "dso/unwind/rule.h"
#include "recorder/runtimes/jit/process.h"

struct jit_frames {
	VEC(struct jit_frame) known;
	struct map numbers; /* by address and exactness: an index plus 1 */
	struct rule_pool rules;
};

/* NULL if the code cannot be read, and never could. The rule lasts until the frames are freed. */
const struct rule *jit_frames_rule(struct jit_frames *frames, struct jit_process *process,
				   const struct arch *arch, uint64_t address, bool exact,
				   uint64_t time);
void jit_frames_free(struct jit_frames *frames);
