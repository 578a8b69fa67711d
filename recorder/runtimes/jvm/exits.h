/*
 * Finds the way out of a frame of HotSpot's x86-64 code. The machine knows the size of a frame only
 * at some calls. From anywhere else the code is run forward, on paper, until it returns or gets to
 * such a call, and what it did to the registers on the way gives the rule.
 */
#pragma once

#include "base/cursor.h"
#include "base/range.h"
#include "dso/unwind/expression.h"

/* By their DWARF numbers. HotSpot gives the interpreter its method and bytecode in rbx and r13. */
enum {
	JVM_RAX = 0,
	JVM_RBX = 3,
	JVM_RBP = 6,
	JVM_RSP = 7,
	JVM_R13 = 13
};

#define SET_FRAME_POINTER "\x48\x8b\xec" /* mov %rsp, %rbp */
#define MOST_LOADS 3

/* A register plus the first offset; then for each load, the word there plus the next offset. */
struct recipe {
	uint16_t base; /* MAX_REGISTERS for a value that is not known */
	uint16_t loads;
	int32_t offsets[MOST_LOADS + 1];
};

/* The caller's registers. */
struct exit_rule {
	struct recipe pc, sp, fp;
	struct recipe
		r13; /* an intrinsic of the interpreter keeps its caller's stack pointer there */
};

enum exit_kind {
	EXIT_NONE,
	EXIT_COMPUTED, /* an indirect jump, which may be a switch and no way out */
	EXIT_JUMP,     /* to other code, taken to be with the return address on top of the stack */
	EXIT_SURE,
};

enum code_role {
	CODE_PLAIN,
	CODE_THROWING,	  /* it takes an exception to a handler in its caller */
	CODE_ADAPTER,	  /* between the interpreter's calling convention and the compilers' */
	CODE_INTERPRETER, /* before it has built a frame, or after it has left one */
};

struct exit_search {
	struct cursor code; /* CODE_AFTER more bytes can be read past its end */
	enum code_role role;
	uint32_t frame_size; /* with the return address */
	/* Optional. Whether the frame has that size at the call that returns to the offset. */
	bool (*is_sized_at)(const void *context, size_t offset);
	const void *context;
};

enum exit_kind exit_find(const struct exit_search *search, size_t offset, struct exit_rule *rule);
struct exit_rule exit_by_size(uint32_t frame_size);

static inline enum outcome recipe_follow(const struct recipe *recipe,
					 const struct unwind_state *state, uint64_t *value)
{
	if (!unwind_state_register(state, recipe->base, value))
		return OUTCOME_INVALID;
	*value += (uint64_t)(int64_t)recipe->offsets[0];
	for (unsigned i = 1; i <= recipe->loads; i++) {
		if (!unwind_state_read(state, *value, value))
			return OUTCOME_OFF_STACK;
		*value += (uint64_t)(int64_t)recipe->offsets[i];
	}
	return OUTCOME_DONE;
}

/* Java's code saves no other register for its caller. */
static inline void exit_to(struct unwind_state *state, uint64_t pc, uint64_t sp, uint64_t fp)
{
	state->registers.known = 0;
	unwind_state_set(state, state->arch->pc, pc);
	unwind_state_set(state, JVM_RSP, sp);
	unwind_state_set(state, JVM_RBP, fp);
}
