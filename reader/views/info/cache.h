/* `tr cache buildid`: the store, as its user sees it. */
#pragma once

#include "dso/store/store.h"

struct cache {
	struct store store;
	FILE *out;
	const struct listener *listener;
};

bool cache_list(const struct cache *cache, bool as_json, struct error *err);
/* With its debug files. */
bool cache_add(const struct cache *cache, const char *path, struct error *err);
/* By path, or by the first eight digits or more of a build-id or a hash. */
bool cache_delete(const struct cache *cache, const char *name, struct error *err);
bool cache_prune(const struct cache *cache, uint64_t limit, struct error *err);
/* Removes the copies that no longer have their hash, so that a recording can make them anew. */
bool cache_verify(const struct cache *cache, size_t *damaged, struct error *err);
