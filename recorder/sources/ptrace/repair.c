#include "recorder/sources/ptrace/repair.h"

#include <errno.h>
#include <sys/ptrace.h>

/* The kernel's own results, which only a tracer sees. */
#define ERESTARTSYS 512
#define ERESTARTNOHAND 514
#define ERESTART_RESTARTBLOCK 516

/* Each costs two stops, so a thread is let be once it has made this many other calls in a row. */
#define CALLS_FOLLOWED 1000
#define CALLS_FOLLOWED_AFTER_SIGNAL 100

static bool is_restart(int64_t result)
{
	return result <= -ERESTARTSYS && result >= -ERESTART_RESTARTBLOCK;
}

static bool is_interruption(int64_t result)
{
	return result == -EINTR || is_restart(result);
}

bool stop_broke_sleep(const struct ptrace_stop *stop)
{
	struct raw_syscall call;

	return registers_call(&stop->registers, &call) && is_interruption(call.result);
}

bool repair_follows_calls(const struct call_repair *repair)
{
	return repair->kind || repair->is_in_call || repair->calls_to_follow;
}

bool repair_knows_place(const struct call_repair *repair)
{
	return repair->kind || repair->is_in_call;
}

bool repair_needs_tracer(const struct call_repair *repair)
{
	return repair->kind == REPAIR_TRANSFER || repair->kind == REPAIR_VOID ||
	       repair->holds_signals;
}

static void end_repair(struct call_repair *repair)
{
	repair->kind = REPAIR_NONE;
	repair->deadline = repair->signals_to_hold = 0;
	repair->had_failed = repair->starts_over = false;
}

static void follow_fragile(struct call_repair *repair, const struct thread_call *call)
{
	repair->fragile_number = call->call.number;
	repair->calls_to_follow = CALLS_FOLLOWED;
}

/*
 * A signal may wake this thread and be taken by a sibling that we have just resumed. Then only the
 * stop at the end of the call tells of it. Where there was one signal, more are likely.
 */
static void follow_signalled(struct call_repair *repair)
{
	if (!repair->calls_to_follow)
		repair->fragile_number = -1;
	repair->calls_to_follow = MAX(repair->calls_to_follow, CALLS_FOLLOWED_AFTER_SIGNAL);
}

static bool is_drivers(const struct thread_call *call)
{
	return call->kind == SYSCALL_IOCTL || call->descriptor.kind == DESCRIPTOR_DRIVER;
}

static void hold_signals(struct call_repair *repair, pid_t tid)
{
	uint64_t mask = 0;

	if (ptrace(PTRACE_GETSIGMASK, tid, sizeof(mask), &mask) != 0)
		return;
	repair->own_mask = mask;
	mask |= repair->signals_to_hold;
	repair->holds_signals = ptrace(PTRACE_SETSIGMASK, tid, sizeof(mask), &mask) == 0;
}

static void release_signals(struct call_repair *repair, pid_t tid)
{
	ptrace(PTRACE_SETSIGMASK, tid, sizeof(repair->own_mask), &repair->own_mask);
	repair->holds_signals = false;
}

static bool has_signal(pid_t tid)
{
	AUTO(buffer_free) struct buffer status = proc_status(tid);

	return (strtoull(proc_status_field(&status, "SigPnd"), NULL, 16) |
		strtoull(proc_status_field(&status, "ShdPnd"), NULL, 16)) &
	       ~strtoull(proc_status_field(&status, "SigBlk"), NULL, 16);
}

/*
 * For a call that is on its way out, unasked. The signal that woke it may have gone to another
 * thread since; but a driver, a file system or a filter may also give EINTR of its own accord.
 */
static bool was_signalled(const struct thread_call *call, int64_t result)
{
	enum descriptor_kind kind = call->descriptor.kind;

	if (result == -EINTR && (call->kind == SYSCALL_WAIT || kind == DESCRIPTOR_STREAM ||
				 kind == DESCRIPTOR_DATAGRAMS))
		return true;
	return is_restart(result) || has_signal(call->tid);
}

static void set_deadline(struct call_repair *repair, const struct thread_call *call, uint64_t start)
{
	repair->timeout = call_timeout(call);
	repair->deadline = repair->timeout.is_set ? start + repair->timeout.ns : 0;
}

static bool is_overdue(const struct call_repair *repair, const struct ptrace_stop *stop)
{
	return repair->deadline && stop->time >= repair->deadline;
}

/* A restart begins the timeout anew, so the tracer keeps the old one and ends the call itself. */
static void restart(struct call_repair *repair, const struct ptrace_stop *stop,
		    const struct thread_call *call)
{
	bool has_failed = call->call.result == -EINTR;

	if (!repair->kind) {
		repair->kind = REPAIR_RESTART;
		set_deadline(repair, call, stop->asleep_since);
	}
	if (is_drivers(call))
		follow_fragile(repair, call);
	repair->starts_over |= is_drivers(call) || (has_failed && call->kind == SYSCALL_OTHER) ||
			       (has_failed && !call->descriptor.has_settings);
	repair->had_failed |= has_failed;
	if (is_overdue(repair, stop)) {
		registers_leave(stop->tid, stop->registers, repair->timeout.result);
		end_repair(repair);
	} else if (has_failed) {
		/* If a handler is to run after all, the kernel turns this back into EINTR. */
		registers_return(stop->tid, stop->registers, -ERESTARTNOHAND);
	}
}

static void take_interruption(struct call_repair *repair, const struct ptrace_stop *stop,
			      struct thread_call *call, bool is_ours)
{
	if (call->kind == SYSCALL_CLOSE) {
		follow_fragile(repair, call);
		return;
	}
	if (call_bears_stop(call))
		return;
	if (call->kind != SYSCALL_READ)
		call_inspect(call);
	if (is_ours || was_signalled(call, call->call.result))
		restart(repair, stop, call);
	else
		end_repair(repair);
}

static void begin_transfer(struct call_repair *repair, const struct ptrace_stop *stop,
			   const struct thread_call *call)
{
	struct raw_syscall piece;
	enum transfer_state state = transfer_begin(&repair->transfer, call, &piece);
	const struct thread_call *whole = &repair->transfer.whole;

	if (state == TRANSFER_UNCERTAIN || is_drivers(whole))
		follow_fragile(repair, call);
	if (state != TRANSFER_CUT)
		return;
	/* A descriptor's timeout may count from the last progress, which is not known. */
	set_deadline(repair, whole, whole->descriptor.timeout_ns ? stop->time : stop->asleep_since);
	if (is_overdue(repair, stop)) {
		end_repair(repair);
		return;
	}
	repair->kind = REPAIR_TRANSFER;
	repair->original = stop->registers;
	registers_repeat(stop->tid, stop->registers, &piece);
}

/* Whether the whole call would have gone on after a piece that ended so. */
static bool take_piece(struct call_repair *repair, const struct ptrace_stop *stop, int64_t result,
		       bool is_ours)
{
	struct io_transfer *transfer = &repair->transfer;
	uint64_t done = transfer->done;
	bool is_whole = transfer_count(transfer, result);

	if (transfer->done > done && transfer->whole.descriptor.timeout_ns)
		repair->deadline = stop->time + repair->timeout.ns;
	repair->starts_over |= result == -EINTR && !transfer->whole.descriptor.has_settings;
	if (is_whole)
		return true;
	if (result <= 0 && !is_interruption(result) &&
	    (result || transfer->whole.kind != SYSCALL_IO_URING))
		return false;
	return !is_overdue(repair, stop) && (is_ours || was_signalled(&transfer->whole, result));
}

static void continue_transfer(struct call_repair *repair, const struct ptrace_stop *stop,
			      int64_t result, bool is_ours, bool is_last)
{
	bool goes_on = stop->cause == STOP_CALL ? take_piece(repair, stop, result, is_ours) :
						  stop->cause == STOP_OURS;
	struct raw_syscall piece;

	if (goes_on && !is_last && transfer_next(&repair->transfer, &piece)) {
		registers_repeat(stop->tid, repair->original, &piece);
		return;
	}
	registers_leave(stop->tid, repair->original, (int64_t)repair->transfer.done);
	end_repair(repair);
}

static void take_entry(struct call_repair *repair, const struct ptrace_stop *stop,
		       const struct thread_call *call)
{
	repair->was_asked_on_entry = stop->was_asked_for;
	if (!repair->calls_to_follow)
		return;
	if (call->call.number != repair->fragile_number) {
		repair->calls_to_follow--;
		return;
	}
	repair->calls_to_follow = CALLS_FOLLOWED;
	/* The request to stop cannot be withdrawn. Let it hit a call on no descriptor instead. */
	if (stop->was_asked_for && !repair->kind) {
		repair->kind = REPAIR_VOID;
		repair->original = stop->registers;
		registers_set_first_argument(stop->tid, stop->registers, UINT32_MAX);
	}
}

static void repeat_void_call(struct call_repair *repair, pid_t tid)
{
	struct raw_syscall call;

	registers_call(&repair->original, &call);
	registers_repeat(tid, repair->original, &call);
	end_repair(repair);
}

/* A real signal does end a call, and the stops that follow must leave that so. */
static void take_signal(struct call_repair *repair, const struct ptrace_stop *stop,
			const struct thread_call *call)
{
	int64_t result = call->call.result;

	if (repair->had_failed && result == -ERESTARTNOHAND)
		result = -EINTR;
	if (call->call.number >= 0 &&
	    (result == -EINTR || (call->kind >= SYSCALL_FIRST_TRANSFER && result >= 0)))
		registers_leave(stop->tid, stop->registers, result);
	end_repair(repair);
}

static void take_return(struct call_repair *repair, const struct ptrace_stop *stop,
			const struct thread_call *call, bool may_transfer)
{
	int64_t result = call->call.result;

	/* It is the restart that finds the connection under way. */
	if (repair->kind && call->kind == SYSCALL_CONNECT && result == -EALREADY) {
		result = -EINPROGRESS;
		registers_leave(stop->tid, stop->registers, result);
	}
	/* A timeout that began anew has done harm only if it has run out, which few ever do. */
	if (repair->starts_over && result == repair->timeout.result)
		follow_fragile(repair, call);
	end_repair(repair);
	if (may_transfer && call->kind >= SYSCALL_FIRST_TRANSFER && result >= 0)
		begin_transfer(repair, stop, call);
}

static void take_stop(struct call_repair *repair, const struct ptrace_stop *stop,
		      struct thread_call *call, bool is_last)
{
	bool is_ours =
		stop->cause == STOP_OURS || stop->was_asked_for || repair->was_asked_on_entry;
	bool has_call = call->call.number >= 0;

	repair->was_asked_on_entry = false;
	if (stop->cause == STOP_EVENT)
		end_repair(repair);
	else if (repair->kind == REPAIR_VOID)
		repeat_void_call(repair, stop->tid);
	else if (repair->kind == REPAIR_TRANSFER)
		continue_transfer(repair, stop, call->call.result, is_ours, is_last);
	else if (stop->cause == STOP_SIGNAL || stop->cause == STOP_GROUP)
		take_signal(repair, stop, call);
	else if (has_call && is_interruption(call->call.result))
		take_interruption(repair, stop, call, is_ours);
	else if (has_call || stop->cause == STOP_CALL)
		take_return(repair, stop, call, is_ours && !is_last);
}

void repair_call(struct call_repair *repair, const struct ptrace_stop *stop, bool is_last)
{
	struct raw_syscall raw = { .number = -1 };
	struct thread_call call;

	registers_call(&stop->registers, &raw);
	call = call_identify(stop->pid, stop->tid, stop->registers.word, raw);
	repair->is_in_call =
		stop->cause == STOP_CALL && !repair->is_in_call && raw.result == -ENOSYS;
	if (repair->is_in_call) {
		take_entry(repair, stop, &call);
		if (repair->signals_to_hold && !is_last)
			hold_signals(repair, stop->tid);
		return;
	}
	/* The signals that were held come next, and must not seem to have ended the call. */
	if (repair->holds_signals && !is_restart(raw.result))
		registers_leave(stop->tid, stop->registers, raw.result);
	take_stop(repair, stop, &call, is_last);
	if (repair->holds_signals)
		release_signals(repair, stop->tid);
	if (repair->had_failed && stop->ignored_signal && stop->has_siblings)
		follow_signalled(repair);
	if (repair->starts_over && stop->ignored_signal)
		repair->signals_to_hold |= UINT64_C(1) << (stop->ignored_signal - 1);
}
