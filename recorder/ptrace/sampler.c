#include "recorder/ptrace/sampler.h"

#include "base/io.h"
#include "recorder/ptrace/proc.h"

/* A thread that used less than this has only been woken, and is where it slept. */
#define WAKING_NS 100000
#define SLICE_NS NS_PER_SECOND
/* A thread that is only ever caught on its way to sleep must be using its time there. */
#define MOST_PERIODS_OWED 16
/* After the copy of a deep stack a thread is left alone, for this long for each byte. */
#define REST_NS_PER_BYTE 8
/* Blocking that fell between looks is believed up to this; more is the tracer's own doing. */
#define UNSEEN_PERIODS 3

static uint64_t off_clock(const struct tracee *tracee, uint64_t now)
{
	return now - tracee->times.cpu_ns - tracee->times.delay_ns;
}

void sampler_enrol(struct sampler *sampler, struct tracee *tracee)
{
	/* A random phase gives a thread that lives for less than a period its fair chance. */
	double phase = erand48(sampler->seed) * (double)sampler->settings.period_ns;

	tracee_read_times(tracee);
	tracee->cpu_charged =
		(tracee->has_program ? 0 : (int64_t)tracee->times.cpu_ns) - (int64_t)phase;
	tracee->delay_charged = tracee->times.delay_ns;
	tracee->active_at = tracee->looked_at = monotonic_ns();
	tracee->off_charged = tracee->off_at_stop = off_clock(tracee, tracee->looked_at);
}

static void send_samples(struct sampler *sampler, const struct snapshot *snapshot,
			 enum measure measure, uint64_t count, uint64_t weight)
{
	struct message message = { MESSAGE_SAMPLES, measure, .count = count,
				   .capture = snapshot->capture };

	message.capture.weight = weight;
	if (count && weight)
		outbox_put(&sampler->outbox, message, snapshot->stack.at, snapshot->stack.len);
}

static void send_stretch(struct sampler *sampler, const struct snapshot *snapshot,
			 enum measure measure, uint64_t ns)
{
	uint64_t slices = howmany(ns, SLICE_NS + SLICE_NS / 10);

	if (slices)
		send_samples(sampler, snapshot, measure, slices, ns / slices);
}

static void take_snapshot(struct sampler *sampler, struct tracee *tracee, const struct stop *stop,
			  struct snapshot *snapshot)
{
	struct capture *capture = &snapshot->capture;
	struct machine user = { 0 };
	size_t size = sampler->settings.stack_bytes;

	*capture = (struct capture){
		.cpu = tracee->status.cpu, tracee->pid, tracee->tid, .has_stack = size
	};
	registers_to_machine(&stop->registers, &user);
	user.stack_address = user.registers.value[user.arch->sp];
	snapshot->sp = user.stack_address;
	snapshot->pc = user.registers.value[user.arch->pc];
	snapshot->stack.len = 0;
	if (size) {
		size_t there = space_stack_size(tracee->space, tracee->tid, user.stack_address,
						&sampler->outbox);

		size = MIN(size, there);
		if (buffer_room(&snapshot->stack, size))
			snapshot->stack.len =
				peek(tracee->tid, user.stack_address, snapshot->stack.at, size);
	}
	user.stack = snapshot->stack.at;
	user.stack_size = snapshot->stack.len;
	tracee->rests_until = stop->time + user.stack_size * REST_NS_PER_BYTE;
	if (space_cover(tracee->space, tracee->tid, &user, &sampler->outbox)) {
		capture->ip = snapshot->pc;
		if (capture->has_stack)
			capture->user = user;
	}
	snapshot->version = tracee->space->version;
	snapshot->is_taken = true;
}

static uint64_t periods_owed(const struct sampler *sampler, const struct tracee *tracee)
{
	int64_t owed = (int64_t)tracee->times.cpu_ns - tracee->cpu_charged;

	return sampler->settings.on_cpu ? MAX(owed, 0) / sampler->settings.period_ns : 0;
}

static void charge_cpu(struct sampler *sampler, struct tracee *tracee, const struct snapshot *to)
{
	uint64_t count = periods_owed(sampler, tracee);

	tracee->cpu_charged += (int64_t)(count * sampler->settings.period_ns);
	send_samples(sampler, to, MEASURE_CPU, count, sampler->settings.period_ns);
}

static void charge_delay(struct sampler *sampler, struct tracee *tracee, const struct snapshot *to,
			 uint64_t least)
{
	uint64_t owed = tracee->times.delay_ns - tracee->delay_charged;

	if (!sampler->settings.off_cpu || owed < least)
		return;
	tracee->delay_charged += owed;
	send_stretch(sampler, to, MEASURE_CPU_WAIT, owed);
}

/* Only while the thread is asleep or stopped are its times exact. */
static void extend_stretch(struct sampler *sampler, struct tracee *tracee, uint64_t now)
{
	int64_t owed = (int64_t)(off_clock(tracee, now) - tracee->off_charged);
	uint64_t most = now - tracee->looked_at + UNSEEN_PERIODS * sampler->settings.period_ns;

	tracee->looked_at = now;
	if (owed <= 0)
		return;
	tracee->off_charged += owed;
	tracee->stretch_ns += MIN((uint64_t)owed, most);
	if (tracee->stretch_ns < SLICE_NS)
		return;
	send_stretch(sampler, tracee->blocked, MEASURE_BLOCKED, tracee->stretch_ns);
	tracee->stretch_ns = 0;
}

static void end_stretch(struct sampler *sampler, struct tracee *tracee, uint64_t now)
{
	/* Of the waits for a CPU since it slept, only the first was in the call that blocked. */
	uint64_t waits = MAX(tracee->times.turns - tracee->slept_in_turn, 1);
	uint64_t delay = (tracee->times.delay_ns - tracee->delay_charged) / waits;

	if (!tracee->blocked)
		return;
	extend_stretch(sampler, tracee, now);
	send_stretch(sampler, tracee->blocked, MEASURE_BLOCKED, tracee->stretch_ns);
	send_stretch(sampler, tracee->blocked, MEASURE_CPU_WAIT, delay);
	tracee->delay_charged += delay;
	tracee->stretch_ns = 0;
	tracee->blocked = NULL;
}

/* NULL if there is none, or if its addresses may have come to mean other code. */
static const struct snapshot *last_running(const struct tracee *tracee)
{
	const struct snapshot *last = &tracee->running;

	return last->is_taken && last->version == tracee->space->version ? last : NULL;
}

static void begin_stretch(struct sampler *sampler, struct tracee *tracee, struct snapshot *haunt,
			  uint64_t now)
{
	if (!tracee->blocked)
		charge_delay(sampler, tracee, last_running(tracee) ?: haunt,
			     sampler->settings.period_ns);
	tracee->blocked = haunt;
	tracee->slept_in_turn = tracee->times.turns;
	extend_stretch(sampler, tracee, now);
}

static void read_status(struct sampler *sampler, struct tracee *tracee)
{
	struct change change = { .kind = CHANGE_COMM, tracee->pid, tracee->tid };

	tracee_read_status(tracee);
	if (streq(tracee->status.comm, tracee->announced_comm))
		return;
	memcpy(tracee->announced_comm, tracee->status.comm, COMM_SIZE);
	memcpy(change.comm, tracee->status.comm, COMM_SIZE);
	outbox_put(&sampler->outbox, (struct message){ MESSAGE_CHANGE, .change = change }, NULL, 0);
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

static bool is_at(struct sampler *sampler, struct tracee *tracee, const struct snapshot *haunt,
		  uint64_t sp, uint64_t pc)
{
	const struct machine *user = &haunt->capture.user;
	size_t size = haunt->stack.len;
	uint8_t *copy;

	if (!haunt->is_taken || haunt->sp != sp || haunt->pc != pc)
		return false;
	if (!user->arch)
		return haunt->version == tracee->space->version;
	copy = buffer_room(&sampler->scratch, size);
	return copy && peek(tracee->tid, sp, copy, size) == size &&
	       space_has_same_calls(tracee->space, user, copy) &&
	       space_cover(tracee->space, tracee->tid, user, &sampler->outbox) &&
	       haunt->version == tracee->space->version;
}

/*
 * /proc gives too few of a sleeper's registers to unwind from, but enough to tell that it is where
 * it has been before. So a thread is stopped only the first time that it blocks in some place.
 */
static bool recognize_sleep(struct sampler *sampler, struct tracee *tracee)
{
	uint64_t turns = tracee->times.turns, sp, pc, now;
	struct snapshot *haunt = tracee->haunts;

	if (!tracee->haunts_taken)
		return false;
	if (!tracee_read_place(tracee, &sp, &pc))
		return seems_unmoved(tracee);
	while (!is_at(sampler, tracee, haunt, sp, pc))
		if (++haunt == tracee->haunts + HAUNTS)
			return false;
	now = monotonic_ns();
	tracee_read_times(tracee);
	if (tracee->times.turns != turns) { /* it has moved meanwhile; the next look will do */
		tracee->was_asleep = false;
		return true;
	}
	if (haunt != tracee->blocked || !seems_unmoved(tracee))
		end_stretch(sampler, tracee, midway(tracee, now));
	begin_stretch(sampler, tracee, haunt, now);
	return true;
}

bool sampler_look(struct sampler *sampler, struct tracee *tracee, uint64_t now)
{
	struct thread_times before = tracee->times;
	bool has_run;

	tracee_read_times(tracee);
	has_run = !before.turns || tracee->times.turns != before.turns;
	if (has_run || !tracee->was_asleep) {
		read_status(sampler, tracee);
		tracee->was_asleep = tracee->status.state != 'R';
		tracee->active_at = monotonic_ns();
	}
	if (!tracee->was_asleep) {
		if (!tracee->blocked)
			tracee->looked_at = now;
		/* One that has had no CPU since its last stop has nothing new to show. */
		return now >= tracee->rests_until &&
		       (!before.turns || tracee->times.turns != tracee->stopped_with.turns);
	}
	if (!sampler->settings.off_cpu)
		return false;
	if ((!tracee->blocked || !tracee->times.turns ||
	     tracee->times.turns != tracee->slept_in_turn) &&
	    !recognize_sleep(sampler, tracee))
		return !tracee->is_held;
	if (!tracee->blocked || !tracee->was_asleep)
		return false;
	tracee->seen_at = now;
	/* It may have been woken and be waiting for a CPU, which is not in its times yet. */
	if (now >= tracee->looked_at + SLICE_NS / 10) {
		read_status(sampler, tracee);
		if (tracee->status.state != 'R')
			extend_stretch(sampler, tracee, now);
	}
	return false;
}

static void take_running(struct sampler *sampler, struct tracee *tracee, const struct stop *stop)
{
	take_snapshot(sampler, tracee, stop, &tracee->running);
	charge_cpu(sampler, tracee, &tracee->running);
	charge_delay(sampler, tracee, &tracee->running, sampler->settings.period_ns);
}

/* Ready to run is not running: a call in which a thread waited for a CPU has used none. */
static bool was_just_woken(struct tracee *tracee, const struct stop *stop, uint64_t turns_before)
{
	struct call call;

	return tracee->times.turns != turns_before && stop->cause != STOP_EVENT &&
	       registers_call(&stop->registers, &call) && !tracee_was_preempted(tracee);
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

void sampler_take(struct sampler *sampler, struct tracee *tracee, struct stop *stop)
{
	struct thread_times before = tracee->times;
	bool has_slept, is_blocked;

	tracee_read_times(tracee);
	if (sampler->settings.off_cpu)
		write_off_hold(tracee, stop->time);
	has_slept = tracee->was_asleep && tracee->times.cpu_ns - before.cpu_ns < WAKING_NS;
	is_blocked = has_slept || stop_broke_sleep(stop) || stop->cause == STOP_GROUP;
	stop->asleep_since = has_slept && tracee->times.turns == before.turns + 1 ?
				     tracee->active_at :
				     stop->time;
	/* A call that is being repaired stops once more, on its way back to the same sleep. */
	if (!tracee->repair.kind || stop->was_asked_for || !seems_unmoved(tracee))
		end_stretch(sampler, tracee, is_blocked ? midway(tracee, stop->time) : stop->time);
	tracee->stopped_with = tracee->times;
	tracee->was_asleep = false;
	tracee->active_at = stop->time;
	if (is_blocked && sampler->settings.off_cpu && !tracee->blocked) {
		struct snapshot *haunt = &tracee->haunts[tracee->haunts_taken++ % HAUNTS];

		take_snapshot(sampler, tracee, stop, haunt);
		begin_stretch(sampler, tracee, haunt, stop->time);
	}
	if (!stop->was_asked_for || has_slept)
		return;
	if ((!is_blocked && !was_just_woken(tracee, stop, before.turns)) ||
	    periods_owed(sampler, tracee) > MOST_PERIODS_OWED)
		take_running(sampler, tracee, stop);
}

void sampler_settle(struct sampler *sampler, struct tracee *tracee)
{
	const struct snapshot *last = last_running(tracee);

	tracee_read_times(tracee);
	end_stretch(sampler, tracee, monotonic_ns());
	if (last) {
		charge_cpu(sampler, tracee, last);
		charge_delay(sampler, tracee, last, 0);
	}
	tracee->running.is_taken = false;
	for (size_t i = 0; i < HAUNTS; i++)
		tracee->haunts[i].is_taken = false;
}

void sampler_take_last(struct sampler *sampler, struct tracee *tracee, const struct stop *stop)
{
	read_status(sampler, tracee);
	sampler_settle(sampler, tracee);
	take_running(sampler, tracee, stop);
}
