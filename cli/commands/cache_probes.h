/* `tr cache sdt`, `uprobe`, `kprobe` and `query`. */
#pragma once

#include "probe/cache/cache.h"

struct probe_options {
	const char *path, *module, *build_id; /* each may be NULL */
	bool as_json;
};

/* There is at least one word. It gives the exit status. */
int probe_cache_run(const struct probe_cache *cache, const struct probe_options *options,
		    const struct strings *words);
