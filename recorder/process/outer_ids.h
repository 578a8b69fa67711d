/* Finds the ids that we know a thread by, from those that it has in its own pid namespace. */
#pragma once

#include "base/map.h"
#include "recorder/process/target.h"

struct outer_ids {
	struct map pids, tids; /* by namespace and inner tid; they outlast their threads */
	struct map listed;     /* by namespace and outer tid: those that the last search saw */
	struct map searched;   /* the namespaces that were searched in this round */
};

/* Threads that began since the last round may be asked for from now on. */
void outer_ids_start_round(struct outer_ids *ids);
/*
 * A namespace is given by its inode. The tid is 0 if the thread ended before it was ever seen.
 * False when out of memory.
 */
bool outer_ids_find(struct outer_ids *ids, uint32_t namespace, uint32_t inner, struct task *task);
/* What an earlier search found, which may have ended since. */
struct task outer_ids_recall(const struct outer_ids *ids, uint32_t namespace, uint32_t inner);
void outer_ids_free(struct outer_ids *ids);
