#include "recorder/sources/ptrace/stop_finder.h"

#include <sys/wait.h>

#include "base/io.h"

#define FEW_THREADS 256
#define REST_PER_SEARCH 4

void stop_finder_expect(struct stop_finder *finder, pid_t tid)
{
	size_t at = 0;

	while (at < LIKELY_THREADS - 1 && finder->likely[at] != tid)
		at++;
	memmove(finder->likely + 1, finder->likely, at * sizeof(tid));
	finder->likely[0] = tid;
}

static bool peek_at(idtype_t type, pid_t tid, siginfo_t *info)
{
	int status;

	info->si_pid = 0;
	if (waitid(type, tid, info, WEXITED | WNOHANG | WNOWAIT | __WALL) != 0 || !info->si_pid)
		return false;
	/* gVisor's waitid() calls a stop a death by a signal that does not exist. */
	if (info->si_code != CLD_KILLED || info->si_status < NSIG)
		return true;
	if (waitpid(info->si_pid, &status, WNOHANG | __WALL) <= 0)
		return false;
	if (WIFSTOPPED(status)) {
		info->si_code = CLD_TRAPPED;
		info->si_status = status >> 8;
	}
	return true;
}

bool stop_finder_peek(struct stop_finder *finder, size_t threads, siginfo_t *info)
{
	uint64_t start;

	finder->is_search_owed = false;
	if (threads <= FEW_THREADS)
		return peek_at(P_ALL, 0, info);
	for (size_t i = 0; i < LIKELY_THREADS; i++)
		if (finder->likely[i] && peek_at(P_PID, finder->likely[i], info))
			return true;
	finder->is_search_owed = monotonic_ns() < finder->search_at;
	if (finder->is_search_owed)
		return false;
	start = clock_ns(CLOCK_THREAD_CPUTIME_ID);
	if (peek_at(P_ALL, 0, info))
		return true;
	finder->search_at =
		monotonic_ns() + (clock_ns(CLOCK_THREAD_CPUTIME_ID) - start) * REST_PER_SEARCH;
	return false;
}

uint64_t stop_finder_due(const struct stop_finder *finder)
{
	return finder->is_search_owed ? finder->search_at : UINT64_MAX;
}
