/* The ways of letting go of a thread that is stopped at the end of exec, before its program runs.
 */
#pragma once

#include "recorder/sources/ptrace/thread.h"

struct invitation;

/*
 * The kernel gives a traced program none of the privileges that its file confers: another user,
 * another group or capabilities. Such a program is executed once more, untraced.
 */
bool privilege_was_withheld(pid_t tid);
/* Lets go of it. False if it cannot be made to execute its program again, and is still traced. */
bool privilege_restore(pid_t tid, const struct thread_registers *registers);

/* Gives it the environment that loads the agent. False if the agent cannot go there. */
bool exec_invite_agent(pid_t pid, struct thread_registers registers,
		       const struct invitation *invitation);
