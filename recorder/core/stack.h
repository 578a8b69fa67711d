/* Turns what a source captured of a thread into the frames of a sample. */
#pragma once

#include "dso/unwind/walk.h"
#include "recorder/core/embedder.h"
#include "recorder/core/tasks.h"
#include "recorder/host/store_worker.h"

struct addresses {
	const uint64_t *at;
	size_t len;
};

struct capture {
	uint64_t time, weight;
	uint32_t event, cpu, pid, tid;
	uint64_t ip;
	bool in_kernel;
	bool in_guest;	/* or in a hypervisor: its addresses are not this machine's */
	bool has_stack; /* if not, nothing below is set */
	struct addresses kernel_chain, user_chain; /* each starts with its innermost address */
	bool kernel_chain_is_cut, user_chain_is_cut;
	bool user_chain_is_lost;  /* there are user frames, and they are not known */
	struct unwind_state user; /* its arch is NULL if there are no registers */
};

struct stack_builder {
	struct kernel *kernel;
	struct keeper *keeper;
	struct embedder *embedder;
	struct walked_frames walked;
	VEC(struct frame) frames;
	uint64_t overruns; /* walks that went beyond the copy of the stack */
};

/* Sets the sample's frames, which last until the next call, and its end. */
bool stack_build(struct stack_builder *builder, const struct capture *capture,
		 struct process *process, struct sample *sample, struct error *err);
/* For frames that were kept and are written again, perhaps in a later segment than they were built.
 */
bool stack_restate(struct stack_builder *builder, const struct frame *frames, size_t depth,
		   struct error *err);
void stack_builder_free(struct stack_builder *builder);
