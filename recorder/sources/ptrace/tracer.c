#include "recorder/sources/ptrace/tracer.h"

#include <errno.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "base/io.h"
#include "recorder/process/child.h"
#include "recorder/sources/ptrace/exec.h"
#include "recorder/sources/ptrace/ticker.h"

#define CALL_TRAP (SIGTRAP | 0x80)

#define STOPS_PER_ROUND 64
/* A thread on another CPU stops within this. To sleep meanwhile would keep it waiting for us. */
#define SPIN_NS 60000
#define PARTING_NS (500 * NS_PER_MS)
#define LATELY_NS (50 * NS_PER_MS)
#define FIRST_REVIEW_NS (4 * NS_PER_MS)
#define LAST_REVIEW_NS NS_PER_SECOND

/* A thread that was inside clone when it was seized has an untraced child, some time later. */
struct adoption_review {
	struct adoption adoption;
	uint64_t adopted_at, delay;
};

struct ptracer {
	const struct tracer_settings *settings;
	struct ptrace_sampler sampler;
	struct tracees tracees;
	struct stop_finder finder;
	struct ticker ticker;
	int signal_fd, request_fd;
	bool has_request, is_parting;
	bool cuts_calls; /* it has waited long enough for repairs to end */
	uint64_t requests,
		idle_after; /* how many were answered; and when it last said it was idle */
	VEC(struct adoption_review) reviews;
	struct map spawners;
};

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

static bool follows_calls(const struct ptracer *tracer, const struct tracee *tracee)
{
	return repair_follows_calls(&tracee->repair) || tracer->settings->follows_calls;
}

static void resume(struct ptracer *tracer, struct tracee *tracee, enum stop_cause cause,
		   long signal)
{
	tracee->is_held = cause == STOP_GROUP;
	if (!tracee->is_held)
		sampler_announce_hold(&tracer->sampler, tracee);
	if (tracer->is_parting && !tracee->repair.is_in_call &&
	    !repair_needs_tracer(&tracee->repair))
		ptrace(PTRACE_DETACH, tracee->tid, 0, signal);
	else if (tracee->is_held)
		ptrace(PTRACE_LISTEN, tracee->tid, 0, 0);
	else if (follows_calls(tracer, tracee))
		ptrace(PTRACE_SYSCALL, tracee->tid, 0, signal);
	else
		ptrace(PTRACE_CONT, tracee->tid, 0, signal);
}

/* A thread is met at its own first stop or at its parent's, whichever comes first. */
static struct tracee *meet(struct ptracer *tracer, pid_t tid)
{
	return tracees_find(&tracer->tracees, tid) ?:
						     tracees_add(&tracer->tracees, tid, ORIGIN_BORN);
}

/* Else the parent's end could leave us idle. The child may have come and gone already. */
static bool take_birth(struct ptracer *tracer, pid_t tid)
{
	stop_finder_expect(&tracer->finder, tid);
	return tracees_find(&tracer->tracees, tid) || !thread_is_ours(tid) || meet(tracer, tid);
}

/* True if the thread was let go: for its program to have its privileges, or another sampler. */
static bool release_program(struct ptracer *tracer, const struct tracee *tracee)
{
	const struct invitation *invitation = tracer->settings->invitation;
	bool is_for_perf = tracer->sampler.settings.is_beside_perf;

	if (privilege_was_withheld(tracee->tid)) {
		bool is_restored = privilege_restore(tracee->tid, &tracee->registers);

		if (!is_restored || !is_for_perf)
			outbox_put(&tracer->sampler.outbox,
				   (struct tracer_message){ .kind = is_restored ?
									    MESSAGE_RELEASED :
									    MESSAGE_DEPRIVED },
				   tracee->status.comm, COMM_SIZE);
		if (is_restored)
			return true;
	}
	return (is_for_perf ||
		(invitation && exec_invite_agent(tracee->tid, tracee->registers, invitation))) &&
	       ptrace(PTRACE_DETACH, tracee->tid, 0, 0) == 0;
}

static bool take_stop(struct ptracer *tracer, pid_t tid, int event, int signal)
{
	struct tracee *tracee = event == PTRACE_EVENT_EXEC ?
					tracees_take_exec(&tracer->tracees, tid) :
					meet(tracer, tid);
	struct ptrace_stop stop = { .tid = tid };
	unsigned long child = 0;

	if (!tracee)
		return false;
	stop.pid = tracee->pid;
	stop.has_siblings = tracee->space->users > 1;
	stop.time = monotonic_ns();
	stop.cause = cause_of(tracee, event, signal);
	stop.ignored_signal = stop.cause == STOP_OURS && !event ? signal : 0;
	if (stop.ignored_signal)
		tracee->ignored_at = stop.time;
	tracer->ticker.has_seen_event |= stop.cause == STOP_EVENT;
	/* Any stop takes the place of the one that was asked for, but exec's has no stack left. */
	stop.was_asked_for = tracee->is_interrupted && event != PTRACE_EVENT_EXEC;
	tracee->is_interrupted = false;
	if (tracee->has_program && registers_read(tid, &stop.registers)) {
		tracee->registers = stop.registers;
		if (event == PTRACE_EVENT_EXEC && release_program(tracer, tracee)) {
			tracees_remove(&tracer->tracees, tracee);
			return true;
		}
		if (event == PTRACE_EVENT_EXIT)
			sampler_take_last(&tracer->sampler, tracee);
		else
			sampler_take(&tracer->sampler, tracee, &stop);
		if (tracer->settings->follows_calls)
			space_glance(tracee->space, tid, &tracer->sampler.outbox);
		repair_call(&tracee->repair, &stop, tracer->cuts_calls);
		ticker_mind_deadline(&tracer->ticker, tracee);
	}
	if (event >= PTRACE_EVENT_FORK && event <= PTRACE_EVENT_CLONE)
		ptrace(PTRACE_GETEVENTMSG, tid, 0, &child);
	resume(tracer, tracee, stop.cause, event || signal == CALL_TRAP ? 0 : signal);
	tracee->resumed_at = monotonic_ns();
	outbox_tend(&tracer->sampler.outbox);
	stop_finder_expect(&tracer->finder, tid);
	return !child || take_birth(tracer, (pid_t)child);
}

static bool take_spawner(struct ptracer *tracer, pid_t tid, int event, int signal)
{
	unsigned long child = 0;

	if (event >= PTRACE_EVENT_FORK && event <= PTRACE_EVENT_CLONE)
		ptrace(PTRACE_GETEVENTMSG, tid, 0, &child);
	ptrace(event ? PTRACE_DETACH : PTRACE_CONT, tid, 0, event ? 0L : signal);
	if (event)
		map_remove(&tracer->spawners, tid, 0);
	return !child || take_birth(tracer, (pid_t)child);
}

static void take_death(struct ptracer *tracer, pid_t tid)
{
	struct tracee *tracee = tracees_find(&tracer->tracees, tid);
	siginfo_t info;

	if (tracee)
		tracees_take_death(&tracer->tracees, tracee);
	map_remove(&tracer->spawners, tid, 0);
	waitid(P_PID, tid, &info, WEXITED | WNOHANG | __WALL);
}

/* Returns how many there were, or -1 when out of memory. */
static int take_stops_and_exits(struct ptracer *tracer)
{
	int count = 0;

	for (; count < STOPS_PER_ROUND; count++) {
		siginfo_t info = {};

		if (!stop_finder_peek(&tracer->finder, tracer->tracees.threads.len, &info))
			break;
		if (info.si_code != CLD_TRAPPED)
			take_death(tracer, info.si_pid);
		else if (!(map_get(&tracer->spawners, info.si_pid, 0) ? take_spawner : take_stop)(
				 tracer, info.si_pid, info.si_status >> 8, info.si_status & 0xff))
			return -1;
	}
	return count;
}

static int adopt(struct ptracer *tracer, struct adoption adoption)
{
	int error;

	if (adoption.origin == ORIGIN_SPAWNER) {
		error = adoption_seize_spawner(adoption.pid);
		return error || map_put(&tracer->spawners, adoption.pid, 0, 1) ? error : ENOMEM;
	}
	while ((error = adoption_sweep(&tracer->tracees, adoption)) == EAGAIN) {
		if (take_stops_and_exits(tracer) < 0)
			return ENOMEM;
		/* It has ended, or has exec'ed and been let go. */
		if (!map_get(&tracer->tracees.spaces, adoption.pid, 0))
			return 0;
	}
	return error;
}

/* False once the recorder has shut its end. */
static bool answer(struct ptracer *tracer)
{
	struct adoption adoption;
	int error;

	if (read_full(tracer->request_fd, &adoption, sizeof(adoption)) != sizeof(adoption))
		return false;
	if (!tracer->tracees.threads.len)
		tracer->ticker.due = monotonic_ns();
	error = adopt(tracer, adoption);
	if (!error && (adoption.origin == ORIGIN_ADOPTED || adoption.origin == ORIGIN_DEEP) &&
	    !vec_push(&tracer->reviews, (struct adoption_review){ .adoption = adoption,
								  .adopted_at = monotonic_ns(),
								  .delay = FIRST_REVIEW_NS }))
		error = ENOMEM;
	if (error)
		tracees_disown(&tracer->tracees, adoption.pid);
	tracer->requests++;
	return send(tracer->request_fd, &error, sizeof(error), MSG_NOSIGNAL) == sizeof(error);
}

static void review_adoptions(struct ptracer *tracer, uint64_t now)
{
	vec_each (review, &tracer->reviews) {
		if (!map_get(&tracer->tracees.spaces, review->adoption.pid, 0)) {
			review->delay = UINT64_MAX;
		} else if (now >= review->adopted_at + review->delay) {
			adopt(tracer, review->adoption);
			review->delay *= 3;
		}
	}
	vec_retain(review, &tracer->reviews, review->delay <= LAST_REVIEW_NS);
}

static void wait_until(struct ptracer *tracer, uint64_t time)
{
	const struct tracer_outbox *outbox = &tracer->sampler.outbox;
	struct pollfd polled[] = {
		{ .fd = tracer->signal_fd, .events = POLLIN },
		{ .fd = tracer->request_fd, .events = POLLIN },
		{ .fd = outbox->is_jammed ? outbox->fd : -1, .events = POLLOUT },
	};
	uint64_t now = monotonic_ns(), until = MIN(time, stop_finder_due(&tracer->finder));
	struct timespec left = { .tv_nsec = (long)MIN(until - MIN(until, now), LONGEST_TICK_NS) };
	struct signalfd_siginfo info;

	ppoll(polled, ARRAY_SIZE(polled), until == UINT64_MAX ? NULL : &left, NULL);
	if (polled[0].revents && read(tracer->signal_fd, &info, sizeof(info)) > 0)
		stop_finder_expect(&tracer->finder, (pid_t)info.ssi_pid);
	tracer->has_request = polled[1].revents;
}

static void tend_outbox(struct ptracer *tracer)
{
	if (!tracer->tracees.chosen && !tracer->spawners.len &&
	    tracer->idle_after != tracer->requests) {
		tracer->idle_after = tracer->requests;
		outbox_put(
			&tracer->sampler.outbox,
			(struct tracer_message){ .kind = MESSAGE_IDLE, .count = tracer->requests },
			NULL, 0);
	}
	outbox_tend(&tracer->sampler.outbox);
}

static bool follow(struct ptracer *tracer)
{
	for (int count = 0;;) {
		uint64_t due = tracer->tracees.threads.len + tracer->spawners.len ?
				       tracer->ticker.due :
				       UINT64_MAX;
		uint64_t now, spin_until = 0;

		wait_until(tracer, count == STOPS_PER_ROUND ? 0 : due);
		if (tracer->has_request && !answer(tracer))
			return true;
		now = monotonic_ns();
		if (now >= tracer->ticker.due && ticker_tick(&tracer->ticker, now))
			spin_until = monotonic_ns() + SPIN_NS;
		do
			count = take_stops_and_exits(tracer);
		while (!count && monotonic_ns() < spin_until);
		if (count < 0 || tracer->sampler.outbox.queue.failed)
			return false;
		review_adoptions(tracer, now);
		tend_outbox(tracer);
	}
}

/*
 * Whether our exit could cut its call short: by an ignored signal that is on its way, or because it
 * stops on the way into a call just then, and is let go with a signal seeming to be pending.
 */
static bool must_leave_from_stop(const struct ptracer *tracer, const struct tracee *tracee,
				 uint64_t now)
{
	const struct call_repair *repair = &tracee->repair;

	if (tracee->ignored_at + LATELY_NS > now || repair->was_asked_on_entry)
		return true;
	return !repair->is_in_call && follows_calls(tracer, tracee);
}

/* Our exit lets go of all threads without waking them, but none may be left with a broken call. */
static void part(struct ptracer *tracer)
{
	uint64_t start = monotonic_ns();

	tracer->is_parting = true;
	for (;;) {
		bool is_pending = false, is_needed = false;

		tracer->cuts_calls = monotonic_ns() > start + PARTING_NS;
		take_stops_and_exits(tracer);
		map_each (entry, &tracer->tracees.threads) {
			struct tracee *tracee = entry->value.pointer;
			bool needs_us = repair_needs_tracer(&tracee->repair);

			if (needs_us ? tracer->cuts_calls :
				       must_leave_from_stop(tracer, tracee, start))
				tracee_interrupt(tracee);
			is_needed |= needs_us;
			is_pending |= tracee->is_interrupted;
		}
		if (!is_needed && (!is_pending || tracer->cuts_calls))
			break;
		wait_until(tracer, monotonic_ns() + LONGEST_TICK_NS);
	}
	tracees_settle(&tracer->tracees);
}

_Noreturn void tracer_run(const struct tracer_settings *settings, int request_fd, int message_fd)
{
	struct ptracer tracer = {
		.settings = settings,
		.sampler = { .settings = settings->sampler,
			     .threads = &tracer.tracees.threads,
			     .outbox = { .fd = message_fd,
					 .is_behind = settings->is_behind,
					 .is_prompt = settings->sampler.tells_holds } },
		.tracees = { .sampler = &tracer.sampler, .target = settings->target },
		.ticker = { .tracees = &tracer.tracees,
			    .finder = &tracer.finder,
			    .seed = { 0, getpid(), getpid() >> 16 } },
		.request_fd = request_fd,
	};
	bool is_whole;
	sigset_t set;

	prctl(PR_SET_NAME, TRACER_NAME);
	prctl(PR_SET_TIMERSLACK, 1);
	supervisor_hurry();
	sampler_start(&tracer.sampler);
	sigemptyset(&set);
	sigaddset(&set, SIGCHLD);
	tracer.signal_fd = signalfd(-1, &set, SFD_NONBLOCK);
	is_whole = tracer.signal_fd >= 0 && follow(&tracer);
	close_fd(&tracer.request_fd);
	part(&tracer);
	if (is_whole)
		outbox_put(&tracer.sampler.outbox, (struct tracer_message){ .kind = MESSAGE_END },
			   NULL, 0);
	outbox_finish(&tracer.sampler.outbox);
	_exit(!is_whole);
}
