/* Takes apart the kernel's records. Each function is given what follows the record's header. */
#pragma once

#include <linux/perf_event.h>

#include "recorder/core/capture.h"
#include "recorder/core/tasks.h"

/* All events ask for these, so all samples begin alike, and all other records end alike. */
#define COMMON_SAMPLE_TYPE                                                                         \
	(PERF_SAMPLE_IDENTIFIER | PERF_SAMPLE_IP | PERF_SAMPLE_TID | PERF_SAMPLE_TIME)

struct sample_head {
	struct perf_event_header header;
	uint64_t id, ip;
	uint32_t pid, tid;
	uint64_t time;
};

struct record_tail {
	uint32_t pid, tid;
	uint64_t time, id;
};

struct record_tail parse_tail(struct cursor body);
/* The count of a PERF_RECORD_LOST. */
uint64_t parse_lost(struct cursor body);
/* These are false if the record is malformed. What they give points into it. */
bool parse_sample(struct cursor body, unsigned misc, const struct perf_event_attr *attr,
		  struct capture *capture, struct cursor *raw);
bool parse_mapping(struct cursor body, bool has_build_id, struct mapping *mapping);
/* For PERF_RECORD_COMM, PERF_RECORD_FORK and PERF_RECORD_EXIT. */
bool parse_change(struct cursor body, const struct perf_event_header *header,
		  struct change *change);
