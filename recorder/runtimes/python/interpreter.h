/* Recognizes the file that holds a CPython interpreter. */
#pragma once

#include "recorder/core/objects.h"

struct interpreter {
	struct object *object;
	uint32_t version;  /* as PY_VERSION_HEX, or 0 if it does not tell */
	bool is_known;	   /* its frames can be read */
	bool is_narrow;	   /* a 32-bit build */
	struct range loop; /* the offsets of the evaluation loop, without its cold part */
	/* What whole stacks have shown of the loop, for those that are not whole. */
	struct map loop_callers, idle_sites;
	uint64_t samples, unread; /* those that ran Python code, and those without its frames */
	bool is_announced;
};

/* False if the object holds none. */
bool interpreter_recognize(struct interpreter *interpreter, struct object *object);
void interpreter_free(struct interpreter *interpreter);
