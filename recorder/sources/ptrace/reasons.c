#include "recorder/sources/ptrace/reasons.h"

#define WIDE_RESTART 219
#define NARROW_RESTART 0
/* Reviews grow apart, to this part of the time that the holder has held. */
#define REVIEWS_PER_HOLD 16
#define LONGEST_REVIEW_GAP_NS (100 * NS_PER_MS)

static bool is_restart(const struct raw_syscall *call, unsigned word)
{
	return call->number == (word == 4 ? NARROW_RESTART : WIDE_RESTART);
}

void reason_note_stop(struct tracee *tracee, const struct ptrace_stop *stop)
{
	struct raw_syscall call;

	if (registers_call(&stop->registers, &call) && !is_restart(&call, stop->registers.word))
		tracee->stopped_in_call = call.number + 1;
}

/* The recorder may hear of the holder's end before it hears of the wait, and then has no name. */
static void explain_call(struct ptrace_sampler *sampler, const struct blocked_call *call,
			 struct wait_cause *cause)
{
	const struct tracee *holder;

	call_reader_explain(sampler->calls, call, cause);
	holder = map_get_pointer(sampler->threads, cause->waker.tid ?: cause->waker.pid, 0);
	if (holder && cause->waker.kind == WAKER_HOLDER)
		memcpy(cause->waker.comm, holder->announced_comm, COMM_SIZE);
}

struct wait_reason reason_find(struct ptrace_sampler *sampler, const struct tracee *tracee,
			       const struct raw_syscall *call)
{
	struct wait_reason reason = { .call = { .task = { .pid = tracee->pid, .tid = tracee->tid },
						.number = call->number,
						.is_32_bit = tracee->registers.word == 4 } };

	if (is_restart(call, tracee->registers.word))
		reason.call.number = tracee->stopped_in_call - 1;
	memcpy(reason.call.arguments, call->args, sizeof(call->args));
	if (sampler->calls && !tracee->is_held)
		explain_call(sampler, &reason.call, &reason.cause);
	reason.since = reason.reviewed_at = reason.offered_at = monotonic_ns();
	return reason;
}

bool reason_is_same(const struct wait_reason *a, const struct wait_reason *b)
{
	return a->cause.lock.address == b->cause.lock.address &&
	       streq(a->cause.lock.name, b->cause.lock.name);
}

/* NULL unless it is known where the thread was at some moment from that time on. */
static const struct kept_capture *stack_since(const struct tracee *tracee, uint64_t time)
{
	if (!tracee)
		return NULL;
	if (tracee->blocked && tracee->was_asleep)
		return tracee->seen_at >= time ? tracee->blocked : NULL;
	return tracee->running.is_taken && tracee->running.capture.time >= time &&
			       tracee->running.version == tracee->space->version ?
		       &tracee->running :
		       NULL;
}

/*
 * The last stack that is noted stands for the whole hold. So each replaces the one before with the
 * chance that makes all moments equally likely.
 */
static const struct kept_capture *draw_stack(const struct ptrace_sampler *sampler,
					     struct wait_reason *reason, uint64_t now)
{
	const struct kept_capture *stack = stack_since(
		map_get_pointer(sampler->threads, reason->cause.waker.tid, 0), reason->reviewed_at);
	uint64_t share = now - reason->offered_at;

	if (!stack)
		return NULL;
	reason->offered_at = now;
	return drand48() * (double)(now - reason->since) <= (double)share ? stack : NULL;
}

struct reason_review reason_review(struct ptrace_sampler *sampler, struct tracee *tracee,
				   uint64_t now)
{
	struct wait_reason *reason = &tracee->reason;
	const struct wait_waker *before = &reason->cause.waker;
	struct reason_review review = {};
	struct wait_cause cause;

	if (!wait_may_have_holder(&reason->cause.lock, before) ||
	    now <= reason->reviewed_at +
			    MIN((reason->reviewed_at - reason->since) / REVIEWS_PER_HOLD,
				LONGEST_REVIEW_GAP_NS))
		return review;
	explain_call(sampler, &reason->call, &cause);
	if (cause.waker.kind == WAKER_HOLDER && before->kind == WAKER_HOLDER &&
	    (cause.waker.pid != before->pid || cause.waker.tid != before->tid)) {
		review.has_new_holder = true;
		review.reason = (struct wait_reason){ .call = reason->call,
						      .cause = cause,
						      .since = now,
						      .reviewed_at = now,
						      .offered_at = now };
	} else if (cause.waker.kind == WAKER_HOLDER && before->kind == WAKER_HOLDER) {
		review.holding = draw_stack(sampler, reason, now);
	} else if (cause.waker.kind == WAKER_HOLDER) {
		reason->cause = cause;
	}
	reason->reviewed_at = now;
	return review;
}
