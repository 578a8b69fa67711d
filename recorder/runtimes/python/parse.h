/* Reads what python_walk() copied. The program could have written it, so nothing is believed. */
#pragma once

#include "agent/python/copy.h"
#include "base/buffer.h"
#include "base/cursor.h"

struct python_text {
	struct cursor characters; /* none if it could not be read */
	unsigned width;
};

struct python_frame {
	struct python_text name, file;
	uint32_t first_line, line;
	uint32_t like; /* the index of the first frame that is the same, which may be its own */
};

/* One call of the evaluation loop. Its frames start where those of the one before it end. */
struct python_loop {
	size_t end;
	uint64_t address; /* in its native frame, or 0 */
};

/* Both lists are innermost first, and borrow from the copy. A zeroed one is empty. */
struct python_stack {
	VEC(struct python_frame) frames;
	VEC(struct python_loop) loops;
	unsigned minor;
	bool is_cut; /* then its last loop is the one at which it was cut */
	bool waits_for_gil;
	struct indices items; /* by offset in the copy: the index of a frame, plus 1 */
};

/* A damaged copy gives a stack that is cut and has no frames. False when out of memory. */
bool python_stack_parse(struct python_stack *stack, struct cursor copy);
void python_stack_free(struct python_stack *stack);

/* Appends it as UTF-8, with a NUL. Bytes that Python could not decode are given back. */
void python_text_put(struct buffer *out, struct python_text text);
