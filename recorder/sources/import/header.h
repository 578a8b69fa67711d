/*
 * What perf.data says of its recording: the events, the machine and the build-ids. In file mode
 * that stands around the records; in pipe mode it comes among them.
 */
#pragma once

#include "format/record.h"
#include "recorder/sources/import/stream.h"

#define PERF_OFF_CPU_EVENT "offcpu-time"
/* Where the bit fields of a perf_event_attr are. */
#define PERF_ATTR_FLAGS_AT (offsetof(struct perf_event_attr, read_format) + sizeof(uint64_t))

struct imported_event {
	struct perf_event_attr attr; /* in our byte order, as far as it is used */
	const char *name;	     /* as perf spelled it, or NULL */
	uint64_t samples;
	bool has_sums; /* some of them are perf's sums of time off the CPU */
	uint32_t id;   /* in the trace */
};

struct perf_header {
	int fd; /* borrowed */
	uint64_t file_size;
	bool is_swapped;
	bool is_unclosed;  /* perf never came back to fill in the size of the data */
	bool is_cut_short; /* the file lacks something that it points to */
	bool is_directory; /* the samples may be in other files */
	int64_t mtime_ns;  /* of the file: nothing was recorded later */
	struct range data;
	VEC(struct imported_event *) events;
	struct map by_id;
	struct map files; /* by the pointer of the path in `strings` */
	struct cookie kernel_build_id;
	uint64_t most_branches; /* that the CPU records; 0 if not known */
	struct host_record host;
	struct strings argv;
	const char *version;
	struct clock_record clock; /* its name is NULL if there is none */
	struct pool strings;
};

/* perf opens a dummy event only to hear of mappings and tasks. */
bool imported_event_is_dummy(const struct imported_event *event);
/* Whether it is the event of 'perf record --off-cpu'. */
bool imported_event_is_off_cpu(const struct imported_event *event);

/* The header needs freeing whatever the result. */
bool perf_header_read(struct perf_header *header, int fd, struct error *err);
/* Takes in a record of one of perf's own types. False when out of memory. */
bool perf_header_add(struct perf_header *header, struct perf_record record);
/* NULL if the list of build-ids does not have the path; absent if it has it with several. */
const struct cookie *perf_header_build_id(struct perf_header *header, const char *path);
void perf_header_free(struct perf_header *header);
