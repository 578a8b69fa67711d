/* Gathers traces and all that they need, and writes them as one .tar.zst. */
#pragma once

#include "reader/trace/bundle/manifest.h"

/* A zeroed one is empty. */
struct packer {
	struct manifest manifest;
	struct strings sources; /* where each was read from */
	size_t withheld;	/* sources */
	VEC(int) fds;		/* by member; they may be parked */
	struct map by_content;	/* to the index of a member, plus 1 */
};

/* Adds a file, or only `key` if it has the file already. `fd` stays the caller's. */
bool packer_add(struct packer *packer, enum member_kind kind, int fd, const char *origin,
		const char *key, struct error *err);
bool packer_write(const struct packer *packer, int fd, const struct listener *listener,
		  struct error *err);
void packer_free(struct packer *packer);
