/* Looks after the store as a whole: what is in it, and what must go. */
#pragma once

#include "dso/store/store.h"

struct stored_file {
	struct cookie content;
	uint64_t size;
	int64_t used_ns;
};

struct stored_files {
	struct stored_file *at;
	size_t len, cap;
};

static inline void stored_files_free(struct stored_files *files)
{
	vec_free(files);
}

/* Least recently used first. A store that does not exist is empty. */
bool store_list(const struct store *store, struct stored_files *files, struct error *err);
bool store_remove(const struct store *store, const struct cookie *content, struct error *err);

struct pruned {
	uint64_t files, bytes;
	uint64_t bytes_left;
};

/*
 * Removes the least recently used files until the rest fit in `limit`. Stale keys and notes go too
 * if any file did, or if `thorough`.
 */
bool store_prune(const struct store *store, uint64_t limit, bool thorough, struct pruned *pruned,
		 struct error *err);
