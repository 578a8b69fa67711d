/*
 * What unwinding must know of an instruction set. Each is a table and a few small decoders, and
 * none depends on the machine that tr runs on. Registers go by their DWARF numbers.
 */
#pragma once

#include "base/util.h"

#define MAX_REGISTERS 33
/* How many bytes of code the decoders are given, before and after an address. */
#define CODE_BEFORE 8
#define CODE_AFTER 16
/* The same for find_thunk, each way. */
#define THUNK_REACH 32

enum call_kind {
	CALL_NONE,
	CALL_INDIRECT,
	CALL_DIRECT,
};

/* How much code around an address is searched for the bounds and the prologue of its function. */
#define ENTRY_SCAN_BEFORE 8192
#define ENTRY_SCAN_AFTER 2048

struct code_window {
	const uint8_t *code; /* CODE_AFTER more bytes can be read past its size */
	size_t size;
	size_t site;	  /* the address that is asked about, as an index */
	uint64_t address; /* of the first byte */
};

/* What the code before an address shows of its function. Distances are back from the address. */
struct entry_scan {
	uint16_t from_entry;
	uint16_t from_record; /* where it set its frame pointer; 0 if that is not set */
	bool is_bare;	      /* nothing stale can stand where a call leaves the return address */
};

/* A frame as its function's code shows it. It ends at register `base` plus `size`. */
struct frame_layout {
	unsigned base;
	int32_t size;
	bool is_indirect; /* `size` is added to the word at `base` plus `slot` */
	int32_t slot;
	uint8_t return_in; /* if not 0, the return address is in the register that is one less */
	uint8_t jumps_by;  /* likewise, the register by which the function leaves with a jump */
	bool ends_in_jump; /* the way out is no return, and may be no tail call either */
	bool builds_callers_frame; /* and has yet to, as V8's prologue for baseline code does */
	uint64_t saved;		   /* a bit for each register that is on the stack */
	uint64_t lost;		   /* for each that is neither there nor in its place */
	int32_t saved_at[MAX_REGISTERS];   /* from the frame's end */
	uint8_t saved_from[MAX_REGISTERS]; /* or, if not 0, from the register that is one less */
};

struct code_reader {
	/* Twice CODE_AFTER bytes that last until the next call; NULL if there is no code there. */
	const uint8_t *(*read)(void *context, uint64_t address);
	/* Whether a function, or a part of one, is known to end just before the address. */
	bool (*is_end)(void *context, uint64_t address);
	void *context;
	unsigned word;
};

/* What following a function's instructions has shown. From TRACE_JUMPS on, there is a layout. */
enum trace_result {
	TRACE_UNKNOWN,
	TRACE_NO_WAY,	   /* all ways were followed, and none leads there */
	TRACE_ENDS_THREAD, /* the only way out of the function is the exit system call */
	TRACE_JUMPS,	   /* the layout is from a jump through a pointer, which may lead there */
	TRACE_LIKELY,	   /* the way is past a call that may not return, or into a switch */
	TRACE_PROVEN,
};

/* A place within a fixed sequence of instructions that stands for a jump or a return. */
struct thunk {
	unsigned from_start;
	unsigned pushed;   /* bytes, since the start */
	bool is_frameless; /* it is sure to start with the return address on top of the stack */
};

/* Where control goes from an instruction. */
struct flow {
	unsigned length;
	bool goes_on; /* to the next one */
	enum {
		FLOW_NO_TARGET,
		FLOW_JUMP,
		FLOW_CALL
	} kind;
	int64_t target;	  /* from the instruction's start */
	uint8_t jumps_by; /* as in a frame_layout */
};

/* The code that returns from a signal handler, for where it has no unwind information. */
struct trampoline {
	const char *code;
	size_t size;
	size_t call_at; /* of its system call, where no CFI can be expected there either; else 0 */
	uint16_t saved_at[MAX_REGISTERS]; /* the interrupted registers, from the stack pointer */
};

struct arch {
	unsigned machine; /* ELF's e_machine */
	unsigned word;
	unsigned registers;
	unsigned sp, fp, pc;
	/* Where a call leaves the return address; 0 if it is pushed. */
	unsigned link;
	uint64_t callee_saved;
	uint64_t address_mask; /* takes the signature off a return address */

	/* The registers to ask of perf_event_open, and the DWARF number of each that comes. */
	uint64_t perf_mask;
	const uint8_t *perf_order;

	struct trampoline trampoline;
	/*
	 * What ends the CODE_BEFORE bytes, which CODE_AFTER more must follow. A direct call's
	 * target is relative to their end.
	 */
	enum call_kind (*call_before)(const uint8_t *code, int64_t *target);
	/* Whether the code leaves its function with the stack as the caller left it. */
	bool (*is_leaving)(const uint8_t *code);
	struct flow (*flow)(const uint8_t *code, unsigned word);
	/* Optional. False unless the instruction at `site` is part of a thunk. */
	bool (*find_thunk)(const uint8_t *site, unsigned word, struct thunk *out);
	struct entry_scan (*scan_entry)(const struct code_window *window, unsigned word);
	/*
	 * These three are optional. The first follows a function from its entry to the site or, if
	 * `entry` is 0, from the site to its way out.
	 */
	enum trace_result (*trace)(const struct code_reader *reader, uint64_t entry, uint64_t site,
				   bool exact, struct frame_layout *layout);
	/* How far the stack pointer is below the frame pointer there; false if it may vary. */
	bool (*frame_depth)(const struct code_reader *reader, uint64_t entry, uint64_t site,
			    bool exact, uint32_t *depth);
	/* Whether an instruction of a range, other than its last, moves the stack pointer. */
	bool (*moves_sp)(const struct code_reader *reader, uint64_t at, uint64_t end);
	/*
	 * Optional, for compilers whose CFI holds only at calls. True if the site is in an epilogue
	 * or, where the CFI says that the frame `is_unbuilt`, in a prologue.
	 */
	bool (*trace_frame)(const struct code_window *window, bool is_unbuilt,
			    struct frame_layout *layout);
};

extern const struct arch arch_x86_64, arch_i386, arch_aarch64;

/* By ELF's e_machine; NULL for any other. */
static inline const struct arch *arch_of_machine(unsigned machine)
{
	const struct arch *all[] = { &arch_x86_64, &arch_i386, &arch_aarch64 };

	for (size_t i = 0; i < ARRAY_SIZE(all); i++)
		if (all[i]->machine == machine)
			return all[i];
	return NULL;
}

/* The arch of this machine's programs that have words of that size; NULL if there is none here. */
static inline const struct arch *arch_of_host(unsigned word)
{
#if defined(__x86_64__) || defined(__i386__)
	return word == 8 ? &arch_x86_64 : &arch_i386;
#elif defined(__aarch64__)
	return word == 8 ? &arch_aarch64 : NULL;
#else
	(void)word;
	return NULL;
#endif
}
