/*
 * gVisor raises a timer's signal whenever it likes, and so now and then breaks a call that has just
 * begun to wait. Such a call is made again, with the little of its timeout that it had used. Of a
 * write that it cuts short, the rest is made.
 */
#pragma once

#include <signal.h>

/* For our signal, if no handler of the program's can have run on the stack that we are on. */
void restart_broken_call(ucontext_t *context);
