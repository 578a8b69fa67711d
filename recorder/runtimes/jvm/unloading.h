/*
 * A sample is read after it was taken, and by then a class may have been unloaded, and its memory
 * and its code's given to another. HotSpot counts the classes that it unloads, which tells when
 * that cannot have happened. Where that count cannot be found, that of collections stands in: a
 * class that runs can be unloaded only by one that is yet to start.
 */
#pragma once

#include "recorder/runtimes/jvm/vm.h"

struct jvm_unloading {
	const struct jvm *vm;
	uint64_t counter; /* its address. With 0, any moment may have brought an unloading */
	size_t width;
	uint64_t before; /* as last read before the current sample */
	uint64_t after;	 /* as first read after it */
	uint64_t read_at;
	uint64_t unsettled_until; /* classes were unloaded a little before, and more may be */
};

/* A reading of some of the JVM's memory. */
struct jvm_sighting {
	uint64_t time;
	uint64_t unloaded; /* by its end */
};

/* With `is_new`, there may be samples from the start of the process on. False if it is too early.
 */
bool unloading_start(struct jvm_unloading *unloading, const struct jvm *vm, bool is_new);
/* For each sample, in order of time. */
void unloading_advance(struct jvm_unloading *unloading, uint64_t time);
/* For what has just been read. */
struct jvm_sighting unloading_sighting(const struct jvm_unloading *unloading);

/* Whether what was first seen then was already there at the current sample, which has that time. */
static inline bool unloading_spares(const struct jvm_unloading *unloading,
				    struct jvm_sighting first, uint64_t time)
{
	return first.time <= time || first.unloaded == unloading->before;
}
