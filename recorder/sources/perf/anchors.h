/*
 * The kernel keeps a uprobe in a process while some event has a task of it as its target. Before
 * Linux 6.12 it may swap the inherited events of relatives, and one that exits then takes the
 * other's probes along. So each process gets events that are its own, and do nothing else.
 */
#pragma once

#include "probe/plan/plan.h"

struct anchors {
	struct map fds; /* by pid and the number of the kernel event, to a descriptor plus 1 */
};

/* A process that is gone, or for which there are no descriptors, is left as it is. */
void anchors_add(struct anchors *anchors, const struct probe_plan *plan, uint32_t pid);
void anchors_remove(struct anchors *anchors, const struct probe_plan *plan, uint32_t pid);
void anchors_free(struct anchors *anchors);
