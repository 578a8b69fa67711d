#include "recorder/sources/ptrace/sampler.h"

#include "recorder/process/command_line.h"
#include "recorder/sources/ptrace/reasons.h"
#include "recorder/sources/ptrace/send.h"
#include "recorder/sources/ptrace/snapshot.h"

/* A thread that used less than this has only been woken, and is where it slept. */
#define WAKING_NS 100000
/* The last slice of a wait for any child must reach back to the end of that child. */
#define LEAST_LAST_SLICE_NS (SLICE_NS / 20)
/* How far chance may let the samples fall behind the accounts. The rest was not seen. */
#define MOST_PERIODS_OWED 8
#define MOST_GAPS_UNCLAIMED 32
/* Blocking that fell between looks is believed up to this; more is the tracer's own doing. */
#define UNSEEN_PERIODS 3
#define LOOKS_PER_STEP 3
/* What a stop takes from a thread besides the copy, and what all may take in a default period. */
#define BARE_STOP_NS 45000
#define ALLOWANCE_NS 85000

static uint64_t off_clock(const struct tracee *tracee, uint64_t now)
{
	return now - tracee->times.cpu_ns - tracee->times.delay_ns;
}

void sampler_start(struct ptrace_sampler *sampler)
{
	uint64_t step = NS_PER_SECOND / sysconf(_SC_CLK_TCK),
		 *period = &sampler->settings.period_ns;

	if (sampler->settings.off_cpu)
		sampler->calls = call_reader_new();
	sampler->tick_ns = *period;
	if (access("/proc/self/schedstat", R_OK) == 0)
		return;
	/* CPU time is known only in coarse steps then, as in gVisor. */
	*period = MAX(*period, step);
	sampler->tick_ns = *period / LOOKS_PER_STEP;
}

void sampler_enrol(struct tracee *tracee, bool is_new)
{
	tracee_read_times(tracee);
	tracee->cpu_charged = is_new ? 0 : (int64_t)tracee->times.cpu_ns;
	tracee->delay_charged = tracee->times.delay_ns;
	tracee->active_at = tracee->looked_at = tracee->unseen_since = monotonic_ns();
	tracee->adopted_at = is_new ? 0 : tracee->looked_at;
	tracee->off_charged = tracee->off_at_stop = off_clock(tracee, tracee->looked_at);
}

static uint64_t cpu_owed(const struct ptrace_sampler *sampler, const struct tracee *tracee)
{
	int64_t owed = (int64_t)tracee->times.cpu_ns - tracee->cpu_charged;

	return sampler->settings.on_cpu ? MAX(owed, 0) : 0;
}

static uint64_t look_gap(const struct ptrace_sampler *sampler, const struct tracee *tracee)
{
	return MAX(tracee->look_gap_ns, sampler->settings.period_ns);
}

/*
 * Looks find a short task by chance, in proportion to its length. So one that is found stands for
 * the whole time between looks, and takes that from those that were missed. The half period more
 * makes its later samples round to the nearest.
 */
static void claim_time(struct ptrace_sampler *sampler, struct tracee *tracee)
{
	uint64_t wanted = look_gap(sampler, tracee) + sampler->settings.period_ns / 2;
	uint64_t claimed =
		MIN(wanted - MIN(wanted, cpu_owed(sampler, tracee)), sampler->unclaimed_ns);

	sampler->unclaimed_ns -= claimed;
	tracee->cpu_charged -= (int64_t)claimed;
	tracee->was_sampled = true;
	tracee->look_gap_ns = 0;
}

/* Leaves the time that looks have missed for others to claim. */
static void leave_time(struct ptrace_sampler *sampler, struct tracee *tracee)
{
	uint64_t owed = cpu_owed(sampler, tracee),
		 most = MOST_GAPS_UNCLAIMED * look_gap(sampler, tracee);

	sampler->unclaimed_ns += MIN(owed, most - MIN(most, sampler->unclaimed_ns));
	tracee->cpu_charged += (int64_t)owed;
	tracee->was_sampled = false;
}

static void charge_cpu(struct ptrace_sampler *sampler, struct tracee *tracee,
		       const struct kept_capture *to, uint64_t now)
{
	uint64_t period = sampler->settings.period_ns, owed = cpu_owed(sampler, tracee) / period;
	uint64_t count = MIN(owed, howmany(now - MIN(now, tracee->unseen_since), period));

	tracee->cpu_charged += (int64_t)((owed - MIN(owed - count, MOST_PERIODS_OWED)) * period);
	tracee->unseen_since = now;
	send_state(sampler, to, STATE_RUNNING, count * period);
}

static void charge_delay(struct ptrace_sampler *sampler, struct tracee *tracee,
			 const struct kept_capture *to, uint64_t least)
{
	uint64_t owed = tracee->times.delay_ns - tracee->delay_charged;

	if (!sampler->settings.off_cpu || owed < least)
		return;
	tracee->delay_charged += owed;
	send_state(sampler, to, STATE_READY, owed);
}

/* Only while the thread is asleep or stopped are its times exact. */
static void extend_interval(struct ptrace_sampler *sampler, struct tracee *tracee, uint64_t now)
{
	int64_t owed = (int64_t)(off_clock(tracee, now) - tracee->off_charged);
	uint64_t most = now - tracee->looked_at + UNSEEN_PERIODS * sampler->settings.period_ns;

	tracee->looked_at = now;
	if (owed <= 0)
		return;
	tracee->off_charged += owed;
	tracee->blocked_ns += MIN((uint64_t)owed, most);
	if (tracee->blocked_ns < SLICE_NS)
		return;
	send_blocked(sampler, tracee,
		     tracee->blocked_ns - (tracee->reason.cause.waker.kind == WAKER_CHILD ?
						   LEAST_LAST_SLICE_NS :
						   0),
		     false);
}

static void end_interval(struct ptrace_sampler *sampler, struct tracee *tracee, uint64_t now)
{
	/* Of the waits for a CPU since it slept, only the first was in the call that blocked. */
	uint64_t waits = MAX(tracee->times.turns - tracee->slept_in_turn, 1);
	uint64_t delay = (tracee->times.delay_ns - tracee->delay_charged) / waits;

	if (!tracee->blocked)
		return;
	extend_interval(sampler, tracee, now);
	send_blocked(sampler, tracee, tracee->blocked_ns, true);
	send_state(sampler, tracee->blocked, STATE_READY, delay);
	tracee->delay_charged += delay;
	tracee->blocked = NULL;
}

/* NULL if there is none, or if its addresses may have come to mean other code. */
static const struct kept_capture *last_running(const struct tracee *tracee)
{
	const struct kept_capture *last = &tracee->running;

	return last->is_taken && last->version == tracee->space->version ? last : NULL;
}

static void begin_interval(struct ptrace_sampler *sampler, struct tracee *tracee,
			   struct kept_capture *site, const struct wait_reason *reason,
			   uint64_t now)
{
	if (!tracee->blocked)
		charge_delay(sampler, tracee, last_running(tracee) ?: site,
			     sampler->settings.period_ns);
	tracee->blocked = site;
	tracee->reason = *reason;
	tracee->slept_in_turn = tracee->times.turns;
	tracee->busy_before = tracee->times.cpu_ns + tracee->times.delay_ns;
	extend_interval(sampler, tracee, now);
}

void sampler_announce(struct ptrace_sampler *sampler, const struct tracee *tracee,
		      enum change_kind kind, pid_t parent)
{
	struct change change = { .kind = kind,
				 .pid = tracee->pid,
				 .tid = tracee->tid,
				 .parent_pid = parent,
				 .parent_tid = parent };
	AUTO_FREE char *command = NULL;

	if (sampler->settings.is_beside_perf)
		return;
	memcpy(change.comm, tracee->announced_comm, COMM_SIZE);
	if (kind == CHANGE_EXEC)
		command = command_line_of(tracee->tid, change.comm, &sampler->settings.arguments);
	outbox_put(&sampler->outbox,
		   (struct tracer_message){ .kind = MESSAGE_CHANGE, .change = change }, command,
		   command ? strlen(command) + 1 : 0);
}

void sampler_announce_hold(struct ptrace_sampler *sampler, const struct tracee *tracee)
{
	struct change change = { .kind = CHANGE_HOLD, .pid = tracee->pid, .tid = tracee->tid };

	if (sampler->settings.tells_holds)
		outbox_put_change(&sampler->outbox, change);
}

void sampler_read_status(struct ptrace_sampler *sampler, struct tracee *tracee)
{
	tracee_read_status(tracee);
	if (streq(tracee->status.comm, tracee->announced_comm))
		return;
	memcpy(tracee->announced_comm, tracee->status.comm, COMM_SIZE);
	sampler_announce(sampler, tracee, CHANGE_COMM, 0);
}

/* After a stop it takes a thread one turn to go back to sleep. */
static bool seems_unmoved(const struct tracee *tracee)
{
	return tracee->blocked && tracee->times.turns <= tracee->stopped_with.turns + 1 &&
	       tracee->times.cpu_ns - tracee->stopped_with.cpu_ns < WAKING_NS;
}

/* The best guess at when a thread went from one sleep to the next. */
static uint64_t midway(const struct tracee *tracee, uint64_t now)
{
	return (MAX(tracee->seen_at, tracee->looked_at) + now) / 2;
}

static bool may_stop_sleeper(const struct tracee *tracee, const struct sleep_place *place)
{
	struct thread_call call =
		call_identify(tracee->pid, tracee->tid, tracee->registers.word, place->call);

	return place->sp && !tracee->is_held && !repair_knows_place(&tracee->repair) &&
	       call_bears_stop(&call);
}

static bool is_same_copy(const struct buffer *a, const struct buffer *b)
{
	return a->len == b->len && (!a->len || !memcmp(a->at, b->at, a->len));
}

/*
 * /proc gives only two of a sleeper's registers. So the first time that a thread blocks in some
 * place it is stopped for the others, if its call bears that. False if it is to be.
 */
static bool locate_sleep(struct ptrace_sampler *sampler, struct tracee *tracee)
{
	uint64_t turns = tracee->times.turns, now = monotonic_ns();
	struct buffer *frames = &sampler->scratch;
	struct wait_reason reason = {};
	struct sleep_place place;
	struct kept_capture *site;
	bool is_new;

	if (!tracee_read_place(tracee, &place)) {
		tracee->was_asleep = false;
		return true;
	}
	space_prepare(tracee->space, tracee->tid);
	site = sleep_site_find(sampler, tracee, &place);
	is_new = !site;
	if (is_new && may_stop_sleeper(tracee, &place))
		return false;
	if (is_new) {
		end_interval(sampler, tracee, midway(tracee, now));
		site = sleep_site_add(sampler, tracee, sleep_site_registers(tracee, &place));
	}
	/* One place in the interpreter serves many in Python. Only turns can tell that it lay
	 * still. */
	frames->len = 0;
	if (turns)
		snapshot_python_frames(tracee, &site->capture, &place.call, frames);
	if (place.sp)
		reason = reason_find(sampler, tracee, &place.call);
	now = monotonic_ns();
	tracee_read_times(tracee);
	if (tracee->times.turns != turns) { /* it has moved meanwhile; the next look will do */
		site->is_taken = !is_new;
		tracee->was_asleep = false;
		return true;
	}
	if (site != tracee->blocked || !seems_unmoved(tracee) ||
	    !reason_is_same(&reason, &tracee->reason) ||
	    !is_same_copy(frames, &site->python_frames))
		end_interval(sampler, tracee, midway(tracee, now));
	site->python_frames.len = 0;
	buffer_bytes(&site->python_frames, frames->at, frames->len);
	begin_interval(sampler, tracee, site, &reason, now);
	return true;
}

static void follow_holder(struct ptrace_sampler *sampler, struct tracee *tracee, uint64_t now)
{
	struct reason_review review = reason_review(sampler, tracee, now);

	if (review.holding)
		send_holder(sampler, tracee, review.holding);
	if (!review.has_new_holder)
		return;
	sampler_read_status(sampler, tracee);
	if (tracee->status.state == 'R')
		return;
	extend_interval(sampler, tracee, now);
	send_blocked(sampler, tracee, tracee->blocked_ns, false);
	tracee->reason = review.reason;
}

static bool look_at_sleeper(struct ptrace_sampler *sampler, struct tracee *tracee, uint64_t now)
{
	if ((!tracee->blocked || !tracee->times.turns ||
	     tracee->times.turns != tracee->slept_in_turn) &&
	    !locate_sleep(sampler, tracee))
		return true;
	if (!tracee->blocked || !tracee->was_asleep)
		return false;
	follow_holder(sampler, tracee, now);
	tracee->seen_at = now;
	/* It may have been woken and be waiting for a CPU, which is not in its times yet. */
	if (now >= tracee->looked_at + SLICE_NS / 10) {
		sampler_read_status(sampler, tracee);
		if (tracee->status.state != 'R')
			extend_interval(sampler, tracee, now);
	}
	return false;
}

/*
 * Each Python frame is several reads, so a deep stack is sampled less often. The cost is averaged,
 * or else the time of deep stacks would go to the shallow ones that follow them.
 */
static void pay_for_copy(const struct ptrace_sampler *sampler, struct tracee *tracee,
			 uint64_t start)
{
	uint64_t period = sampler->settings.period_ns, gap;
	/* The tracer may have lost its CPU meanwhile. */
	uint64_t spent = MIN(monotonic_ns() - start, 2 * tracee->copy_ns + BARE_STOP_NS);

	tracee->copy_ns = (15 * tracee->copy_ns + spent) / 16;
	gap = (BARE_STOP_NS + tracee->copy_ns) * MIN(period, NS_PER_MS) / ALLOWANCE_NS;
	if (gap > period)
		tracee->paid_until = MAX(tracee->paid_until, start - period) + gap;
}

static void take_running(struct ptrace_sampler *sampler, struct tracee *tracee, uint64_t now)
{
	uint64_t start = monotonic_ns();

	if (!tracee->was_sampled)
		claim_time(sampler, tracee);
	snapshot_running(sampler, tracee);
	if (tracee->running.python_frames.len)
		pay_for_copy(sampler, tracee, start);
	charge_cpu(sampler, tracee, &tracee->running, now);
	charge_delay(sampler, tracee, &tracee->running, sampler->settings.period_ns);
}

/* Whether a stop could give a sample. One that has had no CPU since its last has nothing new. */
static bool has_news(const struct ptrace_sampler *sampler, const struct tracee *tracee)
{
	if (tracee->times.turns)
		return tracee->times.turns != tracee->stopped_with.turns;
	return cpu_owed(sampler, tracee) + (tracee->was_sampled ? 0 : sampler->unclaimed_ns) >=
	       sampler->settings.period_ns;
}

static bool look_at_runner(struct ptrace_sampler *sampler, struct tracee *tracee, uint64_t now)
{
	if (!tracee->blocked)
		tracee->looked_at = now;
	if (now < MAX(tracee->rests_until, tracee->paid_until) || !has_news(sampler, tracee))
		return false;
	space_prepare(tracee->space, tracee->tid);
	if (!repair_knows_place(&tracee->repair))
		return true;
	/* Its times lag, so the stop at the end of the call has the last word. */
	tracee->is_due = true;
	if (cpu_owed(sampler, tracee) / sampler->settings.period_ns > 0)
		take_running(sampler, tracee, now);
	return false;
}

bool sampler_look(struct ptrace_sampler *sampler, struct tracee *tracee, uint64_t now)
{
	struct thread_times before = tracee->times;
	bool has_run;

	tracee_read_times(tracee);
	/* In a crowd, looks are so far apart that each turn on a CPU is like a short task. */
	if (sampler->is_crowded && tracee->was_asleep) {
		tracee->look_gap_ns = now - MIN(now, tracee->unseen_since);
		leave_time(sampler, tracee);
	}
	has_run = !before.turns || tracee->times.turns != before.turns;
	if (has_run || !tracee->was_asleep) {
		sampler_read_status(sampler, tracee);
		tracee->was_asleep = tracee->status.state != 'R';
		tracee->active_at = monotonic_ns();
	}
	if (!tracee->was_asleep)
		return look_at_runner(sampler, tracee, now);
	tracee->unseen_since = now;
	if (tracee->status.state == 't' && !tracee->is_held) { /* we are about to hear of it */
		tracee->was_asleep = false;
		return false;
	}
	return sampler->settings.off_cpu && look_at_sleeper(sampler, tracee, now);
}

/*
 * Ready to run is not running. A thread waits for a CPU where it was woken or where it woke
 * another, and those places have not used its time.
 */
static bool was_on_cpu(struct tracee *tracee, const struct ptrace_stop *stop, uint64_t turns_before)
{
	struct raw_syscall call;

	if (tracee->times.turns == turns_before)
		return true;
	if (!tracee->displacement || !registers_call(&stop->registers, &call))
		return tracee->displacement;
	return tracee->displacement == DISPLACED_BY_TIMER && !stop_broke_sleep(stop) &&
	       tracee_was_preempted(tracee);
}

/*
 * A thread that has not slept since its last stop was off its CPU only because the tracer held it,
 * or a host took the CPU away. That time must not be added to its next sleep.
 */
static void write_off_hold(struct tracee *tracee, uint64_t now)
{
	uint64_t off = off_clock(tracee, now);

	if (tracee_has_only_stopped(tracee) && !tracee->blocked)
		tracee->off_charged += off - tracee->off_at_stop;
	tracee->off_at_stop = off;
}

/* If it was running when it was adopted, its account then was behind. */
static void write_off_past(struct tracee *tracee, uint64_t now)
{
	int64_t least = (int64_t)(tracee->times.cpu_ns - (now - tracee->adopted_at));

	tracee->cpu_charged = MAX(tracee->cpu_charged, least);
	tracee->adopted_at = 0;
}

static void take_sleeper(struct ptrace_sampler *sampler, struct tracee *tracee,
			 const struct ptrace_stop *stop)
{
	struct wait_reason reason = {};
	struct kept_capture *site;
	struct raw_syscall call;
	bool is_in_call = registers_call(&stop->registers, &call);

	space_prepare(tracee->space, tracee->tid);
	site = sleep_site_add(sampler, tracee, snapshot_registers(tracee));
	snapshot_python_frames(tracee, &site->capture, is_in_call ? &call : NULL,
			       &site->python_frames);
	if (is_in_call && stop->cause != STOP_GROUP)
		reason = reason_find(sampler, tracee, &call);
	begin_interval(sampler, tracee, site, &reason, stop->time);
}

void sampler_take(struct ptrace_sampler *sampler, struct tracee *tracee, struct ptrace_stop *stop)
{
	struct thread_times before = tracee->times;
	bool has_slept, is_blocked, is_due = tracee->is_due;

	if (!tracee->is_chosen) {
		stop->asleep_since = stop->time;
		return;
	}
	reason_note_stop(tracee, stop);
	tracee_read_times(tracee);
	if (tracee->adopted_at)
		write_off_past(tracee, stop->time);
	if (sampler->settings.off_cpu)
		write_off_hold(tracee, stop->time);
	has_slept = tracee->was_asleep && tracee->times.cpu_ns - before.cpu_ns < WAKING_NS;
	is_blocked = has_slept || stop_broke_sleep(stop) || stop->cause == STOP_GROUP;
	stop->asleep_since = has_slept && tracee->times.turns == before.turns + 1 ?
				     tracee->active_at :
				     stop->time;
	/* A call that is being repaired stops once more, on its way back to the same sleep. */
	if (!tracee->repair.kind || stop->was_asked_for || !seems_unmoved(tracee))
		end_interval(sampler, tracee, is_blocked ? midway(tracee, stop->time) : stop->time);
	tracee->stopped_with = tracee->times;
	tracee->was_asleep = false;
	tracee->active_at = stop->time;
	tracee->is_due = false;
	if (is_blocked && sampler->settings.off_cpu && !tracee->blocked)
		take_sleeper(sampler, tracee, stop);
	if (!has_slept &&
	    (is_due || (stop->was_asked_for && was_on_cpu(tracee, stop, before.turns))))
		take_running(sampler, tracee, stop->time);
}

void sampler_settle(struct ptrace_sampler *sampler, struct tracee *tracee)
{
	const struct kept_capture *last = last_running(tracee);
	uint64_t now = monotonic_ns();

	if (!tracee->is_chosen)
		return;
	tracee_read_times(tracee);
	end_interval(sampler, tracee, now);
	if (last)
		charge_delay(sampler, tracee, last, 0);
	if (!tracee->is_exiting)
		leave_time(sampler, tracee);
	else if (last)
		charge_cpu(sampler, tracee, last, now);
	tracee->cpu_charged = (int64_t)tracee->times.cpu_ns;
	tracee->delay_charged = tracee->times.delay_ns;
	tracee->unseen_since = now;
	tracee->running.is_taken = tracee->was_sampled = tracee->is_due = false;
	for (size_t i = 0; i < SLEEP_SITES; i++)
		tracee->sleep_sites[i].is_taken = false;
}

void sampler_take_last(struct ptrace_sampler *sampler, struct tracee *tracee)
{
	sampler_read_status(sampler, tracee);
	sampler_settle(sampler, tracee);
	tracee->is_exiting = true;
	/* Perf events announce its end before we see that. */
	if (!tracee->is_chosen || sampler->settings.is_beside_perf)
		return;
	/* What takes a period to tear down has taken longer to build. */
	if (tracee->times.cpu_ns > 2 * sampler->settings.period_ns) {
		space_prepare(tracee->space, tracee->tid);
		snapshot_running(sampler, tracee);
	}
}
