/* How the time of waits that no look found is shared out. */
#include "recorder/sources/perf/missed_waits.h"
#include "tests/unit/harness.h"

/* A stack is one frame, whose offset is its number. */
struct totals {
	struct wait_writer writer;
	uint64_t blocked[4], queued[4], end[4];
	size_t written;
};

#define WAIT(number)                                                                               \
	(&(struct kept_wait){                                                                      \
		.stack.frames = { .at = &(struct frame){ .offset = (number) }, .len = 1 } })
#define STACK(number) (&WAIT(number)->stack)

static bool add_up(struct wait_writer *writer, const struct kept_wait *wait, struct wait_time time,
		   struct error *err)
{
	struct totals *totals = (struct totals *)writer;
	size_t number = wait->stack.frames.at->offset;

	(void)err;
	totals->blocked[number] += time.blocked;
	totals->queued[number] += time.queued;
	totals->end[number] = time.end;
	totals->written++;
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
				missed_waits_add(&missed, STATE_BLOCKED, NULL,
						 (struct wait_time){ .blocked = lengths[i] }, 0);
				continue;
			}
			seen[i] += lengths[i];
			missed_waits_claim(&missed, STATE_BLOCKED, WAIT(i),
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
	struct wait_time lengths = { .blocked = 70, .queued = 5 };
	struct totals totals;

	missed_waits_add(&missed, kind, STACK(0), lengths, 0);
	missed_waits_claim(&missed, missed_waits_kind(STATE_BLOCKED, STACK(1)), WAIT(2), 1);
	missed_waits_claim(&missed, missed_waits_kind(STATE_READY, STACK(0)), WAIT(3), 1);
	totals = share(&missed, SHARE_OVERDUE);
	ck_assert(is_all_zero(totals.blocked, sizeof(totals.blocked)));
	totals = share(&missed, SHARE_OVERDUE);
	ck_assert(totals.blocked[0] == 70 && totals.queued[0] == 5);
	ck_assert_uint_eq(missed.kinds.len, 0);
}

TEST(claims_that_were_met_count_only_if_no_others_come)
{
	AUTO(missed_waits_free) struct missed_waits missed = {};
	struct wait_time lengths = { .blocked = 10 };

	missed_waits_claim(&missed, STATE_BLOCKED, WAIT(1), 1);
	missed_waits_add(&missed, STATE_BLOCKED, NULL, lengths, 0);
	ck_assert_uint_eq(share(&missed, SHARE_CLAIMED).blocked[1], 10);
	missed_waits_add(&missed, STATE_BLOCKED, NULL, lengths, 0);
	ck_assert_uint_eq(share(&missed, SHARE_CLAIMED).blocked[1], 0);
	ck_assert_uint_eq(share(&missed, SHARE_ALL).blocked[1], 10);
	missed_waits_add(&missed, STATE_BLOCKED, NULL, lengths, 0);
	missed_waits_claim(&missed, STATE_BLOCKED, WAIT(2), 1);
	ck_assert_uint_eq(share(&missed, SHARE_CLAIMED).blocked[2], 10);
}

TEST(missed_time_stays_when_it_was_and_goes_to_what_was_seen_then)
{
	AUTO(missed_waits_free) struct missed_waits missed = {};
	struct totals totals;

	for (uint64_t end = 10; end <= 1000; end += 10)
		missed_waits_add(&missed, STATE_BLOCKED, NULL,
				 (struct wait_time){ .end = end, .blocked = 4 }, 45);
	missed_waits_claim(&missed, STATE_BLOCKED, WAIT(1), 3);
	missed_waits_claim(&missed, STATE_BLOCKED, WAIT(2), 1);
	totals = share(&missed, SHARE_CLAIMED);
	ck_assert_uint_eq(totals.written, 20);
	ck_assert(totals.blocked[1] == 300 && totals.end[1] == 750);
	ck_assert(totals.blocked[2] == 100 && totals.end[2] == 1000);
}

#define SHAPE(ns) ((struct wait_shape){ .place = 1000, .length = (ns) })

static void miss(struct missed_waits *missed, uint64_t length, uint64_t count)
{
	while (count--)
		missed_waits_add(missed, missed_waits_kind_like(SHAPE(length), count), NULL,
				 (struct wait_time){ .blocked = length }, 0);
}

TEST(a_rare_long_wait_loses_nothing_to_the_short_ones_at_its_place)
{
	AUTO(missed_waits_free) struct missed_waits missed = {};
	struct totals totals;

	miss(&missed, 10000, 1);
	miss(&missed, 1000000, 1);
	missed_waits_claim_like(&missed, SHAPE(10000), WAIT(1), 1000);
	ck_assert_uint_eq(share(&missed, SHARE_CLAIMED).blocked[1], 10000);
	missed_waits_claim_like(&missed, SHAPE(1000000), WAIT(2), 1000);
	totals = share(&missed, SHARE_CLAIMED);
	ck_assert(!totals.blocked[1] && totals.blocked[2] == 1000000);
}

TEST(no_length_loses_its_time_by_being_a_little_longer_when_seen)
{
	for (uint64_t length = 20000; length < 5000000; length += length / 50) {
		AUTO(missed_waits_free) struct missed_waits missed = {};

		miss(&missed, length / 2, 200);
		miss(&missed, length, 100);
		missed_waits_claim_like(&missed, SHAPE(length / 2), WAIT(1), 100 * length);
		missed_waits_claim_like(&missed, SHAPE(length + length / 20), WAIT(2),
					100 * length);
		missed_waits_claim_like(&missed, SHAPE(length), WAIT(3), 100);
		ck_assert_double_eq_tol(
			(double)share(&missed, SHARE_ALL).blocked[2] / (double)length, 100, 10);
	}
}
