/*
 * Where there is no perf_event_open, as under qemu-user, an aarch64 program samples itself. Each
 * dump on standard output is x0 to x30, sp, pc, a size, and that many bytes of stack.
 */
#pragma once

#ifdef __aarch64__
#include <stdint.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/uio.h>
#include <ucontext.h>
#include <unistd.h>

#define RESTORER_FLAG 0x04000000

extern char **environ;

/* The kernel's is in the vdso, with no unwind information either. The emulator's is in no file. */
__attribute__((visibility("hidden"))) void restorer(void);
__asm__(".text\nnop\n.type restorer, %function\nrestorer: mov x8, #139\nsvc #0\n.size restorer, 8");

static void set_action(int number, const struct sigaction *action)
{
	uint64_t raw[] = { (uintptr_t)action->sa_handler, action->sa_flags | RESTORER_FLAG,
			   (uintptr_t)restorer, 0 };

	syscall(SYS_rt_sigaction, number, raw, NULL, sizeof(uint64_t));
}

static void dump(int number, siginfo_t *info, void *context)
{
	mcontext_t *state = &((ucontext_t *)context)->uc_mcontext;
	uint64_t size = (uintptr_t)environ - state->sp;
	struct iovec parts[] = { { state->regs, 33 * sizeof(uint64_t) },
				 { &size, sizeof(size) },
				 { (void *)state->sp, size } };

	if (writev(STDOUT_FILENO, parts, 3) < 0)
		_exit(1);
}

static void start_sampling(void)
{
	sigaction(SIGALRM, &(struct sigaction){ .sa_sigaction = dump, .sa_flags = SA_SIGINFO },
		  NULL);
	setitimer(ITIMER_REAL, &(struct itimerval){ { 0, 500 }, { 0, 500 } }, NULL);
}
#endif
