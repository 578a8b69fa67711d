/* An executable mapping as a source reports it, and the search for the very file behind it. */
#pragma once

#include "base/identity.h"
#include "base/io.h"
#include "base/range.h"
#include "dso/elf/stamp.h"

struct mapping {
	uint64_t time;
	uint32_t pid, tid;
	struct range range;
	uint64_t offset;
	uint32_t protection;
	const char *name;	/* as the kernel spells it, perhaps with " (deleted)" */
	uint64_t device, inode; /* both 0 if only the build-id came */
	uint64_t generation;	/* 0 if it is not known */
	struct cookie build_id; /* as the kernel read it, if it did */
	bool is_from_perf;	/* and not from /proc */
};

struct mapped_file {
	int fd;
	struct stamp stamp;
	int root;	  /* the process's root directory, if its paths are not ours; else -1 */
	uint32_t root_of; /* the thread whose root that is, or was if it has been let go; else 0 */
	bool is_copy;	  /* `fd` is of a private copy, and `stamp` of the original */
};

void mapped_file_close(struct mapped_file *file);

/* Whether its name is that of no file. */
bool mapping_is_anonymous(const struct mapping *mapping);
/* False unless the file that it opens is shown to be the one that was mapped. */
bool mapping_open_file(const struct mapping *mapping, struct mapped_file *file);
/* Whether that path leads to it. */
bool mapping_is_at(const struct mapping *mapping, struct path path);
/* Whether a file with the mapping's inode may have been written since it was mapped. */
bool mapping_is_outdated(const struct mapping *mapping, const struct stamp *stamp);
/* Adds what /proc does not tell, while the file is sure to be mapped: its generation and build-id.
 */
void mapping_pin(struct mapping *mapping);
/* A file that holds the vdso which the mapping is of, or -1. */
int mapping_copy_vdso(const struct mapping *mapping);

/*
 * Calls `visit` for each executable mapping that the process has now, until that is false. A
 * process that is gone has none.
 */
bool mappings_each(uint32_t pid, bool (*visit)(void *context, const struct mapping *mapping),
		   void *context);
/* The same for data too, as one thread sees it: a leader that has ended sees nothing. */
bool mappings_each_of_any_kind(uint32_t pid, uint32_t tid,
			       bool (*visit)(void *context, const struct mapping *mapping),
			       void *context);
