/*
 * With 'perf record --call-graph fp,defer' a sample has a cookie in place of its user stack. That
 * comes in a record of its own when the thread leaves the kernel, which may be hours later.
 *
 * Most chains are in the same batch of records as their samples, and so are read in time for them.
 * The first pass keeps the others, and the second drops each at its thread's next.
 */
#pragma once

#include "recorder/sources/import/decode.h"

struct exec_time {
	struct range range; /* its start is the time; the end is not used */
	uint32_t tid;
};

struct deferred_chains {
	struct map chains;  /* by cookie and thread */
	struct map batches; /* likewise: where the first sample is, until its chain is seen */
	struct map latest;  /* by thread: the cookie of its last chain whose time has come */
	VEC(struct exec_time) execs;
	uint64_t missing; /* samples whose chain never came */
};

/* These are false when out of memory. They take any record, and pass over those of no concern. */

/* For the first pass. `batch` is 0 where the order of batches is not known. */
bool deferred_scan(struct deferred_chains *deferred, const struct perf_header *header,
		   const struct timed_record *timed, size_t batch, struct decoded_sample *scratch);
void deferred_end_scan(struct deferred_chains *deferred);
/* For the second pass: when a chain's record is read, and when its time has come. */
bool deferred_keep(struct deferred_chains *deferred, const struct timed_record *timed);
bool deferred_pass(struct deferred_chains *deferred, const struct timed_record *timed);

/* Gives a sample that has a cookie its user stack. */
void deferred_join(struct deferred_chains *deferred, const struct perf_event_attr *attr,
		   struct decoded_sample *decoded);
void deferred_free(struct deferred_chains *deferred);
