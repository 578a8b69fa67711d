#include "recorder/sources/perf/stand_in.h"

#include "base/clock.h"

/* A stop stands only for the time around it. After one of 8 MiB, the next is 67 ms later. */
#define NEAR_NS (100 * NS_PER_MS)
/* Where the tracer was later than this, the thread may have done what no stop has seen. */
#define LATE_NS (10 * NS_PER_MS)
/* A sample must be written soon, also if its thread has gone to sleep. */
#define LONGEST_HOLD_NS (400 * NS_PER_MS)

void stand_in_free(struct stand_in *account)
{
	vec_each (sample, &account->held)
		vec_free(&sample->stack.frames);
	vec_free(&account->held);
	vec_free(&account->last.frames);
	free(account);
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
				    .thread = *thread,
				    .stack = *stack,
				    .cpu_ns = account->cpu_ns,
				    .is_watched = account->cpu_ns <= account->watched_until };

	if (!vec_push(&account->held, held))
		return fail_memory(err);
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

static bool write_first(struct stand_in *account, size_t count, const struct kept_stack *next,
			struct pipeline *pipeline, struct error *err)
{
	bool done = true;

	for (size_t i = 0; i < count; i++) {
		struct held_sample *sample = &account->held.at[i];
		const struct kept_stack *stack = choose(account, sample, next);

		if (stack)
			attributes_put(&sample->who.attributes, ATTRIBUTE_SAMPLER, SAMPLER_PTRACE);
		done = done && pipeline_put(pipeline, &sample->who, &sample->thread,
					    stack ?: &sample->stack, err);
		vec_free(&sample->stack.frames);
	}
	vec_drop_front(&account->held, count);
	return done;
}

bool stand_in_take_stop(struct stand_in *account, struct pipeline *pipeline,
			struct kept_stack *stack, struct error *err)
{
	struct kept_stack old = account->last;

	if (!write_first(account, account->held.len, stack, pipeline, err))
		return false;
	account->last = *stack;
	account->last_cpu_ns = account->cpu_ns;
	account->has_surfaced = false;
	*stack = old;
	return true;
}

bool stand_in_expire(struct stand_in *account, struct pipeline *pipeline, uint64_t time,
		     struct error *err)
{
	size_t count = 0;

	vec_each (sample, &account->held)
		count += account->cpu_ns - sample->cpu_ns > NEAR_NS ||
			 sample->who.time + LONGEST_HOLD_NS < time;
	return write_first(account, count, NULL, pipeline, err);
}
