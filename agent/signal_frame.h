/*
 * Finds where a handler that runs on a signal stack has come from. It only says which memory is
 * worth copying: the unwinder reads the frame for itself, by the unwind information of libc.
 */
#pragma once

#include "base/util.h"

/* The kernel puts the first frame at the very end of a signal stack. With AMX it takes 12 KiB. */
#define LARGEST_SIGNAL_FRAME (32 * KIB)
/* A function that was interrupted may have saved registers so far below its stack pointer. */
#define RED_ZONE 128

static inline uint64_t signal_frame_word(const uint8_t *context, unsigned word, unsigned index)
{
	uint64_t value = 0;

	__builtin_memcpy(&value, context + (size_t)index * word, sizeof(uint32_t));
	if (word == sizeof(value))
		__builtin_memcpy(&value, context + (size_t)index * word, sizeof(value));
	return value;
}

/*
 * Looks through a stack from its pointer `sp` upward, and gives that of the code which a signal has
 * interrupted. 0 if this is no signal stack.
 */
static inline uint64_t signal_frame_find(const uint8_t *stack, size_t size, uint64_t sp,
					 unsigned word)
{
	/* Words of x86's ucontext_t, which the kernel aligns to 16 bytes in a 64-bit program. */
	const bool is_wide = word == sizeof(uint64_t);
	const unsigned base = 2, length = 4, saved_sp = is_wide ? 20 : 12,
		       saved_cs = is_wide ? 23 : 20;
	const uint16_t code_segment = is_wide ? 0x33 : 0x23;
	const size_t step = is_wide ? 16 : 4;

	for (size_t at = -sp % step; at + (size_t)(saved_cs + 1) * word <= size; at += step) {
		const uint8_t *context = stack + at;
		uint64_t start, end, from;

		if ((uint16_t)signal_frame_word(context, word, saved_cs) != code_segment)
			continue;
		start = signal_frame_word(context, word, base);
		end = start + signal_frame_word(context, word, length);
		from = signal_frame_word(context, word, saved_sp);
		if (start <= sp && end - (sp + at) <= LARGEST_SIGNAL_FRAME && from > RED_ZONE &&
		    (from < start || from >= end))
			return from;
	}
	return 0;
}
