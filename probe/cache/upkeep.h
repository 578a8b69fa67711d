/* What `tr list` and `tr cache` do to the cache of SDT markers and saved probes. */
#pragma once

#include "probe/cache/saved.h"

struct probe_cache {
	struct store store;
	const struct listener *listener;
};

enum scan_policy {
	SCAN_NEVER,
	SCAN_FIRST_USE,
	SCAN_NOW,
};

/* Appends the markers that match, from the user's cache and the system's. None is stale. */
bool markers_gather(const struct probe_cache *cache, enum scan_policy policy,
		    const struct probe_query *query, struct probe_sites *out, struct error *err);
/* Reads the files anew, and appends their markers. If one cannot be read, nothing changes. */
bool markers_add(const struct probe_cache *cache, const struct strings *paths,
		 struct probe_sites *out, struct error *err);
/* The same, but a file that is gone is dropped. With no paths, it is for all that changed. */
bool markers_update(const struct probe_cache *cache, const struct strings *paths,
		    struct probe_sites *out, struct error *err);
/* They stay out until their file changes or is added again. Appends what was removed. */
bool markers_delete(const struct probe_cache *cache, const struct probe_query *query,
		    struct probe_sites *out, struct error *err);

/* Reads the saved probes of the user and of the system. */
bool probes_gather(const struct probe_cache *cache, struct saved_probes *own,
		   struct saved_probes *shared, struct error *err);
/* Each replaces any of the same name for the same build. */
bool probes_save(const struct probe_cache *cache, const struct saved_probes *added,
		 struct error *err);
bool probes_delete(const struct probe_cache *cache, bool of_kernel, const struct probe_query *query,
		   struct probe_sites *out, struct error *err);
