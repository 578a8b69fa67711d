#include "recorder/sources/ptrace/thread.h"

#include <sys/ptrace.h>

#include "recorder/core/capture.h"

/* PTRACE_GETREGS and PTRACE_SETREGS, which not every architecture has. */
#define GET_REGISTERS 12
#define SET_REGISTERS 13
#define NARROW_CODE_SEGMENT 0x23
#define CALL_INSTRUCTION_SIZE 2
#define REPEAT_PREFIX 0xf2 /* or the next */

bool peek_pair(pid_t tid, uint64_t address, unsigned word, uint64_t pair[2])
{
	pair[0] = pair[1] = 0;
	return peek(tid, address, &pair[0], word) == word &&
	       peek(tid, address + word, &pair[1], word) == word;
}

bool poke(pid_t tid, uint64_t address, const void *from, size_t size)
{
	for (size_t at = 0; at < size; at += sizeof(long)) {
		long value;

		memcpy(&value, (const char *)from + at, sizeof(value));
		if (ptrace(PTRACE_POKETEXT, tid, address + at, value) != 0)
			return false;
	}
	return true;
}

struct thread_registers registers_of(const struct x86_64_registers *raw)
{
	return (struct thread_registers){ .raw = *raw,
					  .word = raw->cs == NARROW_CODE_SEGMENT ? 4 : 8 };
}

bool registers_read(pid_t tid, struct thread_registers *registers)
{
	if (ptrace(GET_REGISTERS, tid, 0, &registers->raw) != 0)
		return false;
	*registers = registers_of(&registers->raw);
	return true;
}

bool registers_write(pid_t tid, const struct thread_registers *registers)
{
	return ptrace(SET_REGISTERS, tid, 0, &registers->raw) == 0;
}

void registers_to_state(const struct thread_registers *registers, struct unwind_state *state)
{
	const struct x86_64_registers *raw = &registers->raw;
	const uint64_t in_perf_order[] = { raw->rax, raw->rbx, raw->rcx, raw->rdx, raw->rsi,
					   raw->rdi, raw->rbp, raw->rsp, raw->rip, raw->r8,
					   raw->r9,  raw->r10, raw->r11, raw->r12, raw->r13,
					   raw->r14, raw->r15 };

	state->arch = arch_of_host(registers->word);
	for (unsigned i = 0; i < MIN(state->arch->registers, ARRAY_SIZE(in_perf_order)); i++)
		unwind_state_set(state, state->arch->perf_order[i],
				 unwind_state_wrap(state, in_perf_order[i]));
}

static uint64_t *argument(struct thread_registers *registers, size_t index)
{
	struct x86_64_registers *raw = &registers->raw;
	uint64_t *wide[] = { &raw->rdi, &raw->rsi, &raw->rdx, &raw->r10, &raw->r8, &raw->r9 };
	uint64_t *narrow[] = { &raw->rbx, &raw->rcx, &raw->rdx, &raw->rsi, &raw->rdi, &raw->rbp };

	return registers->word == 4 ? narrow[index] : wide[index];
}

/* A fault sets the resume flag. So does an interrupt, but only within a repeated instruction. */
bool registers_are_in_kernel(pid_t tid, const struct thread_registers *registers)
{
	uint8_t first = 0;

	if ((int32_t)registers->raw.orig_rax >= 0)
		return true;
	return (registers->raw.eflags & RESUME_FLAG) && peek(tid, registers->raw.rip, &first, 1) &&
	       (first & ~1) != REPEAT_PREFIX;
}

bool registers_call(const struct thread_registers *registers, struct raw_syscall *call)
{
	struct thread_registers copy = *registers;
	bool is_narrow = registers->word == 4;

	call->number = (int32_t)copy.raw.orig_rax;
	call->result = is_narrow ? (int32_t)copy.raw.rax : (int64_t)copy.raw.rax;
	for (size_t i = 0; i < ARRAY_SIZE(call->args); i++)
		call->args[i] = *argument(&copy, i) & (is_narrow ? UINT32_MAX : UINT64_MAX);
	return call->number >= 0;
}

void registers_return(pid_t tid, struct thread_registers registers, int64_t result)
{
	registers.raw.rax = result;
	registers_write(tid, &registers);
}

void registers_leave(pid_t tid, struct thread_registers registers, int64_t result)
{
	registers.raw.orig_rax = -1;
	registers_return(tid, registers, result);
}

void registers_repeat(pid_t tid, struct thread_registers registers, const struct raw_syscall *call)
{
	for (size_t i = 0; i < ARRAY_SIZE(call->args); i++)
		*argument(&registers, i) = call->args[i];
	registers.raw.rip -= CALL_INSTRUCTION_SIZE;
	registers_leave(tid, registers, call->number);
}

void registers_set_first_argument(pid_t tid, struct thread_registers registers, uint64_t value)
{
	*argument(&registers, 0) = value;
	registers_write(tid, &registers);
}

bool registers_execute(pid_t tid, struct thread_registers registers, uint64_t path,
		       uint64_t arguments, uint64_t environment)
{
	/* execve(); _exit(126); where each number is loaded by a push and a pop. */
	static const char wide[16] = "\x6a\x3b\x58\x0f\x05\x6a\x7e\x5f\x6a\x3c\x58\x0f\x05";
	static const char narrow[16] = "\x6a\x0b\x58\xcd\x80\x6a\x7e\x5b\x6a\x01\x58\xcd\x80";

	*argument(&registers, 0) = path;
	*argument(&registers, 1) = arguments;
	*argument(&registers, 2) = environment;
	return poke(tid, registers.raw.rip, registers.word == 4 ? narrow : wide, sizeof(wide)) &&
	       registers_write(tid, &registers);
}
