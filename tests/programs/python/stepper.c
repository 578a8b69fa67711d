/*
 * Loaded into Python with ctypes. Between start() and stop() it walks the thread's frames after
 * every instruction, and prints each stack that differs from the last. here() walks them once.
 */
#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <sys/uio.h>

#include "agent/python/walk.h"
#include "recorder/runtimes/python/parse.h"

#define TRAP_FLAG 0x100
#define PAGE 4096

static struct python python;
static struct python_thread thread;
static struct python_stack stack;
static struct buffer line, last;
static uint64_t copy[PYTHON_COPY_SIZE / 8];
static volatile bool is_on;

/* Nothing that it reads is unmapped during so short a run. */
static bool is_readable(uint64_t page)
{
	static uint64_t known[1021];
	char byte;
	struct iovec to = { .iov_base = &byte, .iov_len = 1 };
	struct iovec from = { .iov_base = (void *)(page * PAGE), .iov_len = 1 };
	uint64_t *slot = &known[page % ARRAY_SIZE(known)];

	if (*slot != page + 1 && process_vm_readv(getpid(), &to, 1, &from, 1, 0) == 1)
		*slot = page + 1;
	return *slot == page + 1;
}

static bool read_memory(struct memory_reader *memory, uint64_t address, void *to, size_t size)
{
	(void)memory;
	return is_readable(address / PAGE) && is_readable((address + size - 1) / PAGE) &&
	       memcpy(to, (void *)address, size);
}

static uint64_t find_symbol(struct symbol_finder *symbols, const char *name)
{
	(void)symbols;
	return (uintptr_t)dlsym(RTLD_DEFAULT, name);
}

static struct memory_reader memory = { .read = read_memory };

static void describe(size_t size)
{
	line.len = 0;
	if (!python_stack_parse(&stack, cursor_over(copy, size)) || stack.is_cut)
		buffer_bytes(&line, size ? "[cut];" : "[nil];", 6);
	for (size_t i = stack.frames.len; i--;) {
		python_text_put(&line, stack.frames.at[i].name);
		line.at[line.len - 1] = ':';
		buffer_decimal(&line, stack.frames.at[i].line, 1);
		buffer_bytes(&line, ";", 1);
	}
	line.at[line.len - 1] = '\n';
}

static void on_step(int signal, siginfo_t *info, void *context)
{
	(void)signal, (void)info;
#ifdef __x86_64__
	greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;

	registers[REG_EFL] = (registers[REG_EFL] & ~TRAP_FLAG) | (is_on ? TRAP_FLAG : 0);
	thread.sp = registers[REG_RSP];
#endif
	describe(python_walk(&python, &thread, &memory, copy, sizeof(copy)));
	if (line.len == last.len && memcmp(line.at, last.at, line.len) == 0)
		return;
	(void)!write(STDOUT_FILENO, line.at, line.len);
	last.len = 0;
	buffer_bytes(&last, line.at, line.len);
}

/* The handler must not allocate. */
int prepare(void)
{
	if (python_identify(&python, &(struct symbol_finder){ .find = find_symbol }, &memory) !=
		    PYTHON_KNOWN ||
	    !buffer_room(&line, MIB) || !buffer_room(&last, MIB) ||
	    !vec_reserve(&stack.frames, PYTHON_COPY_SIZE) ||
	    !vec_reserve(&stack.loops, PYTHON_COPY_SIZE) ||
	    !vec_reserve(&stack.items, PYTHON_COPY_SIZE))
		return -1;
	return 0;
}

static const char *walk_from(uint64_t state)
{
	thread = (struct python_thread){ .tid = gettid(), .state = state };
	describe(python_walk(&python, &thread, &memory, copy, sizeof(copy)));
	line.at[line.len - 1] = '\0';
	return (const char *)line.at;
}

/* It leaves the walker to find the thread by its id. */
const char *here(void)
{
	return walk_from(0);
}

/* The walker remembers a state that was freed, and has been partly written over. */
const char *misled(void)
{
	static uint64_t freed[PYTHON_LARGEST_READ / 8];

	here();
	memcpy(freed, (void *)thread.state, python.layout.thread.size);
	freed[python.layout.thread.frame / 8] = 1;
	return walk_from((uintptr_t)freed);
}

int start(void)
{
	struct sigaction action = { .sa_sigaction = on_step, .sa_flags = SA_SIGINFO };

	thread.pthread = pthread_self();
	is_on = true;
	return sigaction(SIGTRAP, &action, NULL) || raise(SIGTRAP);
}

void stop(void)
{
	is_on = false;
}
