/* What the descriptors of a process lead to, and since when. */
#pragma once

#include "recorder/sources/waits/holders.h"
#include "recorder/sources/waits/sockets.h"

/* How long something has been seen to be the same. */
struct sightings {
	uint64_t identity, former;
	struct range first, last; /* what a look saw was so at some moment of its range */
	uint64_t chances, changes;
	bool has_returned; /* it is what it was before the last change but one */
};

/*
 * For a look that began at `start` and is over. True if the thing is not what it was. Looks during
 * one wait cannot differ, so they are not by chance.
 */
bool sightings_add(struct sightings *seen, const char *text, uint64_t start, bool is_by_chance);
/* Whether it was so during a wait. A thing that is not unique may have gone and come back. */
bool sightings_cover(const struct sightings *seen, struct range wait, bool is_unique);

struct descriptor_name {
	enum lock_kind kind;   /* LOCK_UNTOLD if it is closed */
	enum waker_kind waker; /* as far as the thing itself tells */
	char text[LOCK_NAME_SIZE];
};

struct known_descriptor {
	struct descriptor_name name;
	struct sightings seen;
	bool is_final, is_unique;
	struct file_holder holder; /* of its other end, or of its lock */
	struct watched_set *set;   /* if it is of epoll; to be freed with free() */
};

/* What all processes share. A zeroed one is ready. */
struct descriptor_namer {
	struct socket_namer sockets;
	struct map devices; /* what those with no disk of their own are waited for by */
};

/* One process's. */
struct descriptor_table {
	struct descriptor_namer *namer;
	struct map known; /* by number */
};

/* What it was while the call waited. NULL if that is not known. */
struct known_descriptor *descriptor_find(struct descriptor_table *table,
					 const struct blocked_call *call, uint32_t fd);
void descriptor_table_clear(struct descriptor_table *table);
void descriptor_namer_clear(struct descriptor_namer *namer);
/* Writes both into a lock's name. Of a path that is too long, the start is left out. */
void name_by_path(char name[LOCK_NAME_SIZE], const char *prefix, const char *path);
