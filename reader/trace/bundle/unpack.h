/*
 * Opens a bundle. Its members go into temporary files that have no names, so nothing is ever
 * written at a path that the bundle chose, and each is held against its hash before it is used.
 */
#pragma once

#include "dso/resolve/resolver.h"
#include "reader/trace/bundle/manifest.h"

#define BUNDLE_HEAD_SIZE 16

struct bundled_trace {
	const char *name;
	int fd;
};

struct bundled_source {
	const char *path;      /* as the debug information gives it */
	const char *label;     /* for messages */
	uint64_t offset, size; /* in the pile */
	struct timespec mtime;
};

struct bundle {
	/* Set by the caller: to read to the very end, and keep each member, and damaged traces. */
	bool salvages;
	bool is_broken;	    /* the archive around the members */
	struct buffer text; /* of the manifest */
	struct manifest manifest;
	VEC(struct bundled_trace) traces;
	struct bundled_files files;
	VEC(struct bundled_source) sources;
	/* Open if there are sources. It holds them all, as there may be more than descriptors. */
	int pile;
};

/* Whether a file that starts so may be a bundle. */
bool bundle_is_head(const uint8_t *head, size_t size);
/* Damage is a warning if the manifest is whole. The bundle needs freeing whatever the result. */
bool bundle_unpack(struct bundle *bundle, int fd, const char *name, const struct listener *listener,
		   struct error *err);
/* A file of its own, with the mtime of the one that was packed; or -1. */
int bundle_open_source(const struct bundle *bundle, const struct bundled_source *source);
void bundle_free(struct bundle *bundle);
