/* Preloaded, it has CLOCK_MONOTONIC run ten times as fast. */
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

int clock_gettime(clockid_t clock, struct timespec *time)
{
	if (syscall(SYS_clock_gettime, clock, time) != 0)
		return -1;
	if (clock == CLOCK_MONOTONIC) {
		time->tv_sec = time->tv_sec * 10 + time->tv_nsec / 100000000;
		time->tv_nsec = time->tv_nsec % 100000000 * 10;
	}
	return 0;
}
