/* Holds the records of perf.data until their time has come, and gives them to a pipeline. */
#pragma once

#include "recorder/sources/import/binaries.h"
#include "recorder/sources/import/deferred.h"
#include "recorder/sources/import/import.h"
#include "recorder/sources/import/kernel.h"

/* Copies of records, by time. Those of one time keep their order. */
struct record_queue {
	VEC(struct queued_record *) heap;
	uint64_t added;
};

struct converter {
	struct perf_header *header;
	struct pipeline *pipeline;
	struct imported_binaries binaries;
	struct imported_kernel kernel;
	struct deferred_chains deferred;
	struct record_queue queue;
	struct map sums; /* of time off the CPU: a queue for each thread */

	uint64_t start;	      /* the time of what is there from the beginning */
	bool has_lost_totals; /* which tell again of all that was lost, event by event */
	bool watches_cpus;    /* and not only the threads of a command */
	uint64_t malformed, overflows, unflushed;
	struct map counts; /* the last of each counter that samples read, plus 1 */
	struct decoded_sample *decoded;
};

/* Takes a zeroed one, and borrows its arguments. It needs closing whatever the result. */
bool converter_open(struct converter *converter, struct perf_header *header,
		    struct pipeline *pipeline, const struct import_job *job, struct error *err);
void converter_close(struct converter *converter);

bool converter_wants(uint32_t type);
/* For each record that it wants, in any order, before any is held. False when out of memory. */
bool converter_scan(struct converter *converter, const struct timed_record *timed);
bool converter_hold(struct converter *converter, const struct timed_record *timed,
		    struct error *err);
/* Says that no record is still to come which is earlier than the horizon. */
bool converter_release(struct converter *converter, uint64_t horizon, struct error *err);
/* Puts what was held for threads that had not ended by then. */
bool converter_finish(struct converter *converter, uint64_t time, struct error *err);
bool converter_write_caveats(const struct converter *converter, struct error *err);
