/*
 * System calls without libc. They leave errno alone, are no cancellation points, and pass by the
 * interceptors of sanitizers and of other preloaded libraries. A failure is a negated errno.
 */
#pragma once

#include <errno.h>
#include <sys/syscall.h>
#include <time.h>

#include "base/clock.h"

static inline long system_call(long number, long a, long b, long c, long d, long e, long f)
{
#ifdef __x86_64__
	register long r10 __asm__("r10") = d, r8 __asm__("r8") = e, r9 __asm__("r9") = f;

	__asm__ volatile("syscall"
			 : "+a"(number)
			 : "D"(a), "S"(b), "d"(c), "r"(r10), "r"(r8), "r"(r9)
			 : "rcx", "r11", "memory");
	return number;
#else
	long result = syscall(number, a, b, c, d, e, f);

	return result == -1 ? -errno : result;
#endif
}

#define SYS_ARGUMENTS(number, a, b, c, d, e, f, ...)                                               \
	system_call(number, (long)(a), (long)(b), (long)(c), (long)(d), (long)(e), (long)(f))
/* sys(name, arguments...) */
#define sys(name, ...) SYS_ARGUMENTS(SYS_##name, ##__VA_ARGS__, 0, 0, 0, 0, 0, 0)

static inline uint64_t sys_clock(int clock)
{
	struct timespec now = {};

	sys(clock_gettime, clock, &now);
	return timespec_ns(now);
}

static inline void *pointer_to(uint64_t address)
{
	return (void *)(uintptr_t)address; /* NOLINT(performance-no-int-to-ptr) */
}

/* As libc would return it. */
static inline long sys_result(long result)
{
	if (result >= 0)
		return result;
	errno = (int)-result;
	return -1;
}
