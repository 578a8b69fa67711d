/* The agent's entry. It is linked to run before every other constructor, libc's too. */
#include <elf.h>
#include <sys/prctl.h>
#include <sys/resource.h>

#include "agent/preload/heap.h"
#include "agent/preload/holdings.h"
#include "agent/preload/mappings.h"
#include "agent/preload/objects.h"
#include "agent/preload/sampler.h"
#include "agent/preload/signals.h"

/* Below the main thread's stack the kernel leaves its limit free, or more. */
#define LARGEST_STACK (128 * MIB)

/* What pthread_atfork() stands for. */
int register_atfork(void (*prepare)(void), void (*parent)(void), void (*child)(void),
		    void *library) __asm__("__register_atfork");

static uint64_t auxiliary_value(char *const *environment_end, uint64_t type)
{
	for (const Elf64_auxv_t *at = (const void *)(environment_end + 1); at->a_type; at++)
		if (at->a_type == type)
			return at->a_un.a_val;
	return 0;
}

/* /proc/PID/environ goes by bounds that can only be set along with all others, as exec set them. */
static void set_environment_end(char **argv, char **environment, char **end, const char *last)
{
	const Elf64_Phdr *segments = pointer_to(auxiliary_value(end, AT_PHDR));
	struct prctl_mm_map map = { .start_code = UINT64_MAX,
				    .start_stack = (uintptr_t)(argv - 1),
				    .arg_start = (uintptr_t)*argv,
				    .arg_end = (uintptr_t)*environment,
				    .env_start = (uintptr_t)*environment,
				    .env_end = (uintptr_t)last,
				    .exe_fd = UINT32_MAX };
	uint64_t base = 0;

	for (size_t i = 0; segments && i < auxiliary_value(end, AT_PHNUM); i++) {
		uint64_t start = base + segments[i].p_vaddr, stop = start + segments[i].p_filesz;

		if (segments[i].p_type == PT_PHDR)
			base = (uintptr_t)segments - segments[i].p_vaddr;
		if (segments[i].p_type != PT_LOAD)
			continue;
		map.start_data = start;
		map.end_data = stop;
		if (segments[i].p_flags & PF_X) {
			map.start_code = MIN(map.start_code, start);
			map.end_code = stop;
		}
	}
	map.start_brk = map.brk = sys(brk);
	sys(prctl, PR_SET_MM, PR_SET_MM_MAP, &map, sizeof(map));
}

/*
 * Some runtimes find the auxiliary vector by walking past the environment. So the two words that
 * come free are made an entry of that, of the kind that means nothing.
 */
static void remove_invitation(char **argv, char **environment, char **end)
{
	char *first = end[-2], *last = end[-1];

	/* A tracer puts them elsewhere. */
	if (*argv && first > *argv) {
		set_environment_end(argv, environment, end, first);
		memset(first, 0, last + strlen(last) - first);
	}
	end[-2] = NULL;
	end[-1] = pointer_to(AT_IGNORE);
}

static void before_fork(void)
{
	child_has_left = !session_is_own();
}

static void after_fork(void)
{
	uint32_t parent = session.pid;

	this_thread.has_timer = false;
	session.entries = 0;
	session.has_threads = session.has_cpu_timer = false;
	holdings_after_fork();
	objects_after_fork();
	session.is_invited &= !session_has_left();
	if (!session.is_invited && !session.follows_heap)
		return;
	session.pid = sys(getpid);
	/* In a new pid namespace it has no parent, and its numbers mean nothing to the recorder. */
	if (!sys(getppid))
		session.is_invited = session.follows_heap = false;
	session.is_invited &= !session.samples_time || this_thread.signal_stack.ss_sp;
	mappings_forget();
	sampler_identify();
	if (session.is_invited && session.samples_time)
		sampler_start(AGENT_FORK, parent, 0, NULL);
	heap_after_fork();
}

/* A limit of 0 means nothing to gVisor, and on Linux leaves the thread without a timer. */
static bool can_take_signals(void)
{
	struct rlimit limit = {};
	uint64_t mask = 0;

	sys(prlimit64, 0, RLIMIT_SIGPENDING, NULL, &limit);
	sys(rt_sigprocmask, SIG_BLOCK, NULL, &mask, sizeof(mask));
	return this_thread.has_timer && !(mask & SIGNAL_BIT(AGENT_SIGNAL)) &&
	       (!limit.rlim_cur || limit.rlim_cur >= FEWEST_PENDING_SIGNALS);
}

static bool join(char **argv, char **end)
{
	struct rlimit limit = {};

	this_thread.signal_stack = signal_stack_new();
	/* The recorder takes a process that has its memory for one that can bear the signal. */
	if (session.samples_time)
		signals_start(auxiliary_value(end, AT_MINSIGSTKSZ));
	if (!this_thread.signal_stack.ss_sp || !session_join())
		return false;
	sys(prlimit64, 0, RLIMIT_STACK, NULL, &limit);
	this_thread.stack =
		(struct range){ .start = (uintptr_t)argv - MIN(limit.rlim_cur, LARGEST_STACK),
				.end = (uintptr_t)(argv + 1) };
	sampler_identify();
	register_atfork(before_fork, NULL, after_fork, NULL);
	return true;
}

static void start_sampling(char **argv, char **end)
{
	const uint64_t *fields = session.invitation.fields;
	const Elf64_Ehdr *loader = pointer_to(auxiliary_value(end, AT_BASE));
	unsigned flags = fields[INVITATION_IS_ANNOUNCED] ? AGENT_IS_ANNOUNCED : 0;

	signal_stack_adopt(this_thread.signal_stack);
	sampler_start(AGENT_PROGRAM, sys(getppid), flags,
		      flags || session.memory->has_perf ? NULL : argv);
	if (fields[INVITATION_IS_FOR_ALL] && loader)
		sampler_charge_startup((uintptr_t)loader + loader->e_entry, (uintptr_t)(argv - 1));
	if (can_take_signals())
		sampler_run(true);
	else
		signals_give_up();
}

static __attribute__((constructor)) void start(int argc, char **argv, char **environment)
{
	const uint64_t *fields = session.invitation.fields;
	char **end = environment;

	(void)argc;
	while (*end)
		end++;
	if (end - environment < 2 || !starts_with(end[-2], INVITATION_VARIABLE))
		return;
	invitation_parse(&session.invitation, end[-2] + strlen(INVITATION_VARIABLE));
	session.invitation.library = objects_own_path();
	remove_invitation(argv, environment, end);
	session.pid = sys(getpid);
	session.is_invited = sys(getppid);
	if (!fields[INVITATION_IS_FOR_ALL] || fields[INVITATION_HEAP_RUN])
		objects_version();
	session.samples_time = session.is_invited && !fields[INVITATION_IS_IDLE] &&
			       (fields[INVITATION_IS_FOR_ALL] || objects_may_have_python());
	if (session.samples_time || (session.is_invited && fields[INVITATION_HEAP_RUN]))
		session.is_invited = join(argv, end);
	session.samples_time &= session.is_invited;
	if (session.samples_time)
		start_sampling(argv, end);
	if (session.is_invited && !session.has_left && fields[INVITATION_HEAP_RUN])
		heap_start();
	session.invitation.fields[INVITATION_CPU_NS] = 0;
	session.invitation.fields[INVITATION_IS_ANNOUNCED] = false;
}
