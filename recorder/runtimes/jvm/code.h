/* What each address of a JVM's code stands for, and how its frame leads to the caller's. */
#pragma once

#include "recorder/runtimes/jvm/interpreter.h"
#include "recorder/runtimes/jvm/methods.h"
#include "recorder/runtimes/jvm/names.h"
#include "recorder/runtimes/jvm/stubs.h"

struct jvm_code {
	struct jvm vm;
	struct jvm_unloading unloading;
	struct jvm_names *names;
	struct jvm_blobs blobs;
	struct jvm_methods methods;
	struct jvm_entries entries;
	struct jvm_stubs stubs;
	struct map sites;     /* by address, and whether that is exact */
	struct map bytecodes; /* names, by a method's serial number and an index */
	struct arena arena;
	uint64_t handler; /* the last step led to this place, which is about to get an exception */
};

void jvm_code_init(struct jvm_code *code, uint32_t pid, const struct object *library,
		   struct jvm_names *names);
void jvm_code_close(struct jvm_code *code);
/* Drops all that was read of the code, as is needed when the names have been cleared. */
void jvm_code_forget(struct jvm_code *code);
/* Roughly, in bytes. */
size_t jvm_code_size(const struct jvm_code *code);

/* The rest are for an address in one of the heaps, which is also a frame's offset. */

/* For x86-64. Moves the state to the caller, and leaves the frame's name in its note. */
enum outcome jvm_code_step(struct jvm_code *code, uint64_t time, struct unwind_state *state,
			   struct walked_frame *frame);
/* Its name as far as the address tells. */
uint32_t jvm_code_name(struct jvm_code *code, uint64_t time, const struct walked_frame *frame);
bool jvm_code_has_frame_record(struct jvm_code *code, uint64_t time, uint64_t address, bool exact);
