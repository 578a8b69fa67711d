/* What a source has captured of a thread at one moment. */
#pragma once

#include "dso/unwind/walk.h"
#include "recorder/core/cause.h"

/* A stack has room for so many of the user's, and as many of the kernel's. */
#define MOST_FRAMES_OF_A_MODE (MAX_STACK_DEPTH / 2)

/* Of x86: the flag behind `will_resume`, and the bit that asks perf events for the flags. */
#define RESUME_FLAG 0x10000
#define PERF_X86_FLAGS 9

struct addresses {
	const uint64_t *at;
	size_t len;
};

struct capture {
	uint64_t time, weight;
	uint32_t event, cpu, pid, tid;
	struct attributes attributes;	/* of those that its event has; the rest are as usual */
	const struct wait_cause *cause; /* of blocked time, or NULL; a copy has no waker's stack */
	uint64_t ip;
	bool will_resume; /* its instruction has faulted, or is partway through its repetitions */
	bool is_precise;  /* the hardware has named the very instruction */
	bool is_in_agent; /* whose frames are left out */
	bool in_kernel;
	bool in_guest;	/* or in a hypervisor: its addresses are not this machine's */
	bool has_stack; /* if not, nothing below is set */
	struct addresses kernel_chain, user_chain; /* each starts with its innermost address */
	bool kernel_chain_is_cut, user_chain_is_cut;
	bool user_chain_is_lost;      /* there are user frames, and they are not known */
	struct unwind_state user;     /* its arch is NULL if there are no registers */
	struct cursor runtime_frames; /* an interpreter's, for its runtime; not to be trusted */
};

/* One block to free(), with all that it points to. NULL when out of memory. */
struct capture *capture_copy(const struct capture *from);

static inline bool capture_is_wait(const struct capture *capture)
{
	return capture->attributes.values[ATTRIBUTE_STATE] >= STATE_BLOCKED;
}

/* A kernel thread has none, and nor has the idle task. */
static inline bool capture_has_user_frames(const struct capture *capture)
{
	return capture->has_stack && !capture->in_guest && !capture->kernel_chain_is_cut &&
	       !capture->user_chain_is_lost &&
	       (!capture->in_kernel || capture->user.arch || capture->user_chain.len);
}

static inline struct addresses capture_kernel_frames(const struct capture *capture)
{
	struct addresses chain = capture->kernel_chain;

	if (!capture->in_kernel || capture->in_guest)
		return (struct addresses){};
	chain.len = MIN(chain.len, MOST_FRAMES_OF_A_MODE);
	return chain.len ? chain : (struct addresses){ .at = &capture->ip, .len = 1 };
}
