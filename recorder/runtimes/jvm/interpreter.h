/* HotSpot's interpreter on x86-64, which is generated as a row of codelets, and its frames. */
#pragma once

#include "dso/unwind/expression.h"
#include "recorder/runtimes/jvm/blobs.h"

/* What the frame pointer means at some place in the interpreter. */
enum interpreter_phase {
	PHASE_FRAMED,	 /* it is of the method's frame, which may still be filling */
	PHASE_ENTERING,	 /* it is the caller's yet, and the method is in rbx */
	PHASE_FRAMELESS, /* it is the caller's again, or the method needs no frame */
};

struct interpreter_place {
	enum interpreter_phase phase;
	const char *intrinsic; /* HotSpot's name for a method that needs no frame, or NULL */
};

/* The codelets by which methods are entered. It starts as zeroes. */
struct jvm_entries {
	VEC(struct entry_codelet) all;
};

struct interpreted_frame {
	uint64_t method;
	uint64_t saved_bytecode;   /* its address when the method last called; 0 if not set yet */
	uint64_t current_bytecode; /* may be anything */
};

/* False if the interpreter cannot be read. */
bool interpreter_place_at(struct jvm_entries *entries, const struct jvm *vm,
			  const struct jvm_blob *blob, uint64_t address,
			  struct interpreter_place *place);
/* For PHASE_FRAMED. Fills in `frame` as far as it can, and moves the state to the caller. */
enum outcome interpreter_step(const struct jvm *vm, struct unwind_state *state,
			      struct interpreted_frame *frame);
