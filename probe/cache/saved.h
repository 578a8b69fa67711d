/* Probes that a user has defined and named. Unlike markers, they cannot be found again if lost. */
#pragma once

#include "probe/cache/table.h"
#include "probe/site.h"

struct saved_probe {
	struct probe_site site;
	const char *place;	 /* "FUNCTION[+OFFSET]" */
	uint64_t size, mtime_ns; /* which stand in for a build-id */
	struct cursor line;	 /* as it was read, with any fields that we do not know */
};

struct saved_probes {
	struct saved_probe *at;
	size_t len, cap;
	struct buffer others; /* lines that are damaged or of a later release, which are kept */
	struct cache_table table;
	struct arena arena;
};

/* Warns of damaged lines. */
bool saved_read(struct saved_probes *saved, const struct store *store,
		const struct listener *listener, struct error *err);
/* The caller has held the lock since before reading. */
bool saved_write(const struct saved_probes *saved, const struct store *store, struct error *err);
void saved_free(struct saved_probes *saved);

/*
 * Whether the file, or for a kprobe the running kernel, is the one that the probe was made for.
 * It sets `lacks_memory` if that kept it from finding out, and never clears it.
 */
bool saved_fits(const struct saved_probe *probe, const char *path, bool *lacks_memory);
