/* Decodes a trace in memory and sums up what was in it. */
#pragma once

#include "format/decoder.h"

#define TALLY_DIGESTS 64

struct tally {
	bool read;
	struct error err; /* unless it was read */
	struct decoded result;
	size_t chunks, records, samples, symbols, marks, damages;
	struct error first_damage;
	uint64_t digests[TALLY_DIGESTS]; /* of the first samples */
};

struct tally tally_trace(const void *bytes, size_t size);
