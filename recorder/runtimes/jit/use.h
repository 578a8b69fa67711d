/* One use of an address by generated code, and its name in the trace. */
#pragma once

#include "recorder/core/objects.h"
#include "recorder/runtimes/jit/runtime.h"

struct use {
	struct visits visits;
	struct object *generation;
	enum verdict verdict;
	uint64_t checked_at;
	uint64_t identity;   /* a hash of its name and line, once it is found */
	struct buffer words; /* its function, unit and file, each with its NUL */
	uint32_t line;
	uint32_t written_in; /* a segment */
};

/* Equal for two pieces of code that give the address the same name. */
uint64_t code_identity(const struct jit_code *code, uint64_t address);
/* False when out of memory. */
bool use_name(struct use *use, const struct jit_code *code);
/* Does nothing if it has no name, or the segment has it already. */
bool use_write(struct use *use, struct writer *writer, struct error *err);
void use_free(struct use *use);
