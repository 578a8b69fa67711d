/* All that a cache knows of SDT markers: the files that were read, and what was found in each. */
#pragma once

#include "probe/cache/table.h"
#include "probe/site.h"

struct sdt_file {
	const char *path; /* with no symbolic links in it */
	struct file_version version;
	struct probe_sites sites;
	bool is_wanted; /* by the next refresh */
	bool is_gone;
};

struct sdt_index {
	const struct store *store;
	const struct listener *listener;
	VEC(struct sdt_file) files;
	struct pool paths;
	struct map by_path;
	struct map directories;	  /* those that were listed, by device and inode */
	struct cache_table table; /* which the sites' strings may point into */
	int lock;
	struct error why_unlocked;
	bool has_scanned; /* the system's directories */
	bool is_changed;
	size_t files_read;
};

#define SDT_INDEX_INIT ((struct sdt_index){ .lock = -1 })

/*
 * With `is_own`, it keeps other writers waiting until it is closed. Each file that has markers is
 * wanted. Of a damaged index only the paths are kept, so a refresh rebuilds it.
 */
bool sdt_index_open(struct sdt_index *index, const struct store *store, bool is_own,
		    const struct listener *listener, struct error *err);
void sdt_index_close(struct sdt_index *index);

struct sdt_file *sdt_index_find(struct sdt_index *index, const char *path);
/* Adds the file if it is new. NULL when out of memory. */
struct sdt_file *sdt_index_want(struct sdt_index *index, const char *path);
/* Wants each file in PATH and the library directories, and each that the index has already. */
bool sdt_index_want_system(struct sdt_index *index, struct error *err);
/* Reads, in parallel, those of the wanted files that changed, and drops those that are gone. */
bool sdt_index_refresh(struct sdt_index *index, struct error *err);
/* Does nothing if nothing changed. */
bool sdt_index_save(struct sdt_index *index, struct error *err);
/* For those who can do their work although the cache cannot be written. */
void sdt_index_save_or_warn(struct sdt_index *index);
/* Appends the sites that match. False when out of memory. */
bool sdt_index_select(const struct sdt_index *index, const struct probe_query *query,
		      struct probe_sites *out);
