#include "base/map.h"

static bool grow(struct map *map)
{
	struct map grown = { .len = map->len, .cap = map->cap ? map->cap * 2 : 16 };

	grown.entries = reallocarray(NULL, grown.cap, sizeof(*grown.entries));
	if (!grown.entries)
		return false;
	/* A page from calloc that is read first faults twice, and flushes every thread's TLB. */
	explicit_bzero(grown.entries, grown.cap * sizeof(*grown.entries));
	map_each (entry, map)
		*map_probe(&grown, entry->a, entry->b) = *entry;
	free(map->entries);
	*map = grown;
	return true;
}

bool map_put(struct map *map, uint64_t a, uint64_t b, uintptr_t number)
{
	struct map_entry *entry;

	if (map->len * 3 >= map->cap * 2 && !grow(map))
		return false;
	entry = map_probe(map, a, b);
	map->len += !entry->value.number;
	*entry = (struct map_entry){ .a = a, .b = b, .value = { .number = number } };
	return true;
}

void map_remove(struct map *map, uint64_t a, uint64_t b)
{
	size_t mask = map->cap - 1, hole;

	if (!map_get(map, a, b))
		return;
	hole = map_probe(map, a, b) - map->entries;
	/* Move back each later entry of the cluster that a probe would no longer reach. */
	for (size_t i = (hole + 1) & mask; map->entries[i].value.number; i = (i + 1) & mask) {
		size_t home = map_home(map, map->entries[i].a, map->entries[i].b);

		if (((i - home) & mask) >= ((i - hole) & mask)) {
			map->entries[hole] = map->entries[i];
			hole = i;
		}
	}
	map->entries[hole].value.number = 0;
	map->len--;
}

void map_free(struct map *map)
{
	free(map->entries);
	*map = (struct map){};
}

struct map_entry *map_next(const struct map *map, struct map_entry *from)
{
	for (; from && from < map->entries + map->cap; from++)
		if (from->value.number)
			return from;
	return NULL;
}

void *map_find_or_make(struct map *map, uint64_t a, uint64_t b, size_t size)
{
	void *block = map_get_pointer(map, a, b);

	if (block)
		return block;
	block = calloc(1, size);
	if (block && map_put_pointer(map, a, b, block))
		return block;
	free(block);
	return NULL;
}
