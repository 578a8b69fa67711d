/*
 * Allocations whose truth is known. Each function is called after what it does with its blocks,
 * and the tests have its sizes. It runs as the programs of ../unnoticed do.
 */
#include "unnoticed/observe.h"

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <malloc.h>
#include <sys/prctl.h>

#define PAGE (4 * KIB)
#define MANY 20000

/* The compiler may not leave a call out. */
static void *volatile seen;
static void *blocks[MANY];

/* NOLINTBEGIN(clang-analyzer-unix.Malloc): the leaks are meant */
#define ASKS(name, ...)                                                                            \
	static KEEP void *name(size_t size)                                                        \
	{                                                                                          \
		return seen = (__VA_ARGS__);                                                       \
	}

static inline __attribute__((always_inline)) void *map(void *at, size_t size, int protection,
						       int flags)
{
	return mmap(at, size, protection, MAP_PRIVATE | MAP_ANONYMOUS | flags, -1, 0);
}

#define WRITABLE (PROT_READ | PROT_WRITE)

ASKS(leaks, malloc(size))
ASKS(churns, malloc(size))
ASKS(holds, malloc(size))
ASKS(holds_later, malloc(size))
ASKS(by_calloc, calloc(size / 8, 8))
ASKS(by_realloc, realloc(churns(10), size))
ASKS(by_reallocarray, reallocarray(churns(10), size / 8, 8))
ASKS(by_memalign, memalign(64, size))
ASKS(by_aligned_alloc, aligned_alloc(8, size))
ASKS(by_posix_memalign, posix_memalign(blocks, 64, size) ? NULL : *blocks)
ASKS(by_valloc, valloc(size))
ASKS(by_strdup, strdup(memset(calloc(size, 1) ?: *blocks, 'a', size - 1)))
ASKS(maps, map(NULL, size, WRITABLE, 0))
ASKS(maps_and_trims, map(NULL, size, WRITABLE, 0))
ASKS(maps_in_vain, map(NULL, size, WRITABLE, 0))
ASKS(remaps, mremap(maps_in_vain(MIB), MIB, size, MREMAP_MAYMOVE))
ASKS(reserves, map(NULL, size, PROT_NONE, 0))
ASKS(commits, map(reserves(1024 * MIB), size, WRITABLE, MAP_FIXED))

static void churn(long count)
{
	for (long i = 0; i < count; i++)
		free(churns(i % 2 ? 50 : 150));
}

static void hold(void *(*ask)(size_t), size_t count, size_t size)
{
	for (size_t i = 0; i < count; i++)
		blocks[i] = ask(size);
}

static void *release(void *count)
{
	for (size_t i = 0; i < (size_t)count; i++)
		free(blocks[i]);
	return NULL;
}

void small(void)
{
	hold(leaks, 10, 100);
	hold(holds, 20, 3000);
	release((void *)20);
}

void mixed(void)
{
	churn(work_ms * 1000L);
	hold(holds, 4, 25 * MIB);
	release((void *)4);
	hold(leaks, MANY, 1000);
	churn(work_ms * 1000L);
}

void kin(void)
{
	void *(*const kinds[])(
		size_t) = { leaks,	 by_calloc,	   by_realloc,	      by_reallocarray,
			    by_memalign, by_aligned_alloc, by_posix_memalign, by_valloc };
	/* A pointer that was taken before the agent ran. */
	static void (*volatile give_back)(void *) = free;
	volatile size_t too_much = SIZE_MAX / 2;

	for (size_t i = 0; i < sizeof(kinds) / sizeof(*kinds); i++) {
		give_back(kinds[i](1000));
		kinds[i](1000);
	}
	by_strdup(1000);
	SHOW(!realloc(holds(500), too_much));
	SHOW(!churns(too_much));
	SHOW(!calloc(too_much, too_much));
	seen = realloc(holds_later(500), 0); /* NOLINT(clang-analyzer-optin.portability.UnixAPI) */
}

void mappings(void)
{
	char *trimmed = maps_and_trims(10 * PAGE);

	maps(3 * MIB);
	munmap(trimmed + PAGE, 2 * PAGE);
	munmap(trimmed + 9 * PAGE, 1);
	map(trimmed + 5 * PAGE, PAGE, PROT_NONE, MAP_FIXED);
	SHOW(munmap(trimmed + 1, PAGE));
	munmap(maps_in_vain(MIB), MIB);
	remaps(5 * MIB);
	commits(2 * MIB);
}

static void *hold_and_swap(void *slots)
{
	for (size_t i = 0; i < MANY; i++)
		free(__atomic_exchange_n((void **)slots + i % 64, holds(100), __ATOMIC_ACQ_REL));
	return leaks(1000);
}

void threads(void)
{
	pthread_t all[8];

	for (size_t i = 0; i < 8; i++)
		all[i] = start(hold_and_swap, blocks);
	for (size_t i = 0; i < 8; i++)
		join(all[i]);
	join(start(release, (void *)64));
}

static void in_child(pid_t child)
{
	if (child) {
		await(child);
		return;
	}
	release((void *)2);
	leaks(3 * MIB);
	_exit(0);
}

/* The second child is made behind libc's back, and is not followed. */
void forks(void)
{
	hold(holds, 2, 10 * MIB);
	in_child(fork());
	in_child((pid_t)syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0));
}

void execs(void)
{
	holds_later(50 * MIB);
	become("small");
}

void is_killed(void)
{
	hold(leaks, 100, MIB);
	raise(SIGKILL);
}

void runs_out(void)
{
	set_limit(RLIMIT_AS, 60 * MIB);
	while (leaks(MIB))
		continue;
	abort();
}

/* Only for a machine of its own. */
void fills_memory(void)
{
	for (;;)
		seen = memset(leaks(MIB), 1, MIB);
}

static KEEP void *deep(long levels)
{
	volatile char frame[KIB];

	frame[0] = 0;
	return levels ? deep(levels - 1) : leaks(1000 + frame[0]);
}

void nests(void)
{
	for (int i = 0; i < 20; i++)
		deep(500);
}

static void map_in_handler(int signal)
{
	(void)signal;
	munmap(maps_in_vain(PAGE), PAGE);
}

static void *pester(void *thread)
{
	while (!usleep(20))
		pthread_kill(*(pthread_t *)thread, SIGUSR1);
	return NULL;
}

void is_interrupted(void)
{
	static pthread_t self;

	self = pthread_self();
	sigaction(SIGUSR1, &(struct sigaction){ .sa_handler = map_in_handler }, NULL);
	start(pester, &self);
	churn(100000);
	signal(SIGUSR1, SIG_IGN);
}

static void filter_calls(void)
{
	struct sock_filter allow = BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW);

	prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
	prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER,
	      &(struct sock_fprog){ .len = 1, .filter = &allow });
}

void filters_calls(void)
{
	hold(holds, 2, MIB);
	filter_calls();
	release((void *)2);
}

void filters_in_child(void)
{
	pid_t child = vfork(); /* NOLINT(clang-analyzer-security.insecureAPI.vfork) */

	if (!child) {
		filter_calls(); /* NOLINT(clang-analyzer-unix.Vfork) */
		_exit(0);
	}
	await(child);
	leaks(MIB);
}

/* Such a library binds to libc's free, whatever was preloaded. */
void frees_in_plugin(void)
{
	void *plugin = dlopen("./plugin.so", RTLD_NOW | RTLD_DEEPBIND);

	((void (*)(void *))dlsym(plugin, "give_back"))(holds(MIB));
	((void *(*)(size_t))dlsym(plugin, "plugin_leaks"))(2 * MIB);
	dlclose(plugin);
}

void moves_the_break(void)
{
	seen = memset(sbrk(200 * MIB), 1, 200 * MIB);
}

void uses_unreserved(void)
{
	memset(map(NULL, MIB, WRITABLE, MAP_NORESERVE), 1, MIB);
}

void uses_reserved(void)
{
	char *aligned = (char *)reserves(8 * MIB) + MIB;

	munmap(aligned - MIB, MIB);
	mprotect(aligned, MIB, WRITABLE);
}

/* It is over before the recorder looks. */
void reads_a_file(void)
{
	void *file = mmap(NULL, 100 * MIB, PROT_READ, MAP_SHARED | MAP_POPULATE,
			  open("large", O_RDONLY), 0);

	SHOW(munmap(file, 100 * MIB));
}

/* It obeys lines such as "hold 100", and says when it has. */
void serves(void)
{
	char word[16];
	size_t count, held = 0;
	void **many = maps(200000 * sizeof(*many));

	while (scanf("%15s", word) == 1) {
		count = strcmp(word, "hello") != 0 && scanf("%zu", &count) == 1 ? count : 0;
		for (size_t i = 0; i < count; i++) {
			if (!strcmp(word, "hold"))
				many[held++] = holds(16);
			else if (!strcmp(word, "free"))
				free(many[--held]);
			else
				leaks(MIB);
		}
		puts("done");
	}
}
/* NOLINTEND(clang-analyzer-unix.Malloc) */
