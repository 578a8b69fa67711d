/* Says what part each site plays in a stack that has Python frames, for plumbing.h to go by. */
#pragma once

#include "reader/profile/profile.h"

enum site_role {
	ROLE_SCRIPT,	   /* a Python frame */
	ROLE_INTERPRETER,  /* CPython's own code, or a stub that leads there */
	ROLE_TRAMPOLINE,   /* of -X perf, which asks for native stacks; the last of Python's */
	ROLE_HOUSEKEEPING, /* what any C code calls in passing: malloc, memcpy, a stub */
	ROLE_SYSTEM,	   /* the rest of libc and the loader */
	ROLE_OTHER,
};

/* What has been read of the programs that CPython is linked into. A zeroed one is empty. */
struct role_finder {
	struct map programs; /* by id, to a struct landmarks */
	struct arena arena;
};

/* Whether all its code is CPython's, so that the role of its sites is known without names. */
bool binary_is_only_interpreter(const struct binary *binary);

/* Sets the role of each site, which must be named if it needs to be. False when out of memory. */
bool roles_assign(struct role_finder *finder, struct profile *profile);
void role_finder_free(struct role_finder *finder);
