#include "agent/preload/sampler.h"

#include <sys/uio.h>

#include "agent/preload/holdings.h"
#include "agent/preload/mappings.h"
#include "agent/preload/objects.h"
#include "agent/signal_frame.h"

#define PAGE 4096
/* For a stack that is not the thread's own, as coroutines have, and whose end is not known. */
#define LOOSE_STACK (64 * KIB)
/* After the copy of a deep stack a thread is left alone, for this long for each byte. */
#define REST_NS_PER_BYTE 8
#define MOST_SILENT_TICKS 8

/* DWARF's numbers. */
#define REGISTER_SP 7
#define REGISTER_PC 16

__thread struct agent_thread this_thread __attribute__((tls_model("initial-exec")));

static struct timespec timespec_of(uint64_t ns)
{
	return (struct timespec){ .tv_sec = (time_t)(ns / NS_PER_SECOND),
				  .tv_nsec = (long)(ns % NS_PER_SECOND) };
}

/*
 * A thread may end before a period is over, and must have the same chance of a sample for each
 * moment that it runs. So the first comes at the next tick, or at a random point of a longer
 * period.
 */
void sampler_run(bool is_on)
{
	const struct agent_memory *memory = session.memory;
	struct itimerspec times = {};
	uint64_t first = 1;

	if (!this_thread.has_timer)
		return;
	if (is_on && memory->period_ns > memory->tick_ns)
		first += (sys_clock(CLOCK_MONOTONIC) * UINT64_C(0x9e3779b97f4a7c15) >> 16) %
			 (memory->period_ns - memory->tick_ns + 1);
	if (is_on)
		times = (struct itimerspec){ .it_interval = timespec_of(memory->period_ns),
					     .it_value = timespec_of(first) };
	sys(timer_settime, this_thread.timer, 0, &times);
}

void sampler_identify(void)
{
	struct agent_thread *thread = &this_thread;

	*thread = (struct agent_thread){ .tid = sys(gettid),
					 .stack = thread->stack,
					 .signal_stack = thread->signal_stack };
	thread->python = (struct python_thread){ .pthread = (uintptr_t)__builtin_thread_pointer(),
						 .tid = thread->tid };
}

/* The program may be gone before the recorder could ask /proc. */
static void append_arguments(struct message_writer *writer, char **argv)
{
	size_t room, left = AGENT_ARGUMENT_BYTES;
	uint8_t *directory = message_room(writer, &room);
	long size = directory ? sys(getcwd, directory, room) : 0;

	if (size > 0)
		writer->last->size += size;
	else
		message_append(writer, "", 1);
	for (; *argv && left; argv++) {
		size_t length = strlen(*argv) + 1;

		if (message_append(writer, *argv, MIN(length, left)) < length)
			break;
		left -= length;
	}
}

void sampler_start(enum agent_message_kind kind, uint32_t parent_pid, unsigned flags, char **argv)
{
	struct agent_thread *thread = &this_thread;
	struct message_writer writer;

	thread->timer = thread_timer_new(thread->tid);
	thread->has_timer = thread->timer >= 0;
	if (message_begin(&writer, kind, thread->tid)) {
		writer.message->parent_pid = parent_pid;
		writer.message->flags = flags;
		if (argv)
			append_arguments(&writer, argv);
		message_send(&writer, false);
	}
	if (!session.invitation.fields[INVITATION_IS_FOR_ALL])
		thread->charged_ns = sys_clock(CLOCK_THREAD_CPUTIME_ID);
	if (kind != AGENT_PROGRAM)
		sampler_run(true);
}

void sampler_stop(void)
{
	if (this_thread.has_timer)
		thread_timer_free(this_thread.timer);
	this_thread.has_timer = false;
}

/* Another thread may unmap what lies above such a stack at any moment, so the kernel copies it. */
static size_t copy_loose(uint8_t *to, uint64_t from, size_t size)
{
	struct iovec local = { .iov_base = to }, remote = { .iov_base = pointer_to(from) };
	struct guarded_memory guarded;

	local.iov_len = remote.iov_len = size = MIN(size, PAGE - from % PAGE);
	if (session.memory->may_read_vm)
		return sys(process_vm_readv, this_thread.tid, &local, 1, &remote, 1) > 0 ? size : 0;
	guarded_memory_init(&guarded);
	return !session.has_threads && guarded.memory.read(&guarded.memory, from, to, size) ? size :
											      0;
}

static size_t append_own(struct message_writer *writer, uint64_t sp)
{
	return message_append(writer, pointer_to(sp),
			      MIN(this_thread.stack.end - sp, session.memory->stack_bytes));
}

static size_t append_loose(struct message_writer *writer, uint64_t sp, size_t most)
{
	size_t wanted = MIN(most, session.memory->stack_bytes), done = 0, size = 1;

	for (uint8_t *room; size && done < wanted && (room = message_room(writer, &size));) {
		size = copy_loose(room, sp + done, MIN(size, wanted - done));
		writer->last->size += size;
		done += size;
	}
	return done;
}

/* A thread that is about to overflow its stack may be past the end already. */
static size_t append_stack(struct message_writer *writer, uint64_t sp, size_t loose_size)
{
	return range_holds(this_thread.stack, sp) && is_readable(sp) ?
		       append_own(writer, sp) :
		       append_loose(writer, sp, loose_size);
}

size_t sampler_copy_stack(struct message_writer *writer, uint64_t sp)
{
	return range_holds(this_thread.stack, sp) ? append_own(writer, sp) :
						    append_loose(writer, sp, LOOSE_STACK);
}

/* The kernel has said where the signal stack is, and what lies above a handler there is its own. */
static size_t append_stacks(struct message_writer *writer, uint64_t sp, stack_t signal_stack)
{
	uint64_t depth = sp - (uintptr_t)signal_stack.ss_sp, from;
	size_t size = signal_stack.ss_size - depth, other_size = 0;

	if (depth >= signal_stack.ss_size || !is_readable(sp + size - sizeof(sp)))
		return append_stack(writer, sp, LOOSE_STACK);
	from = signal_frame_find(pointer_to(sp), size, sp, sizeof(sp));
	if (from) {
		writer->message->other_address = from - RED_ZONE;
		other_size = append_stack(writer, from - RED_ZONE, LOOSE_STACK);
		writer->message->other_size = other_size;
	}
	return other_size + append_stack(writer, sp, size);
}

size_t sampler_copy_python(void *out, uint64_t sp)
{
	const struct python *python = objects_python();
	struct guarded_memory guarded;

	if (!python)
		return 0;
	guarded_memory_init(&guarded);
	this_thread.python.sp = sp;
	return python_walk(python, &this_thread.python, &guarded.memory, out, PYTHON_COPY_SIZE);
}

static void take_sample(const uint64_t registers[AGENT_REGISTERS], stack_t signal_stack,
			uint64_t weight)
{
	bool is_for_all = session.invitation.fields[INVITATION_IS_FOR_ALL];
	uint64_t version = objects_version();
	struct message_writer writer;

	if (!message_begin(&writer, AGENT_SAMPLE, this_thread.tid)) {
		__atomic_fetch_add(&session.memory->lost_ns, weight, __ATOMIC_RELAXED);
		return;
	}
	writer.message->weight = weight;
	writer.message->timed_ns = this_thread.timed_ns;
	writer.message->perf_signals = this_thread.perf_signals;
	this_thread.timed_ns = 0;
	memcpy(writer.message->registers, registers, sizeof(writer.message->registers));
	sys(getcpu, &writer.message->cpu);
	writer.message->python_size =
		sampler_copy_python(writer.message + 1, registers[REGISTER_SP]);
	writer.last->size += writer.message->python_size;
	if (is_for_all)
		mappings_append(&writer, version);
	this_thread.rest_ns =
		append_stacks(&writer, registers[REGISTER_SP], signal_stack) * REST_NS_PER_BYTE;
	/* The recorder should open new files while they are there, and give a thread its perf
	 * event. */
	message_send(&writer, is_for_all ? writer.message->flags & AGENT_HAS_NEW_CODE :
					   !this_thread.was_sampled);
}

void sampler_charge_startup(uint64_t entry, uint64_t sp)
{
	struct agent_memory *memory = session.memory;
	uint64_t now = sys_clock(CLOCK_THREAD_CPUTIME_ID),
		 step = MAX(memory->period_ns, memory->tick_ns);
	uint64_t spent = now - MIN(now, session.invitation.fields[INVITATION_CPU_NS]);
	/* Of many short programs, the one that completes a step stands for them all. */
	uint64_t before = __atomic_fetch_add(&memory->startup_ns, spent, __ATOMIC_RELAXED);
	uint64_t steps = step ? (before + spent) / step - before / step : 0;

	if (steps)
		take_sample(
			(uint64_t[AGENT_REGISTERS]){ [REGISTER_SP] = sp, [REGISTER_PC] = entry },
			(stack_t){}, steps * step);
}

static uint64_t system_time(void)
{
	uint64_t user = sys_clock(tick_clock_id(0, TICKS_OF_THREAD | TICKS_USER));

	return sys_clock(tick_clock_id(0, TICKS_OF_THREAD | TICKS_ALL)) - user;
}

/* A perf event that raised the signal in the kernel would interrupt calls, so it has user mode
 * only. */
static int64_t weigh_perf_event(struct agent_thread *thread)
{
	thread->perf_signals++;
	thread->silent_ticks = 0;
	if (thread->is_perf_driven)
		return (int64_t)session.memory->period_ns;
	thread->is_perf_driven = true;
	thread->system_ns = system_time();
	/* The first tick may have been charged more than the thread has run since. */
	return (int64_t)(sys_clock(CLOCK_THREAD_CPUTIME_ID) - thread->charged_ns);
}

/*
 * Beside such an event a tick in user mode is one more sample, and saves an interrupt. The others
 * have the kernel's time, as their signal comes where the kernel was entered.
 */
static uint64_t weigh_timer(struct agent_thread *thread, int overruns)
{
	uint64_t weight = (overruns + UINT64_C(1)) * session.memory->period_ns, now;

	/* The first tick stands for a whole one, as it does for those that none hits. */
	weight = thread->was_sampled ? weight : MAX(weight, session.memory->tick_ns);
	thread->timed_ns += weight;
	if (!thread->is_perf_driven) {
		thread->charged_ns += weight;
		return weight;
	}
	now = system_time();
	weight = now - MIN(now, thread->system_ns);
	thread->system_ns += weight;
	/* The event stops if the recorder has not heard of its signals for long. */
	if (!weight && ++thread->silent_ticks == MOST_SILENT_TICKS) {
		thread->is_perf_driven = false;
		thread->charged_ns = sys_clock(CLOCK_THREAD_CPUTIME_ID);
	}
	return weight ?: session.memory->period_ns;
}

static void read_registers(const ucontext_t *context, uint64_t registers[AGENT_REGISTERS])
{
#ifdef __x86_64__
	static const uint8_t order[AGENT_REGISTERS] = { REG_RAX, REG_RDX, REG_RCX, REG_RBX, REG_RSI,
							REG_RDI, REG_RBP, REG_RSP, REG_R8,  REG_R9,
							REG_R10, REG_R11, REG_R12, REG_R13, REG_R14,
							REG_R15, REG_RIP };

	for (size_t i = 0; i < AGENT_REGISTERS; i++)
		registers[i] = context->uc_mcontext.gregs[order[i]];
#else
	(void)context, (void)registers;
#endif
}

bool sampler_take_signal(const siginfo_t *info, const ucontext_t *context)
{
	struct agent_thread *thread = &this_thread;
	bool is_perf = info->si_code == POLL_IN || info->si_code == POLL_HUP;
	uint64_t registers[AGENT_REGISTERS] = {};
	int64_t weight;

	if (!is_perf && info->si_code != SI_TIMER)
		return false;
	if (!session_enter())
		return true;
	child_has_left = false;
	if (!session_is_wanted(session.pid)) {
		sampler_stop();
	} else if (thread->has_timer) {
		weight = is_perf ? weigh_perf_event(thread) :
				   (int64_t)weigh_timer(thread, info->si_overrun);
		thread->owed_ns += weight;
		if (thread->owed_ns >
		    (int64_t)MAX(thread->rest_ns, session.memory->period_ns / 2)) {
			read_registers(context, registers);
			take_sample(registers, context->uc_stack, thread->owed_ns);
			thread->owed_ns = 0;
			thread->was_sampled = true;
		}
	}
	session_leave();
	return true;
}
