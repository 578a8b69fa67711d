/* What perf.data adds to the parsing of a record: whose event it is, and perf's own conventions. */
#pragma once

#include "recorder/sources/import/header.h"

/* What every record has in common. */
struct timed_record {
	struct perf_record record;
	struct imported_event *event;
	bool has_time;
	uint32_t tid;  /* UINT32_MAX if it does not say */
	uint64_t time; /* 0 in what perf synthesized */
};

/* False if the record is of no known event, or is too short. */
bool decode_record(const struct perf_header *header, struct perf_record record,
		   struct timed_record *out);

/*
 * 'perf record --off-cpu' ends with a sample for each thread and stack that sums the time blocked
 * there. These have no real time.
 */
bool decode_is_off_cpu_sum(const struct timed_record *timed);

/* Whether the stack dumps of the event can be unwound. */
bool decode_can_unwind(const struct perf_header *header, const struct imported_event *event);
/* Whether its user stacks are the CPU's records of calls, as with --call-graph lbr. */
bool decode_has_branch_stacks(const struct imported_event *event);

struct decoded_sample {
	struct perf_sample sample;
	/* The sample points into these. The second is for a user chain from another source. */
	uint64_t chain[MOST_RECORD_WORDS], other_chain[MOST_RECORD_WORDS];
};

/* False if the record is malformed. */
bool decode_sample(const struct perf_header *header, const struct timed_record *timed,
		   struct decoded_sample *decoded);
