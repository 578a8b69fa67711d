/* Signal handlers for an aarch64 program under qemu-user, which return as they do under Linux. */
#pragma once

#ifdef __aarch64__
#include <stdint.h>
#include <sys/syscall.h>
#include <unistd.h>

#define RESTORER_FLAG 0x04000000

/* The kernel's is in the vdso, with no unwind information either. The emulator's is in no file. */
__attribute__((visibility("hidden"))) void restorer(void);
__asm__(".text\nnop\n.type restorer, %function\nrestorer: mov x8, #139\nsvc #0\n.size restorer, 8");

static void set_action(int number, const struct sigaction *action)
{
	uint64_t raw[] = { (uintptr_t)action->sa_handler, action->sa_flags | RESTORER_FLAG,
			   (uintptr_t)restorer, 0 };

	syscall(SYS_rt_sigaction, number, raw, NULL, sizeof(uint64_t));
}
#endif
