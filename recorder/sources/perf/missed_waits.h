/*
 * A thread's waits that ended with no stack taken. Their time is shared among the waits that were
 * seen and could as well have been missed, which stand for them as samples do. It is written when
 * it was spent, and goes to the waits that were seen at about that time.
 *
 * Waits are of one kind if they have the same state and, where the kernel gave one, the same native
 * stack; or, where it gave only their place, that and much the same length. Neither stack nor place
 * parts preemptions, as hardly two have the same. Time is never moved to another kind.
 */
#pragma once

#include "recorder/core/pipeline.h"

/* A zeroed one is empty. */
struct missed_waits {
	struct map kinds;
};

struct wait_time {
	uint64_t end, blocked, queued;
};

struct wait_shape {
	uint64_t place, length;
};

/* For waits that no look can find, and that so wait for no claim. */
#define KIND_UNSEEN STATE_NONE

/* `known` is what was known of the stack without a look, or NULL. */
uint64_t missed_waits_kind(enum thread_state state, const struct kept_stack *known);
/* For a wait that the probe has passed over. It is one of two, by `chance`, which is any number. */
uint64_t missed_waits_kind_like(struct wait_shape shape, uint64_t chance);
/* The claim of a wait that was seen, by looks that come once in `period` and take `duration`. */
uint64_t missed_waits_due(uint64_t length, uint64_t period, uint64_t duration);
/* These two are false when out of memory. Waits that end within `grain` are joined. */
bool missed_waits_add(struct missed_waits *missed, uint64_t kind, const struct kept_stack *known,
		      struct wait_time time, uint64_t grain);
bool missed_waits_claim(struct missed_waits *missed, uint64_t kind, const struct kept_wait *seen,
			uint64_t claim);

/* The same for one that the probe chose. The claim may be 0. */
bool missed_waits_claim_like(struct missed_waits *missed, struct wait_shape shape,
			     const struct kept_wait *seen, uint64_t claim);
/* The latest stack of those at that place, for waits that no claim comes for; or NULL. */
const struct kept_stack *missed_waits_known(const struct missed_waits *missed, uint64_t place);
/*
 * A thread that hardly lives has too few waits to stand for its own. Its claims go to the pool, and
 * it gets one that is drawn from there for what it owes. False when out of memory.
 */
bool missed_waits_pool(struct missed_waits *missed, struct missed_waits *pool);

struct wait_writer {
	bool (*write)(struct wait_writer *writer, const struct kept_wait *wait,
		      struct wait_time time, struct error *err);
};

enum share_extent {
	SHARE_CLAIMED, /* the time that has new claims */
	SHARE_OVERDUE, /* also with older claims, or with none since the last such call */
	SHARE_ALL,
};

/* Time that has no claim is written with what is known of its stack. */
bool missed_waits_share(struct missed_waits *missed, enum share_extent extent,
			struct wait_writer *writer, struct error *err);
/* Leaves it empty. */
void missed_waits_free(struct missed_waits *missed);
