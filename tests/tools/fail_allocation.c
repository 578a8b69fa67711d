/*
 * Linked into a program with ld's --wrap, this makes it a server that runs its main() again and
 * again, each time in a child and with one allocation failing. For each number N on a line of its
 * input it makes the Nth fail, and answers with the wait status. For 0 none fails, and the file
 * "allocations" gets a line for each, with the innermost return addresses of its stack.
 *
 * A child's output goes to the files "stdout" and "stderr". It reads the file "stdin" from a pipe.
 *
 * Arenas, pools and maps mostly have room left, so they are wrapped too: any call may be the one
 * that finds none. What other libraries allocate for themselves does not fail.
 */
#include <errno.h>
#include <execinfo.h>
#include <fcntl.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include "base/arena.h"
#include "base/io.h"

#define CALLERS 3
#define HANG_SECONDS 120
#define NEAR_FUTURE_SECONDS 600
#define STATUS_LEAK 98

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
extern const char __executable_start[], etext[];
size_t __sanitizer_get_current_allocated_bytes(void) __attribute__((weak));
int __lsan_do_recoverable_leak_check(void) __attribute__((weak));
int __real_main(int argc, char **argv);
int __wrap_main(int argc, char **argv);
int __real_clock_gettime(clockid_t clock, struct timespec *out);
int __wrap_clock_gettime(clockid_t clock, struct timespec *out);
time_t __wrap_time(time_t *out);

static time_t now;
static atomic_ulong count;
static unsigned long doomed;
static FILE *census;
static _Thread_local bool is_within; /* a wrapped function, whose own allocations do not count */

static __attribute__((noinline)) bool is_doomed(void *caller)
{
	void *stack[CALLERS + 8];
	int depth, first = 0;

	if (is_within)
		return false;
	if (++count == doomed)
		errno = ENOMEM;
	if (!census)
		return count == doomed;
	depth = backtrace(stack, ARRAY_SIZE(stack));
	while (first < depth && stack[first] != caller)
		first++;
	for (int i = first; i < MIN(depth, first + CALLERS); i++)
		if ((char *)stack[i] > __executable_start && (char *)stack[i] < etext)
			fprintf(census, "%#tx ", (char *)stack[i] - 1 - __executable_start);
	fputc('\n', census);
	return false;
}

#define WRAP(type, name, failure, parameters, ...)                                                 \
	type __real_##name parameters;                                                             \
	type __wrap_##name parameters;                                                             \
	type __wrap_##name parameters                                                              \
	{                                                                                          \
		bool was_within = is_within;                                                       \
		type result;                                                                       \
                                                                                                   \
		if (is_doomed(__builtin_return_address(0)))                                        \
			return failure;                                                            \
		is_within = true;                                                                  \
		result = __real_##name(__VA_ARGS__);                                               \
		is_within = was_within;                                                            \
		return result;                                                                     \
	}

/* clang-format off */
WRAP(void *, malloc, NULL, (size_t size), size)
WRAP(void *, calloc, NULL, (size_t n, size_t size), n, size)
WRAP(void *, realloc, NULL, (void *at, size_t size), at, size)
WRAP(void *, reallocarray, NULL, (void *at, size_t n, size_t size), at, n, size)
WRAP(void *, aligned_alloc, NULL, (size_t alignment, size_t size), alignment, size)
WRAP(char *, strdup, NULL, (const char *text), text)
WRAP(char *, strndup, NULL, (const char *text, size_t len), text, len)
WRAP(int, vasprintf, -1, (char **out, const char *format, va_list args), out, format, args)
WRAP(int, __vasprintf_chk, -1, (char **out, int flag, const char *format, va_list args),
     out, flag, format, args)
WRAP(FILE *, open_memstream, NULL, (char **text, size_t *size), text, size)
WRAP(FILE *, fopencookie, NULL, (void *cookie, const char *mode, cookie_io_functions_t io),
     cookie, mode, io)
WRAP(void *, vec_grow, at, (void *at, size_t *cap, size_t need, size_t size), at, cap, need, size)
WRAP(bool, map_put, false, (struct map *map, uint64_t a, uint64_t b, uintptr_t n), map, a, b, n)
WRAP(void *, arena_alloc, NULL, (struct arena *arena, size_t size), arena, size)
WRAP(void *, arena_copy, NULL, (struct arena *arena, const void *at, size_t size), arena, at, size)
WRAP(char *, arena_text, NULL, (struct arena *arena, const char *at, size_t len), arena, at, len)
WRAP(char *, arena_string, NULL, (struct arena *arena, const char *text), arena, text)
WRAP(const char *, pool_text, NULL, (struct pool *pool, const char *at, size_t len), pool, at, len)
WRAP(const char *, pool_string, NULL, (struct pool *pool, const char *text), pool, text)
/* clang-format on */

/* The wall clock stands still, late enough for every input to count as settled. */
time_t __wrap_time(time_t *out)
{
	return out ? *out = now : now;
}

int __wrap_clock_gettime(clockid_t clock, struct timespec *out)
{
	*out = (struct timespec){ .tv_sec = now };
	return clock == CLOCK_REALTIME ? 0 : __real_clock_gettime(clock, out);
}

static bool redirect(int fd, const char *path)
{
	AUTO(close_fd) int file = open(path, O_WRONLY | O_CREAT | O_TRUNC, 0600);

	return dup2(file, fd) == fd;
}

static bool pipe_input(void)
{
	AUTO(close_fd) int file = open("stdin", O_RDONLY);
	int ends[2];

	if (pipe(ends) != 0 || dup2(ends[0], STDIN_FILENO) < 0)
		return false;
	while (splice(file, NULL, ends[1], NULL, SIZE_MAX / 2, SPLICE_F_NONBLOCK) > 0)
		continue;
	return close(ends[0]) == 0 && close(ends[1]) == 0;
}

/* Looking for leaks is slow, so it is done once for each amount of memory that a run ends with. */
static bool leaks(size_t *sound, size_t most)
{
	size_t bytes, i = 0;

	if (!__lsan_do_recoverable_leak_check || !__sanitizer_get_current_allocated_bytes)
		return false;
	bytes = __sanitizer_get_current_allocated_bytes();
	while (i + 1 < most && sound[i] && sound[i] != bytes)
		i++;
	if (sound[i] != bytes && __lsan_do_recoverable_leak_check())
		return true;
	sound[i] = bytes;
	return false;
}

static int run_child(int argc, char **argv)
{
	int status;

	if (!redirect(STDOUT_FILENO, "stdout") || !redirect(STDERR_FILENO, "stderr") ||
	    !pipe_input() || (!doomed && !(census = fopen("allocations", "we"))))
		abort();
	alarm(HANG_SECONDS);
	status = __real_main(argc, argv);
	fflush(NULL);
	return status;
}

int __wrap_main(int argc, char **argv)
{
	enum {
		AMOUNTS = 256
	};
	size_t *sound = mmap(NULL, AMOUNTS * sizeof(*sound), PROT_READ | PROT_WRITE,
			     MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	struct timespec start;
	cpu_set_t cpus;
	char line[32] = "";

	__real_clock_gettime(CLOCK_REALTIME, &start);
	now = start.tv_sec + NEAR_FUTURE_SECONDS;
	/* With one CPU no work is spread over threads, and allocations always come in one order. */
	CPU_ZERO(&cpus);
	CPU_SET(sched_getcpu(), &cpus);
	if (sound == MAP_FAILED || sched_setaffinity(0, sizeof(cpus), &cpus) != 0)
		return 1;
	while (read(STDIN_FILENO, line, sizeof(line) - 1) > 0) {
		pid_t child;
		int status;

		doomed = strtoul(line, NULL, 10);
		child = fork();
		if (!child) {
			status = run_child(argc, argv);
			_exit(leaks(sound, AMOUNTS) ? STATUS_LEAK : status);
		}
		if (child < 0 || waitpid(child, &status, 0) < 0)
			return 1;
		dprintf(STDOUT_FILENO, "%d\n", status);
	}
	return 0;
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
