/* A hash map from a pair of integers to an integer or a pointer. A zeroed map is empty. */
#pragma once

#include "base/vec.h"

/* Zero means "absent", so a value must never be zero or NULL. */
union map_value {
	uintptr_t number;
	void *pointer;
};

struct map_entry {
	uint64_t a, b;
	union map_value value;
};

struct map {
	struct map_entry *entries;
	size_t len, cap;
};

static inline size_t map_home(const struct map *map, uint64_t a, uint64_t b)
{
	uint64_t hash = (a ^ (b * 0xc2b2ae3d27d4eb4f)) * 0x9e3779b97f4a7c15;

	return (hash ^ (hash >> 32)) & (map->cap - 1);
}

/* The entry that has the key, or else the free one where it would go. */
static inline struct map_entry *map_probe(const struct map *map, uint64_t a, uint64_t b)
{
	for (size_t i = map_home(map, a, b);; i = (i + 1) & (map->cap - 1)) {
		struct map_entry *entry = &map->entries[i];

		if (!entry->value.number || (entry->a == a && entry->b == b))
			return entry;
	}
}

static inline uintptr_t map_get(const struct map *map, uint64_t a, uint64_t b)
{
	return map->cap ? map_probe(map, a, b)->value.number : 0;
}

/* Starts to load what a lookup of the key will need. */
static inline void map_prefetch(const struct map *map, uint64_t a, uint64_t b)
{
	if (map->cap)
		__builtin_prefetch(&map->entries[map_home(map, a, b)]);
}

static inline void *map_get_pointer(const struct map *map, uint64_t a, uint64_t b)
{
	return map->cap ? map_probe(map, a, b)->value.pointer : NULL;
}

/* False when out of memory. */
bool map_put(struct map *map, uint64_t a, uint64_t b, uintptr_t number);

static inline bool map_put_pointer(struct map *map, uint64_t a, uint64_t b, const void *pointer)
{
	return map_put(map, a, b, (uintptr_t)pointer);
}

/*
 * For a map that indexes the vector `v`: the index plus 1 of the key's item, which is pushed if the
 * key is new. 0 when out of memory. It evaluates the key more than once.
 */
#define map_intern(map, a, b, v, ...)                                                              \
	(map_get(map, a, b)						  ?:                       \
		 vec_push(v, __VA_ARGS__) && map_put(map, a, b, (v)->len) ? (v)->len :             \
									    0)

/* For a map that numbers its keys from 1, as they come: the key's number. 0 when out of memory. */
static inline uintptr_t map_number(struct map *map, uint64_t a, uint64_t b)
{
	return map_get(map, a, b) ?: map_put(map, a, b, map->len + 1) ? map->len : 0;
}

/* For a map of blocks to free(): the key's, zeroed if it is new. NULL when out of memory. */
void *map_find_or_make(struct map *map, uint64_t a, uint64_t b, size_t size);

void map_remove(struct map *map, uint64_t a, uint64_t b);
void map_free(struct map *map);

/* The first entry in use at or after `from`, or NULL. */
struct map_entry *map_next(const struct map *map, struct map_entry *from);

#define map_each(entry, map)                                                                       \
	for (struct map_entry *entry = map_next(map, (map)->entries); entry;                       \
	     entry = map_next(map, entry + 1))
