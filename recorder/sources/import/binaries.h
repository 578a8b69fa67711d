/*
 * The files of an imported recording. Their identity is what perf.data says and no more; the disk
 * is asked only for unwind tables, for the names in the vdso, and whether a file is too new.
 */
#pragma once

#include "dso/resolve/resolver.h"
#include "recorder/core/pipeline.h"
#include "recorder/sources/import/header.h"

/* Paths for a sentence, of which only the first few are spelled. */
struct path_mentions {
	struct buffer text;
	size_t count;
};

struct imported_binaries {
	struct perf_header *header;
	struct objects *objects;
	struct resolver *resolver;
	struct map by_key;
	struct map versions; /* the one that each path and device had last */
	struct path_mentions assumed, missing;
	const struct object *assumed_vdso;
	bool has_sysroot;
	bool is_out_of_memory;
};

/* For each mapping in the file, before any is identified. False when out of memory. */
bool binaries_scan(struct imported_binaries *binaries, const struct mapping *mapping);
struct object *binaries_identify(struct imported_binaries *binaries, const struct mapping *mapping,
				 struct error *err);
/* Gives the object its file, if that can be found. */
void binaries_open(struct imported_binaries *binaries, struct object *object);
bool binaries_write_caveats(const struct imported_binaries *binaries, struct pipeline *pipeline,
			    struct error *err);
void binaries_free(struct imported_binaries *binaries);
