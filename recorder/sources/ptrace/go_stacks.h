/*
 * Finds the stacks of a stopped thread of Go's: that of its goroutine, and that of the system, on
 * which the runtime and C code run. It only says which memory is worth copying.
 */
#pragma once

#include "base/range.h"
#include "recorder/sources/ptrace/thread.h"

/* The parts that are in use. Either is empty if it is not known. */
struct go_stacks {
	struct range current, other;
};

bool go_is_program_of(pid_t tid);
struct go_stacks go_stacks_find(pid_t tid, const struct thread_registers *registers);
