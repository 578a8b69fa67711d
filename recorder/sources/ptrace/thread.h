/* A traced thread's memory and registers: all that the tracer knows of an architecture. */
#pragma once

#include "dso/unwind/state.h"
#include "recorder/process/peek.h"
#include "recorder/process/proc.h"

/*
 * Elsewhere a call's first argument is lost by the time that the thread stops, so a call that the
 * stop cut short cannot be made again, and sampling would change what the program does.
 */
#ifdef __x86_64__
#define REGISTERS_ARE_SUPPORTED true
#else
#define REGISTERS_ARE_SUPPORTED false
#endif

struct thread_registers {
	struct x86_64_registers { /* the kernel's struct user_regs_struct */
		uint64_t r15, r14, r13, r12, rbp, rbx, r11, r10, r9, r8, rax, rcx, rdx, rsi, rdi;
		uint64_t orig_rax, rip, cs, eflags, rsp, ss, fs_base, gs_base, ds, es, fs, gs;
	} raw;
	unsigned word;
};

/* A system call that a thread is entering or leaving. */
struct raw_syscall {
	long number;
	uint64_t args[6];
	int64_t result;
};

/* Two numbers of `word` bytes each, as in an iovec or a timespec. */
bool peek_pair(pid_t tid, uint64_t address, unsigned word, uint64_t pair[2]);
/* Writes whole longs into a stopped thread, even into its code. */
bool poke(pid_t tid, uint64_t address, const void *from, size_t size);

struct thread_registers registers_of(const struct x86_64_registers *raw);
bool registers_read(pid_t tid, struct thread_registers *registers);
bool registers_write(pid_t tid, const struct thread_registers *registers);
/* Sets all but the stack. The arch stays NULL for a program that cannot be unwound. */
void registers_to_state(const struct thread_registers *registers, struct unwind_state *state);

/* Whether the stop found the thread in a system call or a fault, and not in its own code. */
bool registers_are_in_kernel(pid_t tid, const struct thread_registers *registers);
/* False outside a call. */
bool registers_call(const struct thread_registers *registers, struct raw_syscall *call);
/* These three resume from `registers`. This ends the call so, or has the kernel restart it. */
void registers_return(pid_t tid, struct thread_registers registers, int64_t result);
/* The same, and later stops will not find the thread in a call. */
void registers_leave(pid_t tid, struct thread_registers registers, int64_t result);
/* Goes back to the instruction that made the call, to make this one. */
void registers_repeat(pid_t tid, struct thread_registers registers, const struct raw_syscall *call);
/* For a thread that is entering a call. */
void registers_set_first_argument(pid_t tid, struct thread_registers registers, uint64_t value);
/* Overwrites the start of a program that has yet to run, so that it calls execve with these. */
bool registers_execute(pid_t tid, struct thread_registers registers, uint64_t path,
		       uint64_t arguments, uint64_t environment);
