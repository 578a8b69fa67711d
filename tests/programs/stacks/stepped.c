/*
 * Makes indirect calls on x86 with the trap flag set. After each of its own instructions it dumps
 * the registers in DWARF's order, a size, and that many bytes of stack.
 */
#define _GNU_SOURCE
#include <signal.h>
#include <stdint.h>
#include <sys/uio.h>
#include <ucontext.h>
#include <unistd.h>

#include "../spin.h"

#ifdef __x86_64__
static const int order[] = { REG_RAX, REG_RDX, REG_RCX, REG_RBX, REG_RSI, REG_RDI,
			     REG_RBP, REG_RSP, REG_R8,	REG_R9,	 REG_R10, REG_R11,
			     REG_R12, REG_R13, REG_R14, REG_R15, REG_RIP };
#define SP REG_RSP
#define PC REG_RIP
#else
static const int order[] = { REG_EAX, REG_ECX, REG_EDX, REG_EBX, REG_ESP,
			     REG_EBP, REG_ESI, REG_EDI, REG_EIP };
#define SP REG_ESP
#define PC REG_EIP
#endif
#define REGISTERS (sizeof(order) / sizeof(*order))
#define TRAP_FLAG 0x100

extern char __executable_start[], _end[];
static volatile long sink;
static volatile sig_atomic_t is_done;

static void dump(int number, siginfo_t *info, void *context)
{
	greg_t *state = ((ucontext_t *)context)->uc_mcontext.gregs;
	uintptr_t size = (uintptr_t)environ - state[SP], pc = state[PC];
	uint64_t head[REGISTERS + 1] = { [REGISTERS] = size };
	struct iovec parts[] = { { head, sizeof(head) }, { (void *)state[SP], size } };

	(void)number, (void)info;
	for (size_t i = 0; i < REGISTERS; i++)
		head[i] = (uintptr_t)state[order[i]];
	state[REG_EFL] = is_done ? state[REG_EFL] & ~TRAP_FLAG : state[REG_EFL] | TRAP_FLAG;
	if (pc >= (uintptr_t)__executable_start && pc < (uintptr_t)_end &&
	    writev(STDOUT_FILENO, parts, 2) < 0)
		_exit(1);
}

KEEP long target(long value)
{
	return value + sink;
}

static long (*volatile pointer)(long) = target;

/* It leaves by a jump. */
__attribute__((noinline)) long jumper(long value)
{
	return pointer(value + 1);
}

KEEP long library(void)
{
	return getppid() + sink;
}

#ifdef PUSHED_TARGET
/* It jumps by returning, which its CFI does not show. The byte before `pushed` never runs. */
#define FUNCTION(name, code)                                                                       \
	".type " name ", @function\n" name ": .cfi_startproc\n" code "\n.cfi_endproc\n.size " name \
	", . - " name "\n"
void pusher(void);
__asm__(".text\n" FUNCTION("pusher", "push $pushed\nret") FUNCTION("bystander", "ret")
		FUNCTION("pushed", "ret"));
#else
#define pusher()
#endif

/* It has a frame of some size, two ways out, and calls after a retpoline. */
KEEP long outer(long value)
{
	volatile long room[12];

	room[0] = pointer(value);
	if (room[0] == sink + 1)
		return 0;
	room[1] = jumper(value);
	room[2] = pointer(room[1]);
	pusher();
	return library() + value;
}

int main(void)
{
	static char other_stack[1 << 16];

	sigaltstack(&(stack_t){ .ss_sp = other_stack, .ss_size = sizeof(other_stack) }, NULL);
	sigaction(SIGTRAP,
		  &(struct sigaction){ .sa_sigaction = dump, .sa_flags = SA_SIGINFO | SA_ONSTACK },
		  NULL);
	outer(2); /* so that the PLT is bound */
	raise(SIGTRAP);
	outer(sink + 1);
	outer(sink + 2);
	is_done = 1;
	return 0;
}
