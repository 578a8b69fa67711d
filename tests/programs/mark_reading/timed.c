/*
 * timed COUNT NS STEP: spans that last exactly NS, NS + STEP and so on, 1 ms apart. It has a clock
 * of its own, which the library reads when it writes a trace by itself.
 */
#include <stdlib.h>
#include <sys/prctl.h>
#include <time.h>
#include <tr/mark.h>

static long long now = 1000000000;

int clock_gettime(clockid_t clock, struct timespec *time) /* NOLINT: libc's names are reserved */
{
	(void)clock;
	*time = (struct timespec){ now / 1000000000, now % 1000000000 };
	return 0;
}

int main(int argc, char **argv)
{
	if (argc != 4)
		return 1;
	prctl(PR_SET_NAME, "timed");
	tr_span_end(job, stray);
	for (long i = 0; i < strtol(argv[1], NULL, 10); i++) {
		tr_span_begin(job, step);
		now += strtol(argv[2], NULL, 10) + i * strtol(argv[3], NULL, 10);
		tr_span_end(job, step);
		tr_counter(job, depth, i - 5);
		now += 1000000;
	}
	return 0;
}
