/*
 * The stack of a thread that is off its CPU, and what it waits for. Root gets the native stack at
 * the switch. The rest must be read from outside: for other users the native stack, and for all the
 * Python frames and the system call. Such a look counts only once the records of switches have
 * shown that the thread did not run meanwhile.
 */
#pragma once

#include "recorder/sources/source.h"
#include "recorder/sources/waits/blocked_call.h"

/* What the threads share. */
struct wait_stacks {
	struct pipeline *pipeline;
	const struct sampling *sampling;
	struct map pythons; /* by pid */
	struct call_reader *calls;
	/* The stack of a thread that is known to have been blocked all that time, or NULL. */
	const struct kept_stack *(*find_blocked)(const struct wait_stacks *all, uint32_t tid,
						 struct range time);
	struct buffer native_copy, python_copy;
	bool come_with_switches, was_denied;
};

struct look_timing {
	uint64_t period, duration;
};

struct wait_look {
	struct capture *capture; /* its time is when the look began */
	struct look_timing timing;
	uint64_t program;    /* the Python that it expected to find */
	uint64_t blocked_at; /* as far as the records had told */
	struct kept_cause cause;
};

/* A zeroed one is empty. */
struct wait_stack {
	struct kept_wait kept;
	uint64_t cause_sought_at, cause_seen_at; /* by a look, and by one that counted; or 0 */
	struct range holder_seen;		 /* by the last of those that found one */
	bool is_known;
	struct capture *at_switch;   /* while `kept` lacks its Python frames */
	VEC(struct wait_look) looks; /* for which the records have not come yet */
	bool is_hopeless;	     /* until the next wait */
	bool was_outside_python;
};

/* Whether there is a program whose waits need Python frames. */
bool wait_stacks_have_python(const struct wait_stacks *all);
bool wait_stacks_is_python(const struct wait_stacks *all, uint32_t pid);
void wait_stacks_forget_thread(struct wait_stacks *all, struct task task);
/* Lets go of programs that have ended. */
void wait_stacks_prune(struct wait_stacks *all);
void wait_stacks_clear(struct wait_stacks *all);

static inline bool wait_stack_is_complete(const struct wait_stack *stack)
{
	return stack->is_known && !stack->at_switch;
}

/* From the kernel's sample of a switch. */
bool wait_stack_take(struct wait_stacks *all, struct wait_stack *stack,
		     const struct capture *capture, struct error *err);

/* A chance to look at a thread. */
struct wait_turn {
	struct task task;
	enum thread_state state; /* the last that is known */
	bool is_late;	 /* that is from long ago, as another source holds the records back */
	uint64_t period; /* since its last turn */
	uint64_t blocked_at;
	bool is_for_cause; /* alone */
	bool is_hurried;   /* of the call, only what is cheap to know is wanted */
};

bool wait_stack_look(struct wait_stacks *all, struct wait_stack *stack, struct wait_turn turn,
		     struct error *err);
/*
 * The thread was in that state for all of that time. A look from within it completes the stack, and
 * gives its timing. One that finds another holder of the lock stops it: `changed_at` is then set,
 * and the look is taken once `cause_seen_at` is 0.
 */
bool wait_stack_confirm(struct wait_stacks *all, struct wait_stack *stack, enum thread_state state,
			struct range time, struct look_timing *timing, uint64_t *changed_at,
			struct error *err);
/*
 * If the holder of the lock was blocked during the last look that found it, it takes its stack. The
 * records up to that look must have been read. False when out of memory.
 */
bool wait_stack_follow_holder(struct wait_stacks *all, struct wait_stack *stack);
/* Drops the kernel's frames. */
void wait_stack_leave_kernel(const struct wait_stacks *all, struct wait_stack *stack);
/* The wait is over. */
void wait_stack_reset(struct wait_stack *stack);
void wait_stack_free(struct wait_stack *stack);
