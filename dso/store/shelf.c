#include "dso/store/shelf.h"

#include <xxhash.h>

/* The index goes by a hash and a number from 1. The number 0 holds how many there are. */
static uint64_t hash_of_content(const struct cookie *content)
{
	return XXH3_64bits_withSeed(content->bytes, content->len, 1);
}

static uint64_t hash_of_key(const char *key)
{
	return XXH3_64bits(key, strlen(key));
}

static bool add(struct map *index, uint64_t hash, struct shelved *file)
{
	uint64_t number = map_get(index, hash, 0) + 1;

	return map_put(index, hash, 0, number) && map_put_pointer(index, hash, number, file);
}

bool shelf_index(const struct shelf *shelf, struct map *index)
{
	vec_each (file, shelf) {
		if (file->content.len && !add(index, hash_of_content(&file->content), file))
			return false;
		vec_each (key, &file->keys)
			if (**key && !add(index, hash_of_key(*key), file))
				return false;
	}
	return true;
}

const struct shelved *shelf_by_content(const struct map *index, const struct cookie *content,
				       size_t nth)
{
	return map_get_pointer(index, hash_of_content(content), nth + 1);
}

const struct shelved *shelf_by_key(const struct map *index, const char *key, size_t nth)
{
	return map_get_pointer(index, hash_of_key(key), nth + 1);
}
