#include "recorder/sources/ptrace/send.h"

#define LONGEST_SLICE_NS (SLICE_NS + SLICE_NS / 10)

static struct tracer_message message_of(const struct kept_capture *snapshot,
					enum thread_state state)
{
	const struct capture *capture = &snapshot->capture;
	struct tracer_message message = { .kind = MESSAGE_SAMPLES,
					  .state = state,
					  .count = 1,
					  .stands_in = snapshot->stands_in,
					  .word = capture->user.arch ? capture->user.arch->word : 0,
					  .capture = *capture };

	message.capture.runtime_frames =
		cursor_over(snapshot->python_frames.at, snapshot->python_frames.len);
	return message;
}

static void send_time(struct ptrace_sampler *sampler, const struct kept_capture *snapshot,
		      struct tracer_message message, uint64_t ns)
{
	if (message.state != STATE_RUNNING)
		message.count = howmany(ns, LONGEST_SLICE_NS);
	if (!ns)
		return;
	message.capture.weight = ns / message.count;
	outbox_put(&sampler->outbox, message, snapshot->stack.at, snapshot->stack.len);
}

void send_state(struct ptrace_sampler *sampler, const struct kept_capture *snapshot,
		enum thread_state state, uint64_t ns)
{
	send_time(sampler, snapshot, message_of(snapshot, state), ns);
}

void send_blocked(struct ptrace_sampler *sampler, struct tracee *tracee, uint64_t ns, bool is_last)
{
	struct tracer_message message = message_of(tracee->blocked, STATE_BLOCKED);
	bool is_slice = tracee->is_sliced || !is_last || ns > LONGEST_SLICE_NS;

	tracee->sliced_waits += is_slice && !tracee->is_sliced;
	tracee->is_sliced = !is_last;
	if (is_slice)
		attributes_put(&message.capture.attributes, ATTRIBUTE_WAIT, tracee->sliced_waits);
	message.cause = tracee->reason.cause;
	message.ended_at = tracee->off_charged + tracee->busy_before;
	send_time(sampler, tracee->blocked, message, ns);
	tracee->blocked_ns -= ns;
}

void send_holder(struct ptrace_sampler *sampler, const struct tracee *waiter,
		 const struct kept_capture *holding)
{
	struct tracer_message message = message_of(holding, STATE_RUNNING);

	message.kind = MESSAGE_HOLDER;
	message.waiter = waiter->tid;
	message.cause = waiter->reason.cause;
	outbox_put(&sampler->outbox, message, holding->stack.at, holding->stack.len);
}
