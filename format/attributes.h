/*
 * Attributes: numbers that a sample carries beside its weight. An event says which its samples
 * have, and the usual value of each. A new one takes a kind here, a name in record.c and a row in
 * the specification; it then has a column, survives a merge, and is a key to sort by.
 */
#pragma once

#include "base/util.h"

enum attribute {
	ATTRIBUTE_STATE,   /* an enum thread_state */
	ATTRIBUTE_SAMPLER, /* an enum sampler */
	ATTRIBUTE_CHANGE,  /* an enum heap_change */
	ATTRIBUTE_BLOCK,   /* a number, which no other live block of the run has */
	ATTRIBUTE_SIZE,	   /* of that block, as it was asked for */
	ATTRIBUTE_WAKER,   /* the id of a waker record; a writer sets it */
	ATTRIBUTE_LOCK,	   /* and of a lock record */
	ATTRIBUTE_WAIT,	   /* a number that the slices of one long wait share */
	ATTRIBUTE_COUNT,
};

enum thread_state {
	STATE_NONE, /* the sample is no part of wall time */
	STATE_RUNNING,
	STATE_BLOCKED,
	STATE_READY, /* waiting for a CPU */
	STATE_COUNT,
};

/* The way in which a sample was taken. */
enum sampler {
	SAMPLER_UNTOLD,
	SAMPLER_PERF,
	SAMPLER_AGENT,
	SAMPLER_PTRACE,
	SAMPLER_COUNT,
};

struct attributes {
	uint64_t values[ATTRIBUTE_COUNT]; /* 0 where absent */
	unsigned present;		  /* a bit for each kind */
};

const char *attribute_name(enum attribute kind);
const char *sampler_name(enum sampler sampler);

static inline bool attributes_have(const struct attributes *set, enum attribute kind)
{
	return set->present >> kind & 1;
}

static inline void attributes_put(struct attributes *set, enum attribute kind, uint64_t value)
{
	set->present |= 1u << kind;
	set->values[kind] = value;
}

/* Gives `set` those of `defaults` that it lacks. */
static inline void attributes_fill(struct attributes *set, const struct attributes *defaults)
{
	for (enum attribute kind = 0; kind < ATTRIBUTE_COUNT; kind++)
		if (attributes_have(defaults, kind) && !attributes_have(set, kind))
			attributes_put(set, kind, defaults->values[kind]);
}

static inline bool attributes_equal(const struct attributes *a, const struct attributes *b)
{
	return a->present == b->present && !memcmp(a->values, b->values, sizeof(a->values));
}
