/* The memory that the recorder shares with the markers of the programs that it runs. */
#pragma once

#include "recorder/sources/event.h"

#define MARK_DEFAULT_BYTES (128 * MIB)

struct mark_options {
	uint64_t buffer_bytes; /* 0 for the default */
	bool waits;
};

struct mark_session {
	int fd; /* for the command to inherit */
	struct mark_memory *memory;
	size_t block_count;
	uint32_t flags;
	VEC(char *) environment; /* the command's; it ends in NULL */
	char variable[96];
};

/* It has no name, so nothing is left of it once its users are gone. It needs closing in any case.
 */
bool mark_session_open(struct mark_session *session, const struct events *events,
		       const struct mark_options *options, struct error *err);
void mark_session_close(struct mark_session *session);
