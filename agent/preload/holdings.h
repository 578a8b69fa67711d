/*
 * The signal stack and the timer that the agent holds for each thread. They are listed, so that one
 * thread can give back those of all.
 */
#pragma once

#include <signal.h>

#include "base/util.h"

/* A thread's own stack may have no room for a signal. Its `ss_sp` is NULL on failure. */
stack_t signal_stack_new(void);
void signal_stack_free(stack_t stack);

/* Of the calling thread's CPU time. Its id, or a negated errno. */
int thread_timer_new(uint32_t tid);
void thread_timer_free(int timer);

void holdings_after_fork(void);
/* Deletes the timers, and may leave only the top of each stack. Nothing is made or freed
 * afterwards.
 */
void holdings_release(bool can_stacks_grow);
