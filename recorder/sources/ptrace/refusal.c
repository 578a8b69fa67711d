#include "recorder/sources/ptrace/refusal.h"

#include <errno.h>
#include <linux/capability.h>

#include "recorder/process/proc.h"
#include "recorder/sources/ptrace/thread.h"

#define YAMA_SCOPE "/proc/sys/kernel/yama/ptrace_scope"

/* Of any of its threads, or 0. */
static unsigned long find_tracer(pid_t pid)
{
	AUTO_VEC struct indices tids = {};
	unsigned long tracer = 0;

	proc_list(path_printf("/proc/%d/task", pid), &tids);
	for (size_t i = 0; i < tids.len && !tracer; i++) {
		AUTO(buffer_free) struct buffer status = proc_status((pid_t)tids.at[i]);

		proc_status_last(&status, "TracerPid", &tracer);
	}
	return tracer;
}

/* The real, the effective and the saved id must all be ours. */
static bool has_other_id(const struct buffer *status, const char *label, unsigned long own)
{
	char *at = (char *)proc_status_field(status, label);

	for (int i = 0; i < 3 && *at; i++)
		if (strtoul(at, &at, 10) != own)
			return true;
	return false;
}

static bool may_trace_all(void)
{
	AUTO(buffer_free) struct buffer status = proc_status(getpid());

	return strtoull(proc_status_field(&status, "CapEff"), NULL, 16) >> CAP_SYS_PTRACE & 1;
}

static bool is_undumpable(pid_t pid)
{
	char first;

	return readlink(path_printf("/proc/%d/exe", pid).text, &first, 1) < 0 && errno == EACCES;
}

struct error ptrace_explain(pid_t pid, int refusal)
{
	AUTO(buffer_free) struct buffer status = proc_status(pid);
	unsigned long tracer = find_tracer(pid), parent = 0;
	bool is_limited = refusal == EPERM && !may_trace_all();
	struct error cause;
	long scope = 0;

	read_number(YAMA_SCOPE, &scope);
	proc_status_last(&status, "PPid", &parent);
	if (!REGISTERS_ARE_SUPPORTED)
		error_set(&cause, "only on x86-64 can tr sample with ptrace");
	else if (refusal == ESRCH)
		error_set(&cause, "process %d has ended", pid);
	else if (refusal == EPERM && tracer)
		error_set(&cause, "process %d is already traced, by %lu", pid, tracer);
	else if (is_limited &&
		 (has_other_id(&status, "Uid", getuid()) || has_other_id(&status, "Gid", getgid())))
		error_set(&cause, "process %d belongs to another user or group; record as root",
			  pid);
	else if (is_limited && is_undumpable(pid))
		error_set(&cause, "process %d is not dumpable, or has capabilities; record as root",
			  pid);
	else if (scope > 2)
		error_set(&cause, "kernel.yama.ptrace_scope=%ld forbids it", scope);
	else if (is_limited && scope > (parent == (unsigned long)getpid()))
		error_set(
			&cause,
			"kernel.yama.ptrace_scope=%ld forbids it; record as root, or after 'sudo sysctl kernel.yama.ptrace_scope=0'",
			scope);
	else if (refusal == EPERM || refusal == EACCES || refusal == ENOSYS)
		error_set(
			&cause,
			"%s; a seccomp filter may be in the way, and a container may need '--cap-add SYS_PTRACE'",
			strerror(refusal));
	else
		error_set(&cause, "%s", strerror(refusal));
	return cause;
}
