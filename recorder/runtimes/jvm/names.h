/*
 * Names Java frames in the trace. They are all of one object, in which an offset is a hash of the
 * methods and lines that a frame stands for. So it means the same in every process and every trace,
 * however the code was run and whatever became of it.
 */
#pragma once

#include "base/place.h"
#include "recorder/core/runtime.h"

/* All but `owner` starts as zeroes. Names are numbered from 1, and 0 is for no memory. */
struct jvm_names {
	struct runtime *owner;
	struct object *object;
	VEC(struct jvm_name) all;
	struct map numbers; /* by offset */
	struct pool strings;
};

/* A method, then those inlined in it, inward. The places' strings must last as long as the pool. */
uint32_t jvm_names_add(struct jvm_names *names, const struct place *places, size_t depth);
/* For code that is no method. */
uint32_t jvm_names_add_plain(struct jvm_names *names, const char *text);
/* Makes the frame one of that name, and has the name in the current segment. */
bool jvm_names_give(struct jvm_names *names, uint32_t number, struct walked_frame *frame,
		    struct error *err);
bool jvm_names_restate(struct jvm_names *names, uint64_t offset, struct error *err);
/* Forgets all numbers and strings. */
void jvm_names_clear(struct jvm_names *names);
