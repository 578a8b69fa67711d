/* Open files that are looked up as the store's are: what a bundle brought with it. */
#pragma once

#include "base/identity.h"
#include "base/map.h"
#include "base/vec.h"

struct shelved {
	int fd;		   /* a ticket of base/parking.h */
	const char *label; /* for people to read; never opened */
	struct cookie content;
	struct strings keys;
};

struct shelf {
	struct shelved *at;
	size_t len, cap;
};

/* To be freed with map_free(). It lasts while the shelf stays as it is. False when out of memory.
 */
bool shelf_index(const struct shelf *shelf, struct map *index);
/* These give the files that fit, for `nth` from 0 on, and then NULL. */
const struct shelved *shelf_by_content(const struct map *index, const struct cookie *content,
				       size_t nth);
const struct shelved *shelf_by_key(const struct map *index, const char *key, size_t nth);
