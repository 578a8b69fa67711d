#include "agent/preload/restart.h"

#include <sys/stat.h>

#include "agent/preload/objects.h"
#include "agent/preload/sampler.h"
#include "agent/preload/signals.h"

#ifdef __x86_64__
/* The kernel puts a signal's frame within this distance below the stack pointer. */
#define FRAME_REACH (12 * KIB)

/* How libc makes a call. The frame does not have its number, so no other way can be known. */
struct __attribute__((packed)) call_code {
	uint8_t move_to_eax;
	uint32_t number;
	uint16_t syscall;
};

/* A handler of the program's may just have returned, and then the call was rightly broken. */
static bool had_own_signal(struct memory_reader *memory, const greg_t *registers)
{
	greg_t saved[REG_RIP - REG_RAX + 1];
	uint64_t top = (uint64_t)registers[REG_RSP] & ~UINT64_C(7);

	for (uint64_t at = top - sizeof(saved);
	     at > top - FRAME_REACH && memory->read(memory, at, saved, sizeof(saved));
	     at -= sizeof(*saved))
		if (memcmp(saved, &registers[REG_RAX], sizeof(saved)) == 0)
			return true;
	return false;
}

static bool is_short_write(uint32_t number, const greg_t *registers)
{
	struct stat status = {};

	return (number == SYS_write || number == SYS_sendto) && registers[REG_RAX] > 0 &&
	       registers[REG_RAX] < registers[REG_RDX] &&
	       sys(fstat, registers[REG_RDI], &status) == 0 && !S_ISREG(status.st_mode);
}

/* It may wait for long, so the program's signals are let in, and need room on this stack. */
static void write_rest(uint32_t number, ucontext_t *context)
{
	greg_t *registers = context->uc_mcontext.gregs, done = registers[REG_RAX];
	long more;

	if (context->uc_stack.ss_size < ROOMY_STACK_SIZE)
		return;
	sampler_run(false);
	sys(rt_sigprocmask, SIG_SETMASK, &context->uc_sigmask, NULL, sizeof(uint64_t));
	more = system_call(number, registers[REG_RDI], registers[REG_RSI] + done,
			   registers[REG_RDX] - done, registers[REG_R10], registers[REG_R8],
			   registers[REG_R9]);
	registers[REG_RAX] += MAX(more, 0);
	if (!session_has_left())
		sampler_run(true);
}

void restart_broken_call(ucontext_t *context)
{
	greg_t *registers = context->uc_mcontext.gregs;
	struct guarded_memory guarded;
	struct call_code code;
	uint64_t pending = 0;

	guarded_memory_init(&guarded);
	if (!guarded.memory.read(&guarded.memory, registers[REG_RIP] - sizeof(code), &code,
				 sizeof(code)) ||
	    code.move_to_eax != 0xb8 || code.syscall != 0x050f || code.number == SYS_close ||
	    code.number == SYS_connect ||
	    (registers[REG_RAX] != -EINTR && !is_short_write(code.number, registers)) ||
	    had_own_signal(&guarded.memory, registers))
		return;
	/* Or one may be about to run. */
	sys(rt_sigpending, &pending, sizeof(pending));
	if (pending & ~context->uc_sigmask.__val[0] & ~SIGNAL_BIT(AGENT_SIGNAL))
		return;
	if (registers[REG_RAX] > 0) {
		write_rest(code.number, context);
	} else {
		registers[REG_RAX] = code.number;
		registers[REG_RIP] -= sizeof(code.syscall);
	}
}
#endif
