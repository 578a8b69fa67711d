/*
 * The nesting of classes and functions in a source file. Before 3.11 a code object has only its
 * own name, and this gives it the qualified one.
 */
#pragma once

#include "base/arena.h"
#include "base/cursor.h"

struct python_scope {
	const char *name;
	const char *prefix;  /* of the names within it */
	uint32_t first_line; /* that of its first decorator */
	uint32_t body_line;  /* the first after its header */
	uint32_t last_line;
	size_t indent, parent; /* the parent's index plus 1 */
};

/* A zeroed one is empty. */
struct python_scopes {
	VEC(struct python_scope) all;
	struct arena arena;
};

/* False when out of memory. */
bool python_scopes_read(struct python_scopes *scopes, struct cursor source);
/* What goes before the name of the code that starts on that line; "" unless the source agrees. */
const char *python_scopes_prefix(const struct python_scopes *scopes, const char *name,
				 uint32_t first_line);
void python_scopes_free(struct python_scopes *scopes);
