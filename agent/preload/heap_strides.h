/*
 * Chooses the allocations to record. The bytes that a thread allocates are cut into strides, with
 * one random point in each, and the block that has a point stands for its whole stride. So each
 * byte has its due chance whatever the program's rhythm, and a steady growth is counted closely. A
 * block that is as large as the stride stands for itself, and takes no part in that.
 */
#pragma once

#include "base/util.h"

struct thread_strides {
	int64_t budget; /* bytes up to the next point, or the end of the stride */
	uint64_t rest;	/* from that point to the end; 0 once it is passed */
	uint64_t length, random;
	bool is_before_point;
};

extern __thread struct thread_strides strides
	__attribute__((tls_model("initial-exec"), visibility("hidden")));

/* All that most allocations cost. If it is false, strides_weigh() must follow. */
static inline bool strides_pass(uint64_t size)
{
	if (__builtin_expect((uint64_t)strides.budget <= size, false))
		return false;
	strides.budget -= (int64_t)size;
	return true;
}

/* False if the block is not to be recorded. */
bool strides_weigh(uint64_t size, uint64_t *weight);
/* A block was recorded with so many bytes of its stack, which may lengthen the strides of all. */
void strides_charge(uint64_t time, size_t stack_size);
