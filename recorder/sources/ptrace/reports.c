#include "recorder/sources/ptrace/reports.h"

#include <sys/wait.h>

#include "base/io.h"

#define FEW_THREADS 256
#define REST_PER_SEARCH 4

void reports_expect(struct reports *reports, pid_t tid)
{
	size_t at = 0;

	while (at < LIKELY_THREADS - 1 && reports->likely[at] != tid)
		at++;
	memmove(reports->likely + 1, reports->likely, at * sizeof(tid));
	reports->likely[0] = tid;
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

bool reports_peek(struct reports *reports, size_t threads, siginfo_t *info)
{
	uint64_t start;

	reports->is_search_owed = false;
	if (threads <= FEW_THREADS)
		return peek_at(P_ALL, 0, info);
	for (size_t i = 0; i < LIKELY_THREADS; i++)
		if (reports->likely[i] && peek_at(P_PID, reports->likely[i], info))
			return true;
	reports->is_search_owed = monotonic_ns() < reports->search_at;
	if (reports->is_search_owed)
		return false;
	start = clock_ns(CLOCK_THREAD_CPUTIME_ID);
	if (peek_at(P_ALL, 0, info))
		return true;
	reports->search_at =
		monotonic_ns() + (clock_ns(CLOCK_THREAD_CPUTIME_ID) - start) * REST_PER_SEARCH;
	return false;
}

uint64_t reports_due(const struct reports *reports)
{
	return reports->is_search_owed ? reports->search_at : UINT64_MAX;
}
