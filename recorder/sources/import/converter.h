/* Gives the records of perf.data, which must be in the order of time, to a pipeline. */
#pragma once

#include "recorder/sources/import/binaries.h"
#include "recorder/sources/import/deferred.h"
#include "recorder/sources/import/kernel.h"
#include "recorder/sources/import/queue.h"

struct converter {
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
struct converter *converter_new(struct perf_header *header, struct pipeline *pipeline,
				const struct resolve_options *options,
				const struct listener *listener, struct error *err);
void converter_free(struct converter *converter);

bool converter_wants(uint32_t type);
/* For each record that it wants, in any order, before any is put. False when out of memory. */
bool converter_scan(struct converter *converter, const struct timed_record *timed);
bool converter_put(struct converter *converter, struct timed_record timed, struct error *err);
/* Puts what was held for threads that had not ended by then. */
bool converter_finish(struct converter *converter, uint64_t time, struct error *err);
bool converter_write_caveats(const struct converter *converter, struct error *err);
