/* The objects of a recording: each version of each file, once, however many processes map it. */
#pragma once

#include "dso/unwind/table.h"
#include "format/writer.h"
#include "recorder/core/mapping.h"

struct thread;

struct object {
	struct object_record record;
	struct mapped_file file; /* parked; closed if it is unproven, or has long been idle */
	struct unwind_table *table;
	bool tried_table;
	bool is_hit;		 /* it has been in a stack */
	size_t users;		 /* mappings, also those that are yet to take effect */
	struct runtime *runtime; /* that made it for its frames, and names them; or NULL */
};

/* Which of a process's arguments may be recorded, apart from those that name files. */
struct argument_policy {
	bool keeps_all;
	char *const *launched; /* the words that the trace has anyway, or NULL */
};

/* The machine that the events are from: this one as it is, or one that an importer describes. */
struct host {
	void *context;
	struct argument_policy arguments;
	struct object *(*identify)(void *context, const struct mapping *mapping, struct error *err);
	/* The object that held a kernel address at that time. */
	struct object *(*kernel_object)(void *context, uint64_t address, uint64_t time,
					struct error *err);
	/* NULL if no function is there. */
	const char *(*kernel_name)(void *context, const struct object *object, uint64_t address,
				   struct range *range);

	/* The rest are optional. This is for when unwind rules are needed, and may set `file.fd`.
	 */
	void (*open_file)(void *context, struct object *object);
	/* Gives the pipeline the parts of a new mapping that are of other objects than `whole`. */
	bool (*find_parts)(void *context, const struct mapping *mapping, struct object *whole,
			   struct error *err);
	/* For each capture of a process that has a `review_at`. Needed with the one above. */
	bool (*review)(void *context, const struct thread *thread, uint64_t time, uint64_t ip,
		       struct error *err);
	/* An object that has a file has been in a stack for the first time. */
	bool (*keep_file)(void *context, struct object *object, struct error *err);
	/* Nothing maps it any more. */
	void (*release)(void *context, struct object *object);
	/* Takes in what it has found out in the background; with `wait`, all of that. */
	bool (*collect)(void *context, bool wait, bool *has_kernel_names, struct error *err);
	/* For tasks that were never announced: appends a name, and gives the pipeline mappings. */
	bool (*thread_name)(uint32_t pid, uint32_t tid, struct buffer *name);
	bool (*rescan)(void *context, uint32_t pid, uint32_t tid, struct error *err);
	void (*free)(void *context);
};

struct objects {
	struct host host;
	struct runtime *runtimes; /* a list */
	struct writer *writer;
	VEC(struct object *) all; /* by id minus 1 */
	struct arena arena;
};

void objects_free(struct objects *objects);

/* Gives the record an id, and defines it in the trace. */
struct object *objects_add(struct objects *objects, const struct object_record *record,
			   struct error *err);
/* States an object again, after a change to its record. */
bool objects_restate(struct objects *objects, const struct object *object, struct error *err);
/* The object that a mapping is of. */
struct object *objects_identify(struct objects *objects, const struct mapping *mapping,
				struct error *err);
/* Tells the runtimes of a mapping. */
bool objects_announce(struct objects *objects, const struct mapping *mapping,
		      const struct object *object, struct error *err);
void objects_release(struct objects *objects, struct object *object);

/* Whether its mappings hold code that a program has made. */
bool object_is_generated(const struct object *object);
/* NULL if there is no file to take rules from. */
struct unwind_table *object_table(const struct objects *objects, struct object *object,
				  const struct arch *arch);
void object_close_file(struct object *object);
