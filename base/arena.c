#include "base/arena.h"

#include <stdarg.h>
#include <stdio.h>
#include <xxhash.h>

#define FIRST_BLOCK (2 * KIB)
#define LARGEST_BLOCK (256 * KIB)

struct arena_block {
	struct arena_block *older;
	size_t size;
	uint64_t data[];
};

static bool add_block(struct arena *arena, size_t need)
{
	size_t size = arena->blocks ? MIN(arena->blocks->size * 2, LARGEST_BLOCK) : FIRST_BLOCK;
	struct arena_block *block;

	size = MAX(size, need);
	block = calloc(1, sizeof(*block) + size);
	if (!block)
		return false;
	block->older = arena->blocks;
	block->size = size;
	*arena = (struct arena){ .blocks = block, .next = (char *)block->data, .left = size };
	return true;
}

void *arena_alloc(struct arena *arena, size_t size)
{
	if (size > SIZE_MAX / 2)
		return NULL;
	size = roundup(size ?: 1, sizeof(uint64_t));
	if (size > arena->left && !add_block(arena, size))
		return NULL;
	arena->next += size;
	arena->left -= size;
	return arena->next - size;
}

void *arena_copy(struct arena *arena, const void *data, size_t size)
{
	void *copy = arena_alloc(arena, size);

	return copy && size ? memcpy(copy, data, size) : copy;
}

void *arena_intern(struct arena *arena, struct map *map, uint64_t a, uint64_t b, size_t size)
{
	void *object = map_get_pointer(map, a, b);

	if (object)
		return object;
	object = arena_alloc(arena, size);
	return object && map_put_pointer(map, a, b, object) ? object : NULL;
}

char *arena_text(struct arena *arena, const char *text, size_t len)
{
	char *copy = arena_alloc(arena, len + 1);

	return copy && len ? memcpy(copy, text, len) : copy;
}

char *arena_string(struct arena *arena, const char *string)
{
	return arena_text(arena, string, strlen(string));
}

char *arena_printf(struct arena *arena, const char *format, ...)
{
	va_list args;
	char *text;
	int len;

	va_start(args, format);
	len = vsnprintf(NULL, 0, format, args);
	va_end(args);
	text = len < 0 ? NULL : arena_alloc(arena, (size_t)len + 1);
	if (!text)
		return NULL;
	va_start(args, format);
	vsnprintf(text, (size_t)len + 1, format, args);
	va_end(args);
	return text;
}

void arena_free(struct arena *arena)
{
	while (arena->blocks) {
		struct arena_block *block = arena->blocks;

		arena->blocks = block->older;
		free(block);
	}
	*arena = (struct arena){};
}

const char *pool_text(struct pool *pool, const char *text, size_t len)
{
	uint64_t hash = XXH3_64bits(text, len), collisions = 0;
	const char *kept;

	for (; (kept = map_get_pointer(&pool->by_hash, hash, collisions)); collisions++)
		if (strnlen(kept, len + 1) == len && memcmp(kept, text, len) == 0)
			return kept;
	kept = arena_text(&pool->arena, text, len);
	return kept && map_put_pointer(&pool->by_hash, hash, collisions, kept) ? kept : NULL;
}

const char *pool_string(struct pool *pool, const char *string)
{
	return pool_text(pool, string, strlen(string));
}

void pool_free(struct pool *pool)
{
	arena_free(&pool->arena);
	map_free(&pool->by_hash);
}
