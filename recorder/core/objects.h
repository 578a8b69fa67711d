/* The objects of a recording: each version of each file, once, however many processes map it. */
#pragma once

#include "dso/unwind/table.h"
#include "format/writer.h"
#include "recorder/host/mounts.h"

struct object {
	struct object_record record;
	struct mapped_file file; /* parked; closed if it is unproven, or has long been idle */
	struct unwind_table *table;
	bool tried_table;
	bool is_hit;  /* it has been in a stack */
	size_t users; /* mappings, also those that are yet to take effect */
};

/*
 * Stands in for this machine when a recording was made elsewhere, or earlier. Then nothing may be
 * learned from /proc or taken into the store, and a path shows nothing of what was mapped.
 */
struct elsewhere {
	void *context;
	struct object *(*identify)(void *context, const struct mapping *mapping, struct error *err);
	/* Called once for an object whose unwind rules are needed. It may set `file.fd`. */
	void (*open_file)(void *context, struct object *object);
	struct object *(*kernel_object)(void *context, uint64_t address, struct error *err);
	/* As kallsyms_find(). */
	const char *(*kernel_name)(void *context, const struct object *object, uint64_t address,
				   struct range *range);
};

struct objects {
	const struct elsewhere *elsewhere; /* NULL while recording */
	struct writer *writer;
	VEC(struct object *) all; /* by id minus 1 */
	struct map by_inode, by_name;
	struct arena arena;
	size_t open_files, busy_files; /* those that were left when idle ones were last closed */
	uint64_t root_device;
	struct mounts mounts;
	struct jit *jit; /* NULL until generated code is mapped */
};

void objects_init(struct objects *objects, struct writer *writer);
void objects_free(struct objects *objects);

/* Gives the record an id, and defines it in the trace. */
struct object *objects_add(struct objects *objects, const struct object_record *record,
			   struct error *err);
/* States an object again, after a change to its record. */
bool objects_restate(struct objects *objects, const struct object *object, struct error *err);
/* The object that a mapping is of, with one more user. */
struct object *objects_identify(struct objects *objects, const struct mapping *mapping,
				struct error *err);
void objects_release(struct objects *objects, struct object *object);

/* NULL if there is no file to take rules from. */
struct unwind_table *object_table(const struct objects *objects, struct object *object,
				  const struct arch *arch);
