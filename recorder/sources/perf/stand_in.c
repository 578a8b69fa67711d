#include "recorder/sources/perf/stand_in.h"

#include <errno.h>

#include "base/clock.h"

/* A stop stands only for the time around it. After one of 8 MiB, the next is 67 ms later. */
#define NEAR_NS (100 * NS_PER_MS)
/* Where the tracer was later than this, the thread may have done what no stop has seen. */
#define LATE_NS (10 * NS_PER_MS)
/* A sample must be written soon, also if its thread has gone to sleep. */
#define LONGEST_HOLD_NS (400 * NS_PER_MS)
/* So many of the innermost frames tell one place from another, where wrappers serve many calls. */
#define FRAMES_OF_A_PLACE 4
/* Of x86, the only machine that is traced. */
#define RAX 0
#define RCX 2
#define SYSCALL_SIZE 2

static void free_held(struct held_sample *sample)
{
	vec_free(&sample->stack.frames);
	free(sample->command);
}

void stand_in_free(struct stand_in *account)
{
	vec_each (sample, &account->held)
		free_held(sample);
	vec_each (stop, &account->kernel_stops)
		vec_free(&stop->stack.frames);
	vec_free(&account->held);
	vec_free(&account->kernel_stops);
	vec_free(&account->last.frames);
	free(account);
}

/* `syscall` leaves its return address in rcx. A call that is to be restarted is stepped back. */
static bool is_at_call(const struct unwind_state *user)
{
	return user->arch && user->arch->word == sizeof(uint64_t) &&
	       user->registers.value[RCX] - user->registers.value[user->arch->pc] <= SYSCALL_SIZE;
}

static bool awaits_result(const struct unwind_state *user)
{
	return (int32_t)user->registers.value[RAX] == -ENOSYS;
}

/* On the way out of a call the registers may not show it, but the kernel's first frame does. */
static enum kernel_entry entry_of_sample(struct stand_in *account, const struct capture *sample)
{
	struct addresses kernel = capture_kernel_frames(sample);

	if (sample->will_resume)
		return ENTRY_FAULT;
	if (!kernel.len)
		return ENTRY_NONE;
	if (awaits_result(&sample->user))
		account->call_entry = kernel.at[kernel.len - 1];
	return kernel.at[kernel.len - 1] == account->call_entry || is_at_call(&sample->user) ?
		       ENTRY_SYSTEM_CALL :
		       ENTRY_NONE;
}

enum kernel_entry stand_in_entry_of_stop(const struct capture *stop)
{
	if (stop->will_resume)
		return ENTRY_FAULT;
	/* The tracer may have ended the call itself. */
	return stop->in_kernel || is_at_call(&stop->user) ? ENTRY_SYSTEM_CALL : ENTRY_NONE;
}

bool stand_in_hold(struct stand_in *account, const struct capture *sample,
		   const struct thread *thread, struct kept_stack *stack, struct error *err)
{
	struct held_sample held = { .who = { .time = sample->time,
					     .weight = sample->weight,
					     .event = sample->event,
					     .cpu = sample->cpu,
					     .pid = sample->pid,
					     .tid = sample->tid,
					     .attributes = sample->attributes },
				    .command = strdup(thread->process->command ?: ""),
				    .stack = *stack,
				    .kernel_frames = capture_kernel_frames(sample).len,
				    .entry = entry_of_sample(account, sample),
				    .cpu_ns = account->cpu_ns,
				    .is_watched = account->cpu_ns <= account->watched_until };

	memcpy(held.comm, thread->comm, COMM_SIZE);
	if (!held.command || !vec_push(&account->held, held)) {
		free(held.command);
		return fail_memory(err);
	}
	*stack = (struct kept_stack){};
	return true;
}

void stand_in_watch(struct stand_in *account, uint64_t gap_ns)
{
	account->watched_until = account->cpu_ns + gap_ns + LATE_NS;
	vec_each (sample, &account->held)
		sample->is_watched |= account->cpu_ns - sample->cpu_ns <= gap_ns + LATE_NS;
}

/*
 * `next` is the stack of a stop just now, or NULL. While all stops are out of reach a sample goes
 * to the one after it, as the gap before a stop does not depend on what that finds.
 */
static const struct kept_stack *choose(const struct stand_in *account,
				       const struct held_sample *sample,
				       const struct kept_stack *next)
{
	uint64_t back =
		account->last.frames.len ? sample->cpu_ns - account->last_cpu_ns : UINT64_MAX;
	uint64_t ahead = next ? account->cpu_ns - sample->cpu_ns : UINT64_MAX;

	if (!sample->is_watched)
		return NULL;
	if (ahead <= NEAR_NS && (ahead < back || !account->has_surfaced))
		return next;
	return back <= NEAR_NS ? &account->last : NULL;
}

/* How many of the innermost frames of the user's they have in common. */
static size_t count_alike(const struct held_sample *sample, const struct kept_stack *stack)
{
	size_t ours = sample->stack.frames.len - sample->kernel_frames, theirs = stack->frames.len;
	size_t count = 0;

	for (; ours && theirs; count++) {
		const struct frame *a = &sample->stack.frames.at[--ours];
		const struct frame *b = &stack->frames.at[--theirs];

		if (a->offset != b->offset || a->object != b->object)
			break;
	}
	return count;
}

/*
 * The stop that is most like the sample. Of equals it is the first after it, since a stop comes at
 * the end of the call that it meets. `kept` is how many of the kernel's frames go with that.
 */
static const struct kept_stack *choose_in_kernel(const struct stand_in *account,
						 const struct held_sample *sample, size_t *kept)
{
	size_t place = MIN(sample->stack.frames.len - sample->kernel_frames, FRAMES_OF_A_PLACE);
	const struct kernel_stop *best = NULL;
	size_t most = 0;

	vec_each (stop, &account->kernel_stops) {
		size_t alike = count_alike(sample, &stop->stack);

		if (MAX(stop->cpu_ns, sample->cpu_ns) - MIN(stop->cpu_ns, sample->cpu_ns) >
			    NEAR_NS ||
		    stop->entry != sample->entry)
			continue;
		if (!best || alike > most || (alike == most && best->cpu_ns < sample->cpu_ns)) {
			best = stop;
			most = alike;
		}
	}
	*kept = most >= place ? sample->kernel_frames : MIN(sample->kernel_frames, 1);
	return best && sample->is_watched ? &best->stack : NULL;
}

/* Gives the sample the user's frames of `stack`, and leaves it the outermost of the kernel's. */
static bool replace_frames(struct held_sample *sample, const struct kept_stack *stack, size_t kept)
{
	struct kept_stack *own = &sample->stack;
	size_t user = own->frames.len - sample->kernel_frames;

	if (!vec_reserve(&own->frames, stack->frames.len + kept + 1))
		return false;
	memmove(own->frames.at + stack->frames.len, own->frames.at + user,
		kept * sizeof(*own->frames.at));
	memcpy(own->frames.at, stack->frames.at, stack->frames.len * sizeof(*own->frames.at));
	own->frames.len = stack->frames.len + kept;
	own->end = stack->end;
	attributes_put(&sample->who.attributes, ATTRIBUTE_SAMPLER, SAMPLER_PTRACE);
	return true;
}

static bool write_sample(const struct stand_in *account, struct held_sample *sample,
			 const struct kept_stack *next, struct pipeline *pipeline,
			 struct error *err)
{
	size_t kept = sample->kernel_frames;
	const struct kept_stack *stack =
		sample->entry ? choose_in_kernel(account, sample, &kept) : NULL;

	if (!stack && !(sample->entry && sample->kernel_frames))
		stack = choose(account, sample, next);
	if (stack && !replace_frames(sample, stack, kept))
		return fail_memory(err);
	return pipeline_put(
		pipeline, &sample->who,
		(struct thread_names){ .comm = sample->comm, .command = sample->command },
		&sample->stack, err);
}

/* Writes the samples that are old by that time, and those that wait for a stop like `next`. */
static bool write_due(struct stand_in *account, const struct kept_stack *next, uint64_t time,
		      struct pipeline *pipeline, struct error *err)
{
	size_t left = 0;
	bool done = true;

	vec_each (sample, &account->held) {
		if ((next && !sample->entry) || account->cpu_ns - sample->cpu_ns > NEAR_NS ||
		    sample->who.time + LONGEST_HOLD_NS < time) {
			done = done && write_sample(account, sample, next, pipeline, err);
			free_held(sample);
		} else {
			account->held.at[left++] = *sample;
		}
	}
	account->held.len = left;
	return done;
}

bool stand_in_take_stop(struct stand_in *account, enum kernel_entry entry,
			struct pipeline *pipeline, struct kept_stack *stack, struct error *err)
{
	struct kernel_stop stop = { .stack = *stack, .entry = entry, .cpu_ns = account->cpu_ns };

	if (entry) {
		if (!vec_push(&account->kernel_stops, stop))
			return fail_memory(err);
		*stack = (struct kept_stack){};
		return true;
	}
	if (!write_due(account, stack, 0, pipeline, err))
		return false;
	*stack = account->last;
	account->last = stop.stack;
	account->last_cpu_ns = account->cpu_ns;
	account->has_surfaced = false;
	return true;
}

bool stand_in_expire(struct stand_in *account, struct pipeline *pipeline, uint64_t time,
		     struct error *err)
{
	size_t old = 0;

	if (!write_due(account, NULL, time, pipeline, err))
		return false;
	for (; old < account->kernel_stops.len &&
	       account->cpu_ns - account->kernel_stops.at[old].cpu_ns > 2 * NEAR_NS;
	     old++)
		vec_free(&account->kernel_stops.at[old].stack.frames);
	vec_drop_front(&account->kernel_stops, old);
	return true;
}
