/* How the time of waits that no look found is shared out. */
#include "recorder/sources/perf/missed_waits.h"
#include "tests/unit/harness.h"

/* A stack is one frame, whose offset is its number. */
struct totals {
	struct wait_writer writer;
	uint64_t blocked[4], queued[4];
};

#define STACK(number)                                                                              \
	(&(struct kept_stack){                                                                     \
		.frames = { .at = &(struct frame){ .offset = (number) }, .len = 1 } })

static bool add_up(struct wait_writer *writer, const struct kept_stack *stack,
		   struct wait_lengths lengths, struct error *err)
{
	struct totals *totals = (struct totals *)writer;

	(void)err;
	totals->blocked[stack->frames.at->offset] += lengths.blocked;
	totals->queued[stack->frames.at->offset] += lengths.queued;
	return true;
}

static struct totals share(struct missed_waits *missed, enum share_extent extent)
{
	struct totals totals = { .writer.write = add_up };
	struct error err;

	ck_assert(missed_waits_share(missed, extent, &totals.writer, &err));
	return totals;
}

TEST(short_and_long_waits_get_their_own_time_back)
{
	static const uint64_t lengths[] = { [1] = 100, [2] = 1500 }, period = 2000, duration = 20;
	AUTO(missed_waits_free) struct missed_waits missed = {};
	uint64_t seen[3] = {};
	struct totals totals;

	/* Each begins once at each distance from the next look. */
	for (uint64_t distance = 0; distance < period; distance++) {
		for (size_t i = 1; i <= 2; i++) {
			if (distance + duration >= lengths[i]) {
				missed_waits_add(&missed, 0, NULL,
						 (struct wait_lengths){ .blocked = lengths[i] });
				continue;
			}
			seen[i] += lengths[i];
			missed_waits_claim(&missed, 0, STACK(i),
					   missed_waits_due(lengths[i], period, duration));
		}
	}
	totals = share(&missed, SHARE_CLAIMED);
	for (size_t i = 1; i <= 2; i++)
		ck_assert_double_eq_tol((double)(seen[i] + totals.blocked[i]) / period, lengths[i],
					1);
	ck_assert_uint_eq(missed_waits_due(period + duration, period, duration), 0);
}

TEST(time_stays_with_its_native_stack)
{
	AUTO(missed_waits_free) struct missed_waits missed = {};
	uint64_t kind = missed_waits_kind(STATE_BLOCKED, STACK(0));
	struct wait_lengths lengths = { .blocked = 70, .queued = 5 };
	struct totals totals;

	missed_waits_add(&missed, kind, STACK(0), lengths);
	missed_waits_claim(&missed, missed_waits_kind(STATE_BLOCKED, STACK(1)), STACK(2), 1);
	missed_waits_claim(&missed, missed_waits_kind(STATE_READY, STACK(0)), STACK(3), 1);
	totals = share(&missed, SHARE_OVERDUE);
	ck_assert(is_all_zero(totals.blocked, sizeof(totals.blocked)));
	totals = share(&missed, SHARE_OVERDUE);
	ck_assert(totals.blocked[0] == 70 && totals.queued[0] == 5);
	ck_assert_uint_eq(missed.kinds.len, 0);
}

TEST(claims_that_were_met_count_only_if_no_others_come)
{
	AUTO(missed_waits_free) struct missed_waits missed = {};
	struct wait_lengths lengths = { .blocked = 10 };

	missed_waits_claim(&missed, 0, STACK(1), 1);
	missed_waits_add(&missed, 0, NULL, lengths);
	ck_assert_uint_eq(share(&missed, SHARE_CLAIMED).blocked[1], 10);
	missed_waits_add(&missed, 0, NULL, lengths);
	ck_assert_uint_eq(share(&missed, SHARE_CLAIMED).blocked[1], 0);
	ck_assert_uint_eq(share(&missed, SHARE_ALL).blocked[1], 10);
	missed_waits_add(&missed, 0, NULL, lengths);
	missed_waits_claim(&missed, 0, STACK(2), 1);
	ck_assert_uint_eq(share(&missed, SHARE_CLAIMED).blocked[2], 10);
}
