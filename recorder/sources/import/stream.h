/* The records of perf.data in the order of the file, with those that are compressed unpacked. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"
#include "base/range.h"
#include "recorder/sources/perf/parse.h"

/* The own types of perf and of simpleperf, and those of the kernel that older headers lack. */
enum {
	PERF_KSYMBOL = 17,
	PERF_CALLCHAIN_DEFERRED = 22,
	PERF_OWN_ATTR = 64,
	PERF_OWN_EVENT_TYPE = 65,
	PERF_OWN_TRACING_DATA = 66,
	PERF_OWN_BUILD_ID = 67,
	PERF_OWN_AUX_DATA = 71,
	PERF_OWN_EVENT_UPDATE = 78,
	PERF_OWN_FEATURE = 80,
	PERF_OWN_COMPRESSED = 81,
	PERF_OWN_COMPRESSED2 = 83,
	SIMPLEPERF_EVENT_IDS = 32774,
};

/* Takes a record off the front of `in`. False, and `in` is as it was, unless it is whole. */
bool perf_record_take(struct fields *in, struct perf_record *record);

struct stream_window {
	struct buffer bytes;
	size_t used;
};

struct perf_stream {
	int fd;
	bool is_swapped;
	struct range unread; /* of the file */
	struct stream_window plain, unpacked;
	struct ZSTD_DCtx_s *zstd;
	struct cursor packed; /* what the decoder is yet to take of a record in `plain` */
	bool is_unpacking, has_ended;
	uint64_t offset;  /* of the last record that was taken from the file */
	const char *flaw; /* why the records ended before their range did, or NULL */
};

/*
 * A stream is ready once its first three fields are set. It gives a record, which lasts until the
 * next call, or else sets `has_ended`.
 */
bool perf_stream_next(struct perf_stream *stream, struct perf_record *record, struct error *err);
void perf_stream_free(struct perf_stream *stream);
