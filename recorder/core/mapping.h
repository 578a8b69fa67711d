/* An executable mapping as a source reports it, and the file that was found for it. */
#pragma once

#include "base/identity.h"
#include "base/io.h"
#include "base/parking.h"
#include "base/range.h"
#include "dso/elf/stamp.h"

#define DELETED " (deleted)"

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
	/* Has the source tell what it would call an open file. NULL if it goes by /proc. */
	bool (*identify_file)(int fd, struct mapping *seen);
};

struct mapped_file {
	int fd;
	struct stamp stamp;
	int root;	  /* the process's root directory, if its paths are not ours; else -1 */
	uint32_t root_of; /* the thread whose root that is, or was if it has been let go; else 0 */
	bool is_copy;	  /* `fd` is of a private copy, and `stamp` of the original */
};

static inline void mapped_file_close(struct mapped_file *file)
{
	parked_close(&file->fd);
	parked_close(&file->root);
}

/* Whether its name is that of no file. */
static inline bool mapping_is_anonymous(const struct mapping *mapping)
{
	const char *name = mapping->name;

	return name[0] != '/' || starts_with(name, "//") || starts_with(name, "/dev/zero") ||
	       starts_with(name, "/anon_hugepage") || starts_with(name, "/SYSV") ||
	       /* .NET and Erlang write code through one view of these, and run it in another. */
	       starts_with(name, "/memfd:doublemapper ") || starts_with(name, "/memfd:vmem ");
}
