#include "recorder/process/invitation.h"

#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/uio.h>
#include <sys/utsname.h>
#include <sys/wait.h>

#include "agent/system.h"

#define LOADER "/lib64/ld-linux-x86-64.so.2"
/* What gVisor says that it is. */
#define GVISOR_RELEASE "4.4.0"

static struct utsname system_name(void)
{
	struct utsname name = {};

	uname(&name);
	return name;
}

static bool is_gvisor(void)
{
	return streq(system_name().release, GVISOR_RELEASE);
}

/* It is beside us in a build folder, and an installation may have been moved. */
bool agent_locate(struct path *library, struct error *why_not)
{
	static const char *const places[] = { ".", AGENT_FROM_BINDIR };
	struct path program = path_of_program();

	/* Before that, a timer of CPU time raised its signal within system calls, and broke them.
	 */
	if (strverscmp(system_name().release, "5.10") < 0 && !is_gvisor())
		return fail(why_not, "the agent needs Linux 5.10");
	if (geteuid() && prctl(PR_GET_DUMPABLE) == 0)
		return fail(why_not, "the agent cannot reach a recorder that has capabilities");
	if (!*program.text)
		return fail(why_not, "cannot find the agent, as /proc does not say where we are");
	for (size_t i = 0; i < ARRAY_SIZE(places); i++)
		if (realpath(path_printf("%s/%s/" AGENT_LIBRARY, path_directory(program.text).text,
					 places[i])
				     .text,
			     library->text))
			return true;
	return fail(why_not, AGENT_LIBRARY " is not installed with %s", program.text);
}

/* Those that an ordinary program may never make. They need not succeed. */
static _Noreturn void make_calls(struct agent_memory *memory)
{
	struct sigevent event = { .sigev_notify = SIGEV_NONE };
	struct iovec own = { .iov_base = &event, .iov_len = 1 };
	int timer = 0;

	prctl(PR_SET_DUMPABLE, 0);
	signal(SIGSYS, SIG_DFL);
	sys(prctl, PR_SET_MM, PR_SET_MM_MAP);
	sys(fgetxattr, -1);
	sys(getcpu);
	sys(close_range, ~0U, ~0U, CLOSE_RANGE_UNSHARE);
	if (sys(timer_create, CLOCK_THREAD_CPUTIME_ID, &event, &timer) == 0 &&
	    sys(timer_settime, timer, 0, &(struct itimerspec){}) == 0 &&
	    sys(timer_delete, timer) == 0)
		memory->is_closed = false;
	memory->may_read_vm = sys(process_vm_readv, getpid(), &own, 1, &own, 1) == 1;
	_exit(0);
}

bool agent_try_calls(struct agent_memory *memory)
{
	pid_t child;

	memory->breaks_calls = is_gvisor();
	memory->may_read_vm = prctl(PR_GET_SECCOMP) <= 0 && !is_gvisor();
	if (memory->may_read_vm)
		return true;
	memory->is_closed = true;
	child = fork();
	if (child == 0)
		make_calls(memory);
	if (child > 0)
		TEMP_FAILURE_RETRY(waitpid(child, NULL, 0));
	return !memory->is_closed;
}

struct invitation agent_invitation(const char *library, int memory_fd, uint64_t memory_inode,
				   bool is_for_all)
{
	struct stat loader = {};

	stat(LOADER, &loader);
	return (struct invitation){ .fields = { [INVITATION_IS_FOR_ALL] = is_for_all,
						[INVITATION_RECORDER] = getpid(),
						[INVITATION_FD] = memory_fd,
						[INVITATION_INODE] = memory_inode,
						[INVITATION_LOADER_DEVICE] = loader.st_dev,
						[INVITATION_LOADER_INODE] = loader.st_ino },
				    .library = library };
}

/* program_inspect() goes by the calling process, so this one must be like us. */
static bool is_like_us(const struct invitation *invitation, pid_t pid)
{
	struct path root = path_printf("/proc/%d/root", pid);
	struct path memory = path_printf("%s", invitation_memory_path(invitation).text);
	struct rlimit space;
	struct stat owner;

	return stat(path_printf("/proc/%d/fd", pid).text, &owner) == 0 &&
	       owner.st_uid == geteuid() && owner.st_gid == getegid() &&
	       prlimit(pid, RLIMIT_AS, NULL, &space) == 0 &&
	       (space.rlim_cur == RLIM_INFINITY || invitation->fields[INVITATION_HEAP_RUN]) &&
	       path_is_same_file(path_printf("/proc/%d/ns/user", pid).text, "/proc/self/ns/user") &&
	       path_is_same_file(path_printf("%s" LOADER, root.text).text, LOADER) &&
	       path_is_same_file(path_printf("%s%s", root.text, invitation->library).text,
				 invitation->library) &&
	       path_is_same_file(path_printf("%s%s", root.text, memory.text).text, memory.text);
}

bool agent_invite_stopped(const struct invitation *invitation, pid_t pid, const char *preload,
			  struct buffer *entries)
{
	struct path file = path_printf("/proc/%d/exe", pid);
	struct program program = program_inspect(
		invitation, (struct execution){ .directory = AT_FDCWD, .path = file.text });
	struct invitation own = *invitation;
	AUTO_FREE void *room = NULL;
	clockid_t clock;

	if (program.verdict != PROGRAM_INVITED || !is_like_us(invitation, pid) ||
	    clock_getcpuclockid(pid, &clock) != 0)
		return false;
	own.fields[INVITATION_CPU_NS] = clock_ns(clock);
	own.fields[INVITATION_IS_ANNOUNCED] = true;
	program.preload = preload ?: "";
	room = malloc(invitation_size(&own, &program, NULL));
	if (!room)
		return false;
	for (char **entry = invitation_extend(&own, &program, NULL, room); *entry; entry++)
		buffer_bytes(entries, *entry, strlen(*entry) + 1);
	return !entries->failed;
}
