/* Sends a program's own registers and stack to tests/tools/replay_captures. See capture.h. */
#define _GNU_SOURCE
#define _FILE_OFFSET_BITS 64
#include "capture.h"

#include <elf.h>
#include <fcntl.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <ucontext.h>
#include <unistd.h>

#define RECORDER 9
#define TRAP_FLAG 0x100

volatile struct capture_steps capture_steps;

#ifdef __aarch64__
#define MACHINE EM_AARCH64
#define REGISTERS 33
#define SP 31
/* The stack pointer and the program counter follow the others. */
#define REGISTER(state, number) ((const unsigned long long *)(state))[1 + (number)]
#else
#ifdef __x86_64__
#define MACHINE EM_X86_64
#define SP 7
static const int order[] = { REG_RAX, REG_RDX, REG_RCX, REG_RBX, REG_RSI, REG_RDI,
			     REG_RBP, REG_RSP, REG_R8,	REG_R9,	 REG_R10, REG_R11,
			     REG_R12, REG_R13, REG_R14, REG_R15, REG_RIP };
#else
#define MACHINE EM_386
#define SP 4
static const int order[] = { REG_EAX, REG_ECX, REG_EDX, REG_EBX, REG_ESP,
			     REG_EBP, REG_ESI, REG_EDI, REG_EIP };
#endif
#define REGISTERS (sizeof(order) / sizeof(*order))
#define REGISTER(state, number) (state)->gregs[order[number]]
#endif

static void send_all(const char *bytes, size_t size)
{
	for (ssize_t sent; size; bytes += sent, size -= sent)
		if ((sent = write(RECORDER, bytes, size)) < 0)
			_exit(1);
}

void capture_tell(const char *format, ...)
{
	char line[256];
	va_list values;

	va_start(values, format);
	send_all(line, vsnprintf(line, sizeof(line), format, values));
	va_end(values);
	send_all("\nsync\n", 6);
	/* After `end`, the answer is that the recorder goes away. */
	(void)!read(RECORDER, line, 1);
}

/* Like the kernel's, the copy ends where the memory does. */
static void send_sample(const mcontext_t *state)
{
	static char stack[65528];
	int memory = open("/proc/self/mem", O_RDONLY);
	ssize_t size = pread(memory, stack, sizeof(stack), (off_t)(uintptr_t)REGISTER(state, SP));
	char line[1024], *at = line;

	if (size < 0 || close(memory) != 0)
		_exit(1);
	at += sprintf(at, "sample now %x %x f4240 copy %x", getpid(), gettid(), MACHINE);
	for (size_t i = 0; i < REGISTERS; i++)
		at += sprintf(at, " %lx", (unsigned long)REGISTER(state, i));
	at += sprintf(at, " %zx\n", size);
	send_all(line, at - line);
	send_all(stack, size);
}

#ifdef __aarch64__
static int take_step(mcontext_t *state)
{
	state->pc += 4;
	return 0;
}
#else
/* False if the trap has nothing to do with stepping. */
static int take_step(mcontext_t *state)
{
	uintptr_t pc = REGISTER(state, REGISTERS - 1);
	int was_on = state->gregs[REG_EFL] & TRAP_FLAG;

	if (!capture_steps.is_on) {
		state->gregs[REG_EFL] &= ~TRAP_FLAG;
		return was_on;
	}
	state->gregs[REG_EFL] |= TRAP_FLAG;
	if (capture_steps.end && (pc < capture_steps.start || pc >= capture_steps.end))
		return 1;
	send_sample(state);
	if (capture_steps.is_in_step)
		capture_tell("advance now");
	return 1;
}
#endif

static void on_trap(int number, siginfo_t *info, void *context)
{
	mcontext_t *state = &((ucontext_t *)context)->uc_mcontext;

	(void)number, (void)info;
	if (take_step(state))
		return;
	capture_tell("maps %x", getpid());
	send_sample(state);
	capture_tell("settle");
}

/* The handler has a stack of its own, so that it leaves nothing on the one that is sampled. */
__attribute__((constructor)) static void capture_start(void)
{
	static char other_stack[1 << 16];
	struct sigaction action = { .sa_sigaction = on_trap, .sa_flags = SA_SIGINFO | SA_ONSTACK };
	char name[16];

	if (!getenv("CAPTURED"))
		return;
	sigaltstack(&(stack_t){ .ss_sp = other_stack, .ss_size = sizeof(other_stack) }, NULL);
	sigaction(SIGTRAP, &action, NULL);
	prctl(PR_GET_NAME, name);
	for (char *at = name; *at; at++)
		if (*at == '\n')
			*at = ' ';
	capture_tell("exec now %x %x %s\nmaps %x", getpid(), getpid(), name, getpid());
}
