#include "agent/preload/restart.h"

#include "agent/preload/objects.h"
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

void restart_broken_call(ucontext_t *context)
{
	greg_t *registers = context->uc_mcontext.gregs;
	struct guarded_memory guarded;
	struct call_code code;
	uint64_t pending = 0;

	guarded_memory_init(&guarded);
	if (registers[REG_RAX] != -EINTR ||
	    !guarded.memory.read(&guarded.memory, registers[REG_RIP] - sizeof(code), &code,
				 sizeof(code)) ||
	    code.move_to_eax != 0xb8 || code.syscall != 0x050f || code.number == SYS_close ||
	    code.number == SYS_connect || had_own_signal(&guarded.memory, registers))
		return;
	/* Or one may be about to run. */
	sys(rt_sigpending, &pending, sizeof(pending));
	if (pending & ~context->uc_sigmask.__val[0] & ~SIGNAL_BIT(AGENT_SIGNAL))
		return;
	registers[REG_RAX] = code.number;
	registers[REG_RIP] -= sizeof(code.syscall);
}
#endif
