/*
 * The kernel gives a traced program none of the privileges that its file confers: another user,
 * another group or capabilities. Such a program is executed once more, untraced.
 */
#pragma once

#include "recorder/sources/ptrace/registers.h"

/* For a thread that is stopped at the end of exec. */
bool privilege_was_withheld(pid_t tid);
/* Lets go of it. False if it cannot be made to execute its program again, and is still traced. */
bool privilege_restore(pid_t tid, const struct thread_registers *registers);
