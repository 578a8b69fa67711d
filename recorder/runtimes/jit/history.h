/*
 * What code a process has had at which addresses, and when. A time that is not known exactly is
 * known to lie between two others, and a question that turns on it gets no answer.
 */
#pragma once

#include "base/cursor.h"
#include "base/range.h"
#include "base/vec.h"

/* Both ends are included. */
struct jit_period {
	uint64_t first, last;
};

struct jit_code {
	struct range range;
	struct jit_period born;
	uint64_t dead_by;
	uint64_t dumped_at;    /* where a jitdump has its bytes, or 0 */
	uint64_t lines_origin; /* the address that `lines` take it to start at */
	struct cursor lines, bytes;
	char name[];
};

struct jit_history {
	void *live; /* a tree of disjoint code */
	VEC(struct jit_code *) dead;
	uint64_t last_death;
	uint64_t forgotten_until; /* code that lived until then may be missing */
	size_t size;
};

/* Copies all that it is given, and ends the life of what it overlaps. False when out of memory. */
bool history_add(struct jit_history *history, const struct jit_code *model, struct cursor name);
bool history_move(struct jit_history *history, uint64_t from, struct range to,
		  struct jit_period when);
/* Drops the code that was dead by that time. */
void history_forget(struct jit_history *history, uint64_t time);
/* Drops all, which was true until that time. */
void history_clear(struct jit_history *history, uint64_t time);

/* The latest code at the address, or NULL. */
const struct jit_code *history_latest(const struct jit_history *history, uint64_t address);
/*
 * The only code that can have been at the address during the period. If there is none, that is NULL
 * and `is_contested` tells whether it is because there may be several.
 */
const struct jit_code *history_find(const struct jit_history *history, uint64_t address,
				    struct jit_period when, bool *is_contested);
