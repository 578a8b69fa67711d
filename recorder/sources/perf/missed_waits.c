#include "recorder/sources/perf/missed_waits.h"

struct wait_claim {
	uint64_t hash, amount;
	struct kept_stack stack;
};

struct wait_kind {
	struct kept_stack known;
	struct wait_lengths owed;
	VEC(struct wait_claim) claims;
	bool are_claims_met; /* they are kept until there are new ones, in case none come */
	bool is_stale;	     /* it has had no claim since the last SHARE_OVERDUE */
};

static uint64_t hash_stack(uint64_t hash, const struct kept_stack *stack)
{
	vec_each (frame, &stack->frames) {
		hash = (hash ^ frame->offset ^ (uint64_t)frame->object << 40) * 0x9e3779b97f4a7c15;
		hash ^= hash >> 32;
	}
	return hash + stack->end;
}

uint64_t missed_waits_kind(enum thread_state state, const struct kept_stack *known)
{
	return known && state == STATE_BLOCKED ? hash_stack(state, known) : state;
}

uint64_t missed_waits_due(uint64_t length, uint64_t period, uint64_t duration)
{
	/* A look must begin within this. The bound keeps one lucky look from claiming all. */
	uint64_t window = MAX(length - MIN(length, duration), length / 4);

	return window && window < period ? (uint64_t)((double)length * (period - window) / window) :
					   0;
}

static bool copy_stack(struct kept_stack *to, const struct kept_stack *from)
{
	to->end = from->end;
	vec_each (frame, &from->frames)
		if (!vec_push(&to->frames, *frame))
			return false;
	return true;
}

static struct wait_kind *find_kind(struct missed_waits *missed, uint64_t key)
{
	struct wait_kind *kind = map_get_pointer(&missed->kinds, key, 0);

	if (kind)
		return kind;
	kind = calloc(1, sizeof(*kind));
	if (!kind || !map_put_pointer(&missed->kinds, key, 0, kind)) {
		free(kind);
		return NULL;
	}
	kind->known.end = STACK_NOT_TAKEN;
	return kind;
}

bool missed_waits_add(struct missed_waits *missed, uint64_t key, const struct kept_stack *known,
		      struct wait_lengths lengths)
{
	struct wait_kind *kind = find_kind(missed, key);

	if (!kind)
		return false;
	kind->owed.blocked += lengths.blocked;
	kind->owed.queued += lengths.queued;
	return !known || kind->known.frames.len || copy_stack(&kind->known, known);
}

static void drop_claims(struct wait_kind *kind)
{
	vec_each (claim, &kind->claims)
		vec_free(&claim->stack.frames);
	vec_free(&kind->claims);
	kind->are_claims_met = false;
}

bool missed_waits_claim(struct missed_waits *missed, uint64_t key, const struct kept_stack *seen,
			uint64_t amount)
{
	struct wait_kind *kind = find_kind(missed, key);
	uint64_t hash = hash_stack(0, seen);

	if (!kind)
		return false;
	kind->is_stale = false;
	if (kind->are_claims_met)
		drop_claims(kind);
	vec_each (claim, &kind->claims) {
		if (claim->hash == hash) {
			claim->amount += amount;
			return true;
		}
	}
	return vec_push(&kind->claims, (struct wait_claim){ .hash = hash, .amount = amount }) &&
	       copy_stack(&vec_last(&kind->claims)->stack, seen);
}

static uint64_t take_part(uint64_t *owed, uint64_t amount, uint64_t of)
{
	uint64_t part = amount == of ? *owed : (uint64_t)((double)*owed * amount / of);

	*owed -= part;
	return part;
}

static bool share_kind(struct wait_kind *kind, struct wait_writer *writer, struct error *err)
{
	struct wait_lengths owed = kind->owed;
	uint64_t left = 0;

	kind->owed = (struct wait_lengths){};
	if (!kind->claims.len)
		return writer->write(writer, &kind->known, owed, err);
	kind->are_claims_met = true;
	vec_each (claim, &kind->claims)
		left += claim->amount;
	vec_each (claim, &kind->claims) {
		struct wait_lengths part = { .blocked =
						     take_part(&owed.blocked, claim->amount, left),
					     .queued =
						     take_part(&owed.queued, claim->amount, left) };

		left -= claim->amount;
		if (!writer->write(writer, &claim->stack, part, err))
			return false;
	}
	return true;
}

static void free_kind(struct wait_kind *kind)
{
	drop_claims(kind);
	vec_free(&kind->known.frames);
	free(kind);
}

static bool is_due(const struct wait_kind *kind, enum share_extent extent)
{
	if (extent == SHARE_CLAIMED)
		return kind->claims.len && !kind->are_claims_met;
	return extent == SHARE_ALL || kind->claims.len || kind->is_stale;
}

bool missed_waits_share(struct missed_waits *missed, enum share_extent extent,
			struct wait_writer *writer, struct error *err)
{
	AUTO_VEC VEC(uint64_t) stale = {};

	map_each (entry, &missed->kinds) {
		struct wait_kind *kind = entry->value.pointer;

		if ((kind->owed.blocked || kind->owed.queued) && is_due(kind, extent) &&
		    !share_kind(kind, writer, err))
			return false;
		if (extent == SHARE_OVERDUE && kind->is_stale && !vec_push(&stale, entry->a))
			return fail_memory(err);
		kind->is_stale |= extent == SHARE_OVERDUE;
	}
	vec_each (key, &stale) {
		free_kind(map_get_pointer(&missed->kinds, *key, 0));
		map_remove(&missed->kinds, *key, 0);
	}
	return true;
}

void missed_waits_free(struct missed_waits *missed)
{
	map_each (entry, &missed->kinds)
		free_kind(entry->value.pointer);
	map_free(&missed->kinds);
}
