/*
 * What a function's machine code shows of the mutexes that it takes. A call takes or releases one
 * if it is to pthreads, or to a small function that does only the one or only the other, as
 * std::lock_guard's do when they are not inlined.
 */
#pragma once

#include "dso/symbolize/symbolizer.h"

/* Zeroed but for the symbolizer, which it borrows, it has read nothing yet. */
struct lock_scanner {
	struct symbolizer *symbolizer;
	struct map effects; /* by a function's address */
};

enum lock_effect {
	EFFECT_NONE = 1,
	EFFECT_TAKES,
	EFFECT_RELEASES,
};

struct lock_call {
	uint64_t address;
	bool is_held;	    /* a way leads from it to the site, with no release to match it */
	bool is_given_lock; /* the lock's address was loaded just before it */
};

struct lock_calls {
	struct lock_call *at;
	size_t len, cap;
	bool mentions_lock; /* the function has the lock's address somewhere */
};

/* These note a lack of memory in the symbolizer's module. */

/* Appends the calls that take a mutex, in the function of `site`. `lock` is an address, or 0. */
void lock_scanner_find(struct lock_scanner *scanner, uint64_t site, uint64_t lock,
		       struct lock_calls *out);
/* That of a call to the function in which `address` is. */
enum lock_effect lock_scanner_effect(struct lock_scanner *scanner, uint64_t address);
/* The target of the direct call whose last byte is at `site`, or 0. */
uint64_t lock_scanner_callee(const struct lock_scanner *scanner, uint64_t site);
void lock_scanner_free(struct lock_scanner *scanner);
