/*
 * Sleeps and works by turns. Prints, in nanoseconds, the time off the CPU in each kind of sleep,
 * the wall time of the work, its CPU time, and the wall time of the long sleeps.
 */
#include <linux/perf_event.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "spin.h"

static long long now(clockid_t clock)
{
	struct timespec time;

	clock_gettime(clock, &time);
	return time.tv_sec * 1000000000LL + time.tv_nsec;
}

/*
 * Steal time that the host reports is left out of the thread's CPU clock, and would pass for sleep.
 * The task clock counts it.
 */
static long long time_off_cpu(void)
{
	static struct perf_event_attr attr = { PERF_TYPE_SOFTWARE, sizeof(attr),
					       PERF_COUNT_SW_TASK_CLOCK, .exclude_kernel = 1 };
	static int task_clock;
	long long on_cpu;

	task_clock = task_clock ?: (int)syscall(SYS_perf_event_open, &attr, 0, -1, -1, 0);
	if (read(task_clock, &on_cpu, sizeof(on_cpu)) != sizeof(on_cpu))
		abort();
	return now(CLOCK_MONOTONIC) - on_cpu;
}

KEEP long long nap(long us)
{
	long long start = time_off_cpu();

	usleep(us);
	return time_off_cpu() - start;
}

KEEP long long doze(long us)
{
	long long start = time_off_cpu();

	for (int i = 0; i < 20; i++)
		usleep(us / 20);
	return time_off_cpu() - start;
}

KEEP long long compute(long ms)
{
	long long start = now(CLOCK_MONOTONIC);

	SPIN(ms);
	return now(CLOCK_MONOTONIC) - start;
}

/* Arguments: rounds, then milliseconds a round of one sleep, of many short ones, and of work. */
int main(int argc, char **argv)
{
	long long napped = 0, dozed = 0, computed = 0, in_naps = 0;

	for (long round = argc == 5 ? atol(argv[1]) : 0; round > 0; round--) {
		long long start = now(CLOCK_MONOTONIC);

		napped += atol(argv[2]) ? nap(atol(argv[2]) * 1000) : 0;
		in_naps += now(CLOCK_MONOTONIC) - start;
		dozed += atol(argv[3]) ? doze(atol(argv[3]) * 1000) : 0;
		computed += compute(atol(argv[4]));
	}
	printf("%lld %lld %lld %lld %lld\n", napped, dozed, computed, now(CLOCK_PROCESS_CPUTIME_ID),
	       in_naps);
	return 0;
}
