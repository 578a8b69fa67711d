/*
 * A program that is linked with capture.c and run by tests/tools/replay_captures takes its own
 * samples, at the instructions that it chooses. All here is macros, so that no line is this file's.
 */
#pragma once

#include <stdint.h>
#include <stdlib.h>

#include "spin.h"

#ifdef __aarch64__
#define CAPTURE_TRAP() __asm__ volatile("brk #0; nop" : : : "memory")
#else
#define CAPTURE_TRAP() __asm__ volatile("int3; nop" : : : "memory")
#endif

/* One sample, after which the program's files have been stored; in a real recording, CPU time. */
#define WORK(ms)                                                                                   \
	if (getenv("CAPTURED"))                                                                    \
		CAPTURE_TRAP();                                                                    \
	else                                                                                       \
		SPIN(ms)

/* A sample at each instruction between these two. That takes x86's trap flag. */
#define STEPS_BEGIN()                                                                              \
	do {                                                                                       \
		capture_steps.is_on = 1;                                                           \
		CAPTURE_TRAP();                                                                    \
	} while (0)
#define STEPS_END() (capture_steps.is_on = 0)
/* The kernel clears the flag for a signal handler. */
#define STEPS_RESUME()                                                                             \
	if (capture_steps.is_on)                                                                   \
	CAPTURE_TRAP()

extern volatile struct capture_steps {
	int is_on;
	uintptr_t start, end; /* if set, instructions elsewhere are passed over */
	int is_in_step;	      /* the recorder takes each before the program goes on */
} capture_steps;

/* Gives the recorder a line, and returns when it has dealt with it. */
void capture_tell(const char *format, ...);
