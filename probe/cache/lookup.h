/* What `tr record` asks of the cache of SDT markers and saved probes. */
#pragma once

#include "dso/store/store.h"
#include "probe/site.h"

/*
 * Appends the sites that match, none of them stale, and notes that they were used. A saved probe's
 * path is that of a file which has its build-id now: each of `command_files` that does, or else the
 * file that it was made for. It never scans the system, and a cache that is missing is empty.
 */
bool probe_cache_lookup(const struct store *store, const struct probe_query *query,
			const struct strings *command_files, struct probe_sites *out,
			const struct listener *listener, struct error *err);
/* Appends "PROVIDER:NAME" for what the cache has, from which to suggest a near name. */
bool probe_cache_names(const struct store *store, struct arena *arena, struct strings *names);
