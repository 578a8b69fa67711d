/*
 * Memory that is freed all at once, and a pool that keeps one copy of each string. A zeroed arena
 * or pool is empty. Everything here returns NULL when memory runs out.
 */
#pragma once

#include "base/map.h"

struct arena {
	struct arena_block *blocks;
	char *next;
	size_t left;
};

/* Zeroed, and aligned for pointers and 64-bit integers. */
void *arena_alloc(struct arena *arena, size_t size);
void *arena_copy(struct arena *arena, const void *data, size_t size);
char *arena_text(struct arena *arena, const char *text, size_t len);
char *arena_string(struct arena *arena, const char *string);
char *arena_printf(struct arena *arena, const char *format, ...) PRINTF(2, 3);
/* The object that `map` has for the key; for a new key, a zeroed one. */
void *arena_intern(struct arena *arena, struct map *map, uint64_t a, uint64_t b, size_t size);
void arena_free(struct arena *arena);

/* Strings from one pool are equal exactly when their pointers are. */
struct pool {
	struct arena arena;
	struct map by_hash;
};

const char *pool_text(struct pool *pool, const char *text, size_t len);
const char *pool_string(struct pool *pool, const char *string);
void pool_free(struct pool *pool);
