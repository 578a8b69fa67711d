/*
 * The way into the cache of SDT markers and saved probes. There is the user's, and the system's,
 * which is only read. spec/probe-cache.md has the format.
 */
#pragma once

#include "probe/cache/saved.h"

struct probe_cache {
	struct store store;
	const struct listener *listener;
};

/*
 * Appends the sites that match, none of them stale, and notes that they were used. A saved probe's
 * path is that of a file which has its build-id now: each of `command_files` that does, or else the
 * file that it was made for. It never scans the system, and a cache that is missing is empty.
 */
bool probe_cache_lookup(const struct probe_cache *cache, const struct probe_query *query,
			const struct strings *command_files, struct probe_sites *out,
			struct error *err);
/* Appends "PROVIDER:NAME" for what the cache has, from which to suggest a near name. */
bool probe_cache_names(const struct store *store, struct arena *arena, struct strings *names);
/* The name that the cache has for a file, also for one that is gone from its directory. */
struct path probe_cache_path(const char *path);

enum scan_policy {
	SCAN_NEVER,
	SCAN_FIRST_USE,
	SCAN_NOW,
};

/* Appends the markers that match, from the user's cache and the system's. None is stale. */
bool probe_cache_list_sdt(const struct probe_cache *cache, enum scan_policy policy,
			  const struct probe_query *query, struct probe_sites *out,
			  struct error *err);
/*
 * Reads the files anew, or with no paths all that changed, and appends their markers. If one cannot
 * be read, nothing changes; but with `may_be_gone`, one that is gone is dropped.
 */
bool probe_cache_read_sdt(const struct probe_cache *cache, const struct strings *paths,
			  bool may_be_gone, struct probe_sites *out, struct error *err);
/* They stay out until their file changes or is added again. Appends what was removed. */
bool probe_cache_delete_sdt(const struct probe_cache *cache, const struct probe_query *query,
			    struct probe_sites *out, struct error *err);

/* Reads the saved probes of the user and of the system. */
bool probe_cache_list_saved(const struct probe_cache *cache, struct saved_probes *own,
			    struct saved_probes *shared, struct error *err);
/* Each replaces any of the same name for the same build. */
bool probe_cache_save(const struct probe_cache *cache, const struct saved_probes *added,
		      struct error *err);
bool probe_cache_delete_saved(const struct probe_cache *cache, bool of_kernel,
			      const struct probe_query *query, struct probe_sites *out,
			      struct error *err);

/*
 * These make probes from "[[GROUP:]NAME=]FUNCTION[+OFFSET|%return] [ARG=OPERAND[:TYPE]]...",
 * and check all that can be checked without putting them in place.
 */

/* FUNCTION may be a glob, or a C++ name. */
bool saved_define_uprobes(const char *path, const struct strings *specs, struct saved_probes *out,
			  struct error *err);
/* `module` is NULL for the kernel itself. */
bool saved_define_kprobes(const char *module, const struct strings *specs, struct saved_probes *out,
			  const struct listener *listener, struct error *err);
