/*
 * Takes the agents' messages out of the shared memory. Any program that has that memory can write
 * anything there at any time, so each is copied once, and only the copy is checked and used.
 */
#pragma once

#include "agent/memory.h"
#include "base/buffer.h"
#include "base/cursor.h"

struct agent_letter {
	struct agent_message message;		  /* its comm ends in NUL */
	struct cursor python, maps, other, stack; /* a batch has its new entries as the last */
};

struct agent_inbox {
	struct agent_memory *memory;
	VEC(struct ready_slot) ready; /* in the order of their messages */
	size_t taken;
	struct buffer copy;
	uint32_t awaited;		  /* the slot whose writer waits, plus 1 */
	uint64_t garbled;		  /* messages that made no sense; for the caller to take */
	uint32_t read_sizes[AGENT_SLOTS]; /* of batches, by earlier rounds */
	uint32_t orphans[AGENT_SLOTS]; /* the states of slots whose writers were found to be gone */
};

void inbox_free(struct agent_inbox *inbox);

/* Starts a round with the messages that are complete now. False when out of memory. */
bool inbox_open(struct agent_inbox *inbox);
/*
 * False after the round's last, or if `copy` has run out of memory. A letter lasts until the next
 * call, and only then is a writer that waits let go.
 */
bool inbox_next(struct agent_inbox *inbox, struct agent_letter *letter);
/* Notes the slots of threads that were killed as they wrote. The end of the next round frees them.
 */
void inbox_find_orphans(struct agent_inbox *inbox);
