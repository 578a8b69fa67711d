/*
 * Takes apart the kernel's records in perf.data. Unlike those that we ask for ourselves, they may
 * have any fields, in either byte order, from any machine.
 */
#pragma once

#include "recorder/core/capture.h"
#include "recorder/core/tasks.h"
#include "recorder/sources/import/header.h"

/* What every record has in common. */
struct dated_record {
	struct perf_record record;
	struct perf_event *event;
	bool has_time;
	uint64_t time; /* 0 in what perf made up itself */
};

/* False if the record is of no known event, or is too short. */
bool decode_date(const struct perf_header *header, struct perf_record record,
		 struct dated_record *out);

/* Whether it is one of the samples of recorder/sources/import/sums.h. */
bool decode_is_sum(const struct dated_record *dated);

#define MOST_RECORD_WORDS (UINT16_MAX / sizeof(uint64_t))

struct decoded_sample {
	struct capture capture;
	struct fields counts; /* of PERF_SAMPLE_READ, from the first value on */
	uint64_t cookie;      /* of a user chain that is deferred, or 0 */
	/* The capture points into these. The second is for a user chain from another source. */
	uint64_t chain[MOST_RECORD_WORDS], other_chain[MOST_RECORD_WORDS];
};

struct decoded_chain {
	uint64_t cookie;
	uint32_t tid;
	struct fields addresses;
};

/* Whether the stack dumps of the event can be unwound. */
bool decode_can_unwind(const struct perf_header *header, const struct perf_event *event);
/* Whether its user stacks are the CPU's records of calls, as with --call-graph lbr. */
bool decode_has_branch_stacks(const struct perf_event *event);
/* The weight of a sample that does not state one; 0 if it varies. */
uint64_t decode_period(const struct perf_event_attr *attr);
/* Takes the next of a sample's counts. False after the last. */
bool decode_count(struct decoded_sample *sample, const struct perf_event_attr *attr, uint64_t *id,
		  uint64_t *value);

/* These are false if the record is malformed. What they give points into it. */
bool decode_sample(const struct perf_header *header, const struct dated_record *dated,
		   struct decoded_sample *sample);
/* The protection lacks PROT_EXEC for a mapping of data. */
bool decode_mapping(const struct dated_record *dated, struct mapping *mapping);
bool decode_change(const struct dated_record *dated, struct change *change);
/* Also false for a record of another type than a deferred chain. */
bool decode_chain(const struct dated_record *dated, struct decoded_chain *chain);
