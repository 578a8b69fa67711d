/* A bundle's first member: a line for each of the others. spec/bundle.md is the definition. */
#pragma once

#include "base/arena.h"
#include "base/buffer.h"
#include "base/error.h"
#include "base/identity.h"

#define MANIFEST_NAME "manifest.txt"
#define MANIFEST_MAX_SIZE (16 * MIB)
#define MANIFEST_MAX_MEMBERS 100000

enum member_kind {
	MEMBER_TRACE,
	MEMBER_FILE,
	MEMBER_SOURCE,
	MEMBER_UNKNOWN,
};

struct member {
	enum member_kind kind;
	struct cookie content;
	uint64_t size;
	const char *name; /* in the archive */
	struct strings keys;
	const char *origin; /* a trace's name, or the path that a file had */
	/* Once a bundle is unpacked. The descriptor is the bundle's; -1 if it keeps none. */
	enum {
		MEMBER_ABSENT,
		MEMBER_SPOILED,
		MEMBER_WHOLE
	} state;
	int fd;
};

struct manifest {
	VEC(struct member) members;
	struct arena arena;
	bool is_damaged; /* it fails its own hash */
};

/* `out` must be empty. */
void manifest_print(const struct manifest *manifest, struct buffer *out);
/* Takes `text` apart in place, and points into it. */
bool manifest_parse(struct manifest *manifest, char *text, struct error *err);
void manifest_free(struct manifest *manifest);
