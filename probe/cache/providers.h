/*
 * The map from providers to files, and the list of recently used markers: two small tables that
 * spare a look-up from loading the index. They only say which files to read. The sites come from
 * the files' own notes, and so cannot be stale.
 */
#pragma once

#include "probe/cache/table.h"
#include "probe/site.h"

#define PROVIDERS "providers"

/* Writes the lines for one file's sites. */
void providers_put(struct buffer *out, const char *version, const struct probe_sites *sites);

/*
 * Appends the sites that match, and with `is_own` remembers them as used. If a table is damaged or
 * a file has changed, it appends nothing and sets `needs_index`.
 */
bool providers_look_up(const struct store *store, bool is_own, const struct probe_query *query,
		       struct probe_sites *out, bool *needs_index, struct error *err);
/* Appends each "PROVIDER:NAME". False when out of memory. */
bool providers_names(const struct store *store, struct arena *arena, struct strings *names);
