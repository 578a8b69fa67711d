/* Gives the records of perf.data, which must be in the order of time, to a pipeline. */
#pragma once

#include "recorder/sources/import/binaries.h"
#include "recorder/sources/import/deferred.h"
#include "recorder/sources/import/kernel.h"
#include "recorder/sources/import/queue.h"

struct relay {
	struct perf_header *header;
	struct pipeline *pipeline;
	struct imported_binaries binaries;
	struct imported_kernel kernel;
	struct deferred_chains deferred;
	struct map sums; /* of time off the CPU: a queue for each thread */

	uint64_t start;	      /* the time of what is there from the beginning */
	bool has_lost_totals; /* which tell again of all that was lost, event by event */
	bool watches_cpus;    /* and not only the threads of a command */
	uint64_t malformed, overflows;
	struct map counts; /* the last of each counter that samples read, plus 1 */
	struct decoded_sample decoded;
};

/* Borrows its arguments. */
struct relay *relay_new(struct perf_header *header, struct pipeline *pipeline,
			const struct resolve_options *options, const struct listener *listener,
			struct error *err);
void relay_free(struct relay *relay);

bool relay_wants(uint32_t type);
/* For each record that it wants, in any order, before any is put. False when out of memory. */
bool relay_foresee(struct relay *relay, const struct dated_record *dated);
bool relay_put(struct relay *relay, struct dated_record dated, struct error *err);
/* Puts what was held for threads that had not ended by then. */
bool relay_finish(struct relay *relay, uint64_t time, struct error *err);
bool relay_write_caveats(const struct relay *relay, struct error *err);
