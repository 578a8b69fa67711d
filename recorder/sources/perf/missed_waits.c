#include "recorder/sources/perf/missed_waits.h"

#define MOST_POOLED 64
/* The classes of lengths are this, and each fourfold of it. */
#define SHORTEST_CLASS_NS 64000
#define CLASS_RATIO 4
#define GOLDEN_RATIO 0x9e3779b97f4a7c15

struct wait_claim {
	uint64_t amount;
	struct kept_wait wait;
};

struct wait_kind {
	struct kept_wait known;
	VEC(struct wait_time) owed; /* both are in the order of time */
	VEC(struct wait_claim) claims;
	uint64_t joined_from; /* when the first wait in the last of `owed` ended */
	bool are_claims_met;  /* they are kept until there are new ones, in case none come */
	bool is_stale;	      /* it has had no claim since the last SHARE_OVERDUE */
};

static uint64_t hash_stack(uint64_t hash, const struct kept_stack *stack)
{
	vec_each (frame, &stack->frames) {
		hash = (hash ^ frame->offset ^ (uint64_t)frame->object << 40) * GOLDEN_RATIO;
		hash ^= hash >> 32;
	}
	return hash + stack->end;
}

uint64_t missed_waits_kind(enum thread_state state, const struct kept_stack *known)
{
	return known && state == STATE_BLOCKED ? hash_stack(state, known) : state;
}

/*
 * A wait is partly of the class below its length, and partly of that above. With a sharp bound, the
 * little that being seen adds to a wait could part it from its twins.
 */
static uint64_t lower_kind(struct wait_shape shape, double *upper_part)
{
	uint64_t kind = shape.place + 1;
	double length = (double)shape.length / SHORTEST_CLASS_NS;

	for (; length >= CLASS_RATIO; kind++)
		length /= CLASS_RATIO;
	*upper_part = length > 1 ? (length - 1) / (CLASS_RATIO - 1) : 0;
	return kind;
}

uint64_t missed_waits_kind_like(struct wait_shape shape, uint64_t chance)
{
	double upper_part;
	uint64_t kind = lower_kind(shape, &upper_part);

	return kind + ((double)(chance * GOLDEN_RATIO) < upper_part * 0x1p64);
}

uint64_t missed_waits_due(uint64_t length, uint64_t period, uint64_t duration)
{
	/* A look must begin within this. The bound keeps one lucky look from claiming all. */
	uint64_t window = MAX(length - MIN(length, duration), length / 4);

	return window && window < period ? (uint64_t)((double)length * (period - window) / window) :
					   0;
}

static struct wait_kind *find_kind(struct missed_waits *missed, uint64_t key)
{
	return map_find_or_make(&missed->kinds, key, 0, sizeof(struct wait_kind));
}

bool missed_waits_add(struct missed_waits *missed, uint64_t key, const struct kept_stack *known,
		      struct wait_time time, uint64_t grain)
{
	struct wait_kind *kind = find_kind(missed, key);
	struct wait_time *last;

	if (!kind)
		return false;
	if (!kind->known.stack.frames.len &&
	    !kept_stack_set(&kind->known.stack,
			    known ? kept_stack_record(known) :
				    (struct stack_record){ .end = STACK_NOT_TAKEN }))
		return false;
	if (!kind->owed.len || time.end - kind->joined_from > grain) {
		kind->joined_from = time.end;
		return vec_push(&kind->owed, time);
	}
	last = vec_last(&kind->owed);
	last->end = time.end;
	last->blocked += time.blocked;
	last->queued += time.queued;
	return true;
}

static void drop_claims(struct wait_kind *kind)
{
	vec_each (claim, &kind->claims)
		kept_wait_free(&claim->wait);
	vec_free(&kind->claims);
	kind->are_claims_met = false;
}

bool missed_waits_claim(struct missed_waits *missed, uint64_t key, const struct kept_wait *seen,
			uint64_t amount)
{
	struct wait_kind *kind = find_kind(missed, key);
	struct kept_wait *copy;

	if (!kind)
		return false;
	kind->is_stale = false;
	if (kind->are_claims_met)
		drop_claims(kind);
	if (!vec_push(&kind->claims, (struct wait_claim){ .amount = amount }))
		return false;
	copy = &vec_last(&kind->claims)->wait;
	copy->cause.lock = seen->cause.lock;
	/* No child ends twice. */
	if (seen->cause.waker.who.kind == WAKER_CHILD)
		copy->cause.waker.who.kind = WAKER_CHILD;
	else if (!kept_waker_copy(&copy->cause.waker, &seen->cause.waker))
		return false;
	return kept_stack_set(&copy->stack, kept_stack_record(&seen->stack));
}

bool missed_waits_claim_like(struct missed_waits *missed, struct wait_shape shape,
			     const struct kept_wait *seen, uint64_t amount)
{
	struct wait_kind *place = find_kind(missed, shape.place);
	double upper_part;
	uint64_t kind = lower_kind(shape, &upper_part);
	uint64_t upper = (uint64_t)((double)amount * upper_part);

	if (!place)
		return false;
	place->is_stale = false;
	return kept_stack_set(&place->known.stack, kept_stack_record(&seen->stack)) &&
	       (amount <= upper || missed_waits_claim(missed, kind, seen, amount - upper)) &&
	       (!upper || missed_waits_claim(missed, kind + 1, seen, upper));
}

const struct kept_stack *missed_waits_known(const struct missed_waits *missed, uint64_t place)
{
	const struct wait_kind *kind = map_get_pointer(&missed->kinds, place, 0);

	return kind && kind->known.stack.frames.len ? &kind->known.stack : NULL;
}

/* Each by its amount. */
static const struct wait_claim *draw_claim(const struct wait_kind *kind, uint64_t time)
{
	const struct wait_claim *claim = kind->claims.at;
	uint64_t claimed = 0, drawn;

	vec_each (each, &kind->claims)
		claimed += each->amount;
	if (!claimed)
		return NULL;
	for (drawn = (time * GOLDEN_RATIO >> 16) % claimed; drawn >= claim->amount; claim++)
		drawn -= claim->amount;
	return claim;
}

bool missed_waits_pool(struct missed_waits *missed, struct missed_waits *pool)
{
	map_each (entry, &missed->kinds) {
		struct wait_kind *own = entry->value.pointer, *shared = find_kind(pool, entry->a);
		const struct wait_claim *drawn;

		if (!shared)
			return false;
		while (own->claims.len && !own->are_claims_met) {
			if (shared->claims.len == MOST_POOLED) {
				kept_wait_free(&shared->claims.at->wait);
				vec_drop_front(&shared->claims, 1);
			}
			if (!vec_push(&shared->claims, *vec_last(&own->claims)))
				return false;
			own->claims.len--;
		}
		drawn = own->owed.len ? draw_claim(shared, own->owed.at->end) : NULL;
		if (drawn && !missed_waits_claim(missed, entry->a, &drawn->wait, drawn->amount))
			return false;
	}
	return true;
}

static uint64_t length_of(struct wait_time time)
{
	return time.blocked + time.queued;
}

/* Takes up to that much off its start. */
static struct wait_time take_part(struct wait_time *whole, uint64_t length)
{
	struct wait_time part = { .blocked = MIN(whole->blocked, length) };

	part.queued = MIN(whole->queued, length - part.blocked);
	whole->blocked -= part.blocked;
	whole->queued -= part.queued;
	part.end = whole->end - MIN(whole->end, length_of(*whole));
	return part;
}

static bool share_kind(struct wait_kind *kind, struct wait_writer *writer, struct error *err)
{
	const struct wait_claim all = { .amount = 1, .wait = kind->known };
	const struct wait_claim *claim = kind->claims.len ? kind->claims.at : &all;
	struct wait_time *next = kind->owed.at;
	uint64_t claimed = !kind->claims.len, left = 0;

	vec_each (each, &kind->claims)
		claimed += each->amount;
	vec_each (each, &kind->owed)
		left += length_of(*each);
	for (; left; claimed -= claim++->amount) {
		uint64_t due = claim->amount == claimed ?
				       left :
				       (uint64_t)((double)left * claim->amount / claimed);

		for (left -= due; due; next += !length_of(*next)) {
			struct wait_time part = take_part(next, due);

			due -= length_of(part);
			if (!writer->write(writer, &claim->wait, part, err))
				return false;
		}
	}
	kind->are_claims_met = kind->claims.len;
	vec_free(&kind->owed);
	return true;
}

static void free_kind(struct wait_kind *kind)
{
	drop_claims(kind);
	kept_wait_free(&kind->known);
	vec_free(&kind->owed);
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

		if (kind->owed.len && (entry->a == KIND_UNSEEN || is_due(kind, extent)) &&
		    !share_kind(kind, writer, err))
			return false;
		/* Claims that nothing comes for must not pile up. */
		kind->are_claims_met |= extent == SHARE_OVERDUE && kind->claims.len;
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
