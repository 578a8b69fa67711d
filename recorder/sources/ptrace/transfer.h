/* Works out the calls that make up the rest of a transfer which returned early. */
#pragma once

#include "recorder/sources/ptrace/calls.h"

struct io_transfer {
	struct thread_call whole;
	uint64_t done; /* bytes, messages or events: what the call would return if it ended now */
	uint64_t goal; /* at which it would have returned, if it had asked for as much */
	uint64_t piece_size;
};

enum transfer_state {
	TRANSFER_COMPLETE,
	TRANSFER_CUT,
	TRANSFER_UNCERTAIN, /* it may have been cut, and cannot be taken up again */
};

/* For a call that has returned without an error. If it was cut, `piece` is the call to make. */
enum transfer_state transfer_begin(struct io_transfer *transfer, const struct thread_call *call,
				   struct raw_syscall *piece);
/* Takes the result of a piece, and tells whether that did all that it was to. */
bool transfer_count(struct io_transfer *transfer, int64_t result);
/* False if there is none. */
bool transfer_next(struct io_transfer *transfer, struct raw_syscall *piece);
