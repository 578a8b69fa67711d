/* What a hit may be asked to do besides storing its fields. These may change errno. */
#pragma once

#include "marker/layout.h"

/* The registers that the program's function will have when the library returns to it. */
struct caller {
	const void *pc, *sp, *fp;
};

/* For use in a function that the program calls. The unwinder knows only these machines. */
#if defined(__x86_64__) || defined(__i386__) || defined(__aarch64__)
#define THIS_CALLER                                                                                \
	((struct caller){ .pc = __builtin_return_address(0),                                       \
			  .sp = __builtin_dwarf_cfa(),                                             \
			  .fp = *(void **)__builtin_frame_address(0) })
#else
#define THIS_CALLER ((struct caller){ .pc = NULL })
#endif

/* Fires the marker's trigger if it is one, and tells whether the hit is to be recorded. */
bool tr__passes_triggers(const struct layout *layout);
/* These give the end of what they wrote. */
unsigned char *tr__put_counters(unsigned char *at, const struct mark_rule *rule);
unsigned char *tr__put_stack(unsigned char *at, uint32_t time_low, struct caller caller);
