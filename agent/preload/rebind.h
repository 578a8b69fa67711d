/*
 * Diverts the calls of a library's functions, in the loader's own terms: it changes the symbols
 * that define them, and the references that are bound already. Unlike a definition that comes
 * first, this holds for aliases, for RTLD_DEEPBIND and behind the user's LD_PRELOAD; it defines
 * nothing that the program did not have; and it costs nothing unless it is done.
 */
#pragma once

#include "base/util.h"

struct rebinding {
	const char *name;
	void *hook;
	void *original; /* NULL if it is left alone */
	bool hears_inner_calls;
};

/*
 * The library that has the address `inner` goes on calling the originals, except for those that
 * hear inner calls. Only before the program runs. False if some call may have been missed.
 */
bool rebind(const struct rebinding *list, size_t count, const void *inner);
