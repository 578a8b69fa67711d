/* A flight recorder: the last part of a recording, in memory, as a row of small traces. */
#pragma once

#include "recorder/core/sink.h"

struct flight_piece {
	int fd;
	uint64_t start;
	struct record_totals before;
};

struct flight {
	uint64_t length_ns;
	VEC(struct flight_piece) pieces; /* the last is being written */
	bool has_forgotten;
};

/* Adds a piece for the sink to write next, and gives its descriptor; -1 on failure. */
int flight_add_piece(struct flight *flight, uint64_t now, struct record_totals totals,
		     struct error *err);
/* Begins another piece if it is time to, or if `now_or_never`, and lets go of what is too old. */
bool flight_tend(struct flight *flight, struct sink *sink, uint64_t now, bool now_or_never,
		 struct error *err);
/*
 * Writes the pieces as one trace, and sets `totals` to what that holds. With `now` the run is still
 * going on, and the last piece, which has only just begun, is left out.
 */
bool flight_write(const struct flight *flight, int fd, uint64_t now, struct record_totals *totals,
		  struct error *err);
void flight_free(struct flight *flight);
