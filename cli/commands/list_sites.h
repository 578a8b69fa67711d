/* Prints SDT markers and saved probes, for `tr list` and `tr cache`. */
#pragma once

#include "base/json.h"
#include "probe/cache/cache.h"

/* A line for each site. With `by_name`, one for each name in a file, which counts its sites. */
void sites_print(struct probe_sites *sites, bool by_name);
void sites_json(struct json *json, const char *key, struct probe_sites *sites);
/* A whole result: those lines, or {"sites": [...]}. */
void sites_show(struct probe_sites *sites, bool as_json);

struct saved_filter {
	bool uprobes, kprobes;
	struct probe_query query;
};

/* As the member "probes" of `json`, or as lines if that is NULL. */
bool saved_show(const struct probe_cache *cache, const struct saved_filter *filter,
		struct json *json, struct error *err);
