/*
 * Writes into the trace the names that no file will supply later: those of the kernel, its modules
 * and the vdso. Only what was hit is written, once in each segment.
 */
#pragma once

#include "recorder/host/kernel.h"

struct embedded_site {
	const struct object *object;
	uint64_t offset;
};

struct embedder {
	struct writer *writer;
	struct kernel *kernel;
	uint32_t segment;
	struct map seen, written; /* sites, and starts of symbols, in this segment */
	VEC(struct embedded_site) pending;
	struct map symbolizers; /* by object */
};

/* False when out of memory. */
bool embedder_note(struct embedder *embedder, const struct object *object, uint64_t site);
/* Unless `wait`, it leaves for later what the kernel's names are not ready for. */
bool embedder_flush(struct embedder *embedder, bool wait, struct error *err);
void embedder_free(struct embedder *embedder);
