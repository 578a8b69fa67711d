#include "recorder/sources/ptrace/tracer.h"

#include <errno.h>
#include <poll.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/signalfd.h>
#include <sys/wait.h>

#include "base/io.h"
#include "recorder/process/child.h"
#include "recorder/sources/ptrace/stop_finder.h"

#define OPTIONS                                                                                    \
	(PTRACE_O_TRACECLONE | PTRACE_O_TRACEFORK | PTRACE_O_TRACEVFORK | PTRACE_O_TRACEEXEC |     \
	 PTRACE_O_TRACEEXIT | PTRACE_O_TRACESYSGOOD)
#define CALL_TRAP (SIGTRAP | 0x80)

#define LONGEST_TICK_NS (10 * NS_PER_MS)
/* Threads that have slept for this long take turns at being looked at, so many in a tick. */
#define IDLE_NS (100 * NS_PER_MS)
#define IDLE_PER_TICK 32
/* But none goes without a look for more than this part of the time that it has slept. */
#define LOOKS_PER_SLEEP 2
/* Among many threads, ticks are at least this far apart, so as to leave time for the stops. */
#define NS_PER_LOOK 20000
#define NS_PER_THREAD 200
#define STOPS_PER_ROUND 64
/* A thread on another CPU stops within this. To sleep meanwhile would keep it waiting for us. */
#define SPIN_NS 60000
/* More than a timer takes to wake us. */
#define LATE_NS 20000
#define PARTING_NS (500 * NS_PER_MS)

struct ptracer {
	struct ptrace_sampler sampler;
	bool follows_calls;
	struct map tracees; /* by tid */
	int signal_fd;
	struct stop_finder finder;
	uint64_t ticks, next_tick;
	size_t looks; /* in the last tick */
	unsigned short seed[3];
	bool has_seen_event; /* a fork, exec or exit, since the last tick */
	bool is_parting;
};

static struct tracee *find_tracee(const struct ptracer *tracer, pid_t tid)
{
	return map_get_pointer(&tracer->tracees, tid, 0);
}

/* A thread is met at its own first stop, which may come before its parent's. */
static struct tracee *add_tracee(struct ptracer *tracer, pid_t tid, bool has_program)
{
	pid_t parent;
	struct tracee *tracee = tracee_new(tid, &parent), *leader;

	if (!tracee)
		return NULL;
	leader = find_tracee(tracer, tracee->pid);
	tracee->space = leader ? leader->space : space_new(tracee->pid);
	if (leader)
		leader->space->users++;
	if (!tracee->space || !map_put_pointer(&tracer->tracees, tid, 0, tracee)) {
		tracee_free(tracee);
		return NULL;
	}
	tracee->has_program = has_program;
	sampler_enrol(tracee);
	if (has_program)
		sampler_announce(&tracer->sampler, tracee, CHANGE_FORK, parent);
	return tracee;
}

static void remove_tracee(struct ptracer *tracer, struct tracee *tracee)
{
	map_remove(&tracer->tracees, tracee->tid, 0);
	tracee_free(tracee);
}

static void interrupt(struct tracee *tracee)
{
	if (!tracee->is_interrupted && !tracee->is_held)
		tracee->is_interrupted = ptrace(PTRACE_INTERRUPT, tracee->tid, 0, 0) == 0;
}

/* Returns the thread that made the call, which now has the leader's id. */
static struct tracee *take_exec(struct ptracer *tracer, struct tracee *leader)
{
	struct tracee_space *space = space_new(leader->pid);
	unsigned long former = leader->tid;
	struct tracee *tracee;
	siginfo_t info;

	/* Until the stop has been waited for, the new id is not accepted. */
	waitid(P_PID, leader->tid, &info, WSTOPPED | WNOHANG | __WALL);
	ptrace(PTRACE_GETEVENTMSG, leader->tid, 0, &former);
	tracee = find_tracee(tracer, (pid_t)former) ?: leader;
	if (tracee != leader) {
		sampler_settle(&tracer->sampler, tracee);
		sampler_announce(&tracer->sampler, tracee, CHANGE_EXIT, tracee->pid);
		map_remove(&tracer->tracees, tracee->tid, 0);
		map_probe(&tracer->tracees, leader->tid, 0)->value.pointer = tracee;
		tracee_free(leader);
		tracee_become_leader(tracee);
	} else if (tracee->has_program) {
		sampler_settle(&tracer->sampler, tracee);
	} else {
		sampler_enrol(tracee);
	}
	if (!space)
		return NULL;
	space_release(tracee->space);
	tracee->space = space;
	tracee->has_program = true;
	tracee->was_asleep = false;
	tracee_read_status(tracee);
	memcpy(tracee->announced_comm, tracee->status.comm, COMM_SIZE);
	sampler_announce(&tracer->sampler, tracee, CHANGE_EXEC, tracee->pid);
	return tracee;
}

/* True if the thread was let go, for its new program to have its privileges. */
static bool release_privileged(struct ptracer *tracer, struct tracee *tracee)
{
	bool is_released;

	if (!privilege_was_withheld(tracee->tid))
		return false;
	is_released = privilege_restore(tracee->tid, &tracee->registers);
	outbox_put(&tracer->sampler.outbox,
		   (struct tracer_message){ .kind = is_released ? MESSAGE_RELEASED :
								  MESSAGE_DEPRIVED },
		   tracee->status.comm, COMM_SIZE);
	if (is_released)
		remove_tracee(tracer, tracee);
	return is_released;
}

static enum stop_cause cause_of(struct tracee *tracee, int event, int signal)
{
	if (event == PTRACE_EVENT_STOP)
		return signal == SIGTRAP ? STOP_OURS : STOP_GROUP;
	if (event)
		return STOP_EVENT;
	if (signal == CALL_TRAP)
		return STOP_CALL;
	return tracee_ignores(tracee, signal) ? STOP_OURS : STOP_SIGNAL;
}

static void resume(struct ptracer *tracer, struct tracee *tracee, enum stop_cause cause,
		   long signal)
{
	tracee->is_held = cause == STOP_GROUP;
	if (tracee->is_held)
		ptrace(PTRACE_LISTEN, tracee->tid, 0, 0);
	else if (repair_follows_calls(&tracee->repair) || tracer->follows_calls)
		ptrace(PTRACE_SYSCALL, tracee->tid, 0, signal);
	else
		ptrace(PTRACE_CONT, tracee->tid, 0, signal);
}

static void mind_deadline(struct ptracer *tracer, const struct tracee *tracee)
{
	if (tracee->repair.deadline && !tracee->is_interrupted)
		tracer->next_tick = MIN(tracer->next_tick, tracee->repair.deadline);
}

static void expect_more(struct ptracer *tracer, pid_t tid, int event)
{
	unsigned long child;

	stop_finder_expect(&tracer->finder, tid);
	if (event >= PTRACE_EVENT_FORK && event <= PTRACE_EVENT_CLONE &&
	    ptrace(PTRACE_GETEVENTMSG, tid, 0, &child) == 0)
		stop_finder_expect(&tracer->finder, (pid_t)child);
}

static bool take_stop(struct ptracer *tracer, pid_t tid, int event, int signal)
{
	struct tracee *tracee = find_tracee(tracer, tid) ?: add_tracee(tracer, tid, true);
	struct ptrace_stop stop = { .tid = tid };

	if (tracee && event == PTRACE_EVENT_EXEC)
		tracee = take_exec(tracer, tracee);
	if (!tracee)
		return false;
	stop.pid = tracee->pid;
	stop.has_siblings = tracee->space->users > 1;
	stop.time = monotonic_ns();
	stop.cause = cause_of(tracee, event, signal);
	stop.ignored_signal = stop.cause == STOP_OURS && !event ? signal : 0;
	tracer->has_seen_event |= stop.cause == STOP_EVENT;
	/* Any stop takes the place of the one that was asked for, but exec's has no stack left. */
	stop.was_asked_for = tracee->is_interrupted && event != PTRACE_EVENT_EXEC;
	tracee->is_interrupted = false;
	if (tracee->has_program && registers_read(tid, &stop.registers)) {
		tracee->registers = stop.registers;
		if (event == PTRACE_EVENT_EXEC && release_privileged(tracer, tracee))
			return true;
		if (event == PTRACE_EVENT_EXIT)
			sampler_take_last(&tracer->sampler, tracee);
		else
			sampler_take(&tracer->sampler, tracee, &stop);
		if (tracer->follows_calls)
			space_glance(tracee->space, tid, &tracer->sampler.outbox);
		repair_call(&tracee->repair, &stop, tracer->is_parting);
		mind_deadline(tracer, tracee);
	}
	expect_more(tracer, tid, event);
	resume(tracer, tracee, stop.cause, event || signal == CALL_TRAP ? 0 : signal);
	tracee->resumed_at = monotonic_ns();
	return true;
}

static void take_death(struct ptracer *tracer, pid_t tid)
{
	struct tracee *tracee = find_tracee(tracer, tid);
	siginfo_t info;

	if (tracee && tracee->has_program) {
		sampler_settle(&tracer->sampler, tracee);
		sampler_announce(&tracer->sampler, tracee, CHANGE_EXIT, tracee->pid);
	}
	if (tracee)
		remove_tracee(tracer, tracee);
	waitid(P_PID, tid, &info, WEXITED | WNOHANG | __WALL);
}

/* Returns how many there were, or -1 when out of memory. */
static int take_stops_and_exits(struct ptracer *tracer)
{
	int count = 0;

	for (; count < STOPS_PER_ROUND; count++) {
		siginfo_t info = {};

		if (!stop_finder_peek(&tracer->finder, tracer->tracees.len, &info))
			break;
		if (info.si_code != CLD_TRAPPED)
			take_death(tracer, info.si_pid);
		else if (!take_stop(tracer, info.si_pid, info.si_status >> 8,
				    info.si_status & 0xff))
			return -1;
	}
	return count;
}

/* Of the threads that have lately run on the tracer's CPU, the last: only that one is sampled. */
struct displaced_thread {
	struct tracee *tracee;
	bool is_wanted, has_rivals;
	double last_run;
};

static void interrupt_displaced(struct displaced_thread displaced, bool is_late)
{
	if (!displaced.is_wanted)
		return;
	displaced.tracee->displacement = is_late ? DISPLACED_LATE : DISPLACED_BY_TIMER;
	interrupt(displaced.tracee);
}

static void keep_later(struct displaced_thread *kept, struct displaced_thread other)
{
	if (kept->tracee) {
		kept->has_rivals = other.has_rivals = true;
		kept->last_run = kept->last_run ?: tracee_read_last_run(kept->tracee);
		other.last_run = tracee_read_last_run(other.tracee);
		if (other.last_run < kept->last_run)
			return;
		if (!other.last_run)
			interrupt_displaced(*kept, false);
	}
	*kept = other;
}

static bool is_to_be_looked_at(const struct ptracer *tracer, const struct tracee *tracee,
			       uint64_t due)
{
	uint64_t stride = tracer->tracees.len / IDLE_PER_TICK + 1;

	/* If its own stop has made the tick late, it would be found at that place too often. */
	if (!tracee->registers.word || tracee->is_interrupted || tracee->is_exiting ||
	    tracee->resumed_at > due)
		return false;
	return due <= tracee->active_at + IDLE_NS || (tracer->ticks + tracee->tid) % stride == 0 ||
	       due > tracee->unseen_since + (due - tracee->active_at) / LOOKS_PER_SLEEP;
}

/*
 * Ticks must not fall into step with the program. So they are uneven, and count from when the last
 * was due: one that is late comes when the program lets it.
 */
static uint64_t tick_after(struct ptracer *tracer, uint64_t due, uint64_t now)
{
	uint64_t least = tracer->looks * NS_PER_LOOK + tracer->tracees.len * NS_PER_THREAD;
	uint64_t length = MAX(MIN(tracer->sampler.settings.period_ns, LONGEST_TICK_NS), least);
	uint64_t next = due + (uint64_t)((0.75 + erand48(tracer->seed) / 2) * (double)length);

	return next > now ? next : next + ((now - next) / length + 1) * length;
}

/* True if threads were asked to stop, and none of them needs our CPU to do so. */
static bool tick(struct ptracer *tracer, uint64_t now)
{
	const struct sampler_settings *settings = &tracer->sampler.settings;
	uint64_t due = tracer->next_tick;
	bool has_asked = false, is_in_the_way = false;
	struct displaced_thread displaced = {};
	unsigned cpu = sched_getcpu();

	tracer->next_tick = tick_after(tracer, due, now);
	tracer->ticks++;
	tracer->looks = 0;
	map_each (entry, &tracer->tracees) {
		struct tracee *tracee = entry->value.pointer;
		uint64_t cpu_ns = tracee->times.cpu_ns;
		bool is_wanted, is_here;

		if (tracee->repair.deadline && now >= tracee->repair.deadline)
			interrupt(tracee);
		mind_deadline(tracer, tracee);
		if (!is_to_be_looked_at(tracer, tracee, due))
			continue;
		tracer->looks++;
		is_wanted = sampler_look(&tracer->sampler, tracee, now) &&
			    (settings->on_cpu || settings->off_cpu);
		is_here = tracee->status.cpu == cpu;
		tracee->displacement = DISPLACED_NOT;
		if (is_wanted && (!is_here || tracee->was_asleep)) {
			interrupt(tracee);
			stop_finder_expect(&tracer->finder, tracee->tid);
			has_asked = true;
			is_in_the_way |= is_here;
		} else if (is_here && tracee->times.cpu_ns != cpu_ns) {
			keep_later(&displaced, (struct displaced_thread){ .tracee = tracee,
									  .is_wanted = is_wanted });
		}
	}
	interrupt_displaced(displaced, now > due + LATE_NS &&
					       (displaced.has_rivals || tracer->has_seen_event));
	tracer->has_seen_event = false;
	return has_asked && !is_in_the_way && !displaced.is_wanted;
}

/* False once the recorder has shut its end. */
static bool wait_until(struct ptracer *tracer, uint64_t time)
{
	const struct tracer_outbox *outbox = &tracer->sampler.outbox;
	struct pollfd polled[] = {
		{ .fd = tracer->signal_fd, .events = POLLIN },
		{ .fd = tracer->is_parting ? -1 : outbox->fd,
		  .events = POLLIN | (outbox->is_jammed ? POLLOUT : 0) },
	};
	uint64_t now = monotonic_ns(), until = MIN(time, stop_finder_due(&tracer->finder));
	uint64_t left = MIN(until - MIN(until, now), LONGEST_TICK_NS);
	struct signalfd_siginfo info;

	ppoll(polled, ARRAY_SIZE(polled), &(struct timespec){ .tv_nsec = (long)left }, NULL);
	if (polled[0].revents && read(tracer->signal_fd, &info, sizeof(info)) < 0)
		return errno == EAGAIN;
	if (polled[0].revents)
		stop_finder_expect(&tracer->finder, (pid_t)info.ssi_pid);
	return !(polled[1].revents & ~POLLOUT);
}

static bool follow(struct ptracer *tracer)
{
	for (int count = 0; wait_until(tracer, count == STOPS_PER_ROUND ? 0 : tracer->next_tick);) {
		uint64_t now = monotonic_ns(), spin_until = 0;

		if (now >= tracer->next_tick && tick(tracer, now))
			spin_until = monotonic_ns() + SPIN_NS;
		do
			count = take_stops_and_exits(tracer);
		while (!count && monotonic_ns() < spin_until);
		if (count < 0 || tracer->sampler.outbox.queue.failed)
			return false;
		outbox_tend(&tracer->sampler.outbox);
	}
	return true;
}

/* Our exit lets go of all threads without waking them, but none may be left with a broken call. */
static void part(struct ptracer *tracer)
{
	uint64_t deadline = monotonic_ns() + PARTING_NS;

	tracer->is_parting = true;
	for (;;) {
		bool is_pending = false, is_needed = false;

		take_stops_and_exits(tracer);
		map_each (entry, &tracer->tracees) {
			struct tracee *tracee = entry->value.pointer;

			if (repair_needs_tracer(&tracee->repair)) {
				interrupt(tracee);
				is_needed = true;
			}
			is_pending |= tracee->is_interrupted;
		}
		if (!is_needed && (!is_pending || monotonic_ns() > deadline))
			break;
		wait_until(tracer, monotonic_ns() + LONGEST_TICK_NS);
	}
	map_each (entry, &tracer->tracees)
		sampler_settle(&tracer->sampler, entry->value.pointer);
}

static int seize(struct ptracer *tracer, pid_t pid)
{
	sigset_t set;

	sigemptyset(&set);
	sigaddset(&set, SIGCHLD);
	tracer->signal_fd = signalfd(-1, &set, SFD_NONBLOCK);
	if (tracer->signal_fd < 0 || ptrace(PTRACE_SEIZE, pid, 0, (long)OPTIONS) != 0)
		return errno;
	return add_tracee(tracer, pid, false) ? 0 : ENOMEM;
}

_Noreturn void tracer_run(const struct tracer_settings *settings, pid_t pid, int socket)
{
	struct ptracer tracer = { .sampler = { .settings = settings->sampler, .outbox.fd = socket },
				  .follows_calls = settings->follows_calls,
				  .seed = { 0, pid, pid >> 16 } };
	bool is_whole;
	int error;

	close_all_but(socket, -1);
	setsid(); /* out of the reach of the terminal's signals */
	prctl(PR_SET_NAME, "tr-tracer");
	prctl(PR_SET_TIMERSLACK, 1);
	supervisor_hurry();
	error = seize(&tracer, pid);
	if (!write_all(socket, &error, sizeof(error)) || error)
		_exit(1);
	is_whole = follow(&tracer);
	part(&tracer);
	if (is_whole)
		outbox_put(&tracer.sampler.outbox, (struct tracer_message){ .kind = MESSAGE_END },
			   NULL, 0);
	outbox_finish(&tracer.sampler.outbox);
	_exit(!is_whole);
}
