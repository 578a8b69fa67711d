/* The closing chunk of a trace, which says where each segment starts and what times it has. */
#pragma once

#include "format/chunk.h"

struct segment_entry {
	uint64_t offset;
	struct time_span span;
};

struct segments {
	struct segment_entry *at;
	size_t len, cap;
};

/* Appends the payload, and gives the span of the whole. */
struct time_span index_encode(struct buffer *out, const struct segments *segments);
/* From the end of a file that can seek. False if there is none, or it is damaged or malformed. */
bool index_read(int fd, struct segments *segments);
