/*
 * The stack of a thread that is off its CPU. Root gets the native one at each switch. The rest must
 * be read from outside: for other users the native stack, and for all the Python frames. Such a
 * look counts only once the records of switches have shown that the thread did not run meanwhile.
 */
#pragma once

#include "recorder/sources/source.h"

/* What the threads share. */
struct wait_stacks {
	struct pipeline *pipeline;
	const struct sampling *sampling;
	struct map pythons; /* by pid */
	struct buffer native_copy, python_copy;
	bool come_with_switches, was_denied;
};

/* A zeroed one is empty. */
struct wait_stack {
	struct kept_stack kept;
	bool is_known;
	struct capture *at_switch; /* while `kept` lacks its Python frames */
	struct capture *look;	   /* its time is when it began */
	uint64_t look_ended_at;
	uint64_t look_program; /* the Python that it expected to find */
	bool look_is_of_this_wait;
	bool is_hopeless; /* until the next wait */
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
/* `state` is the last that is known. A thread that was running then may be blocked by now. */
bool wait_stack_look(struct wait_stacks *all, struct wait_stack *stack, struct task task,
		     enum thread_state state, struct error *err);
/* The thread did not run in that range of time. A look from within it completes the stack. */
bool wait_stack_confirm(struct wait_stacks *all, struct wait_stack *stack, struct range time,
			struct error *err);
/* The wait is over. */
void wait_stack_reset(struct wait_stack *stack);
void wait_stack_free(struct wait_stack *stack);
