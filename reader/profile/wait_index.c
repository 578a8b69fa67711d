#include "reader/profile/wait_index.h"

uint32_t wait_index_waker(struct wait_index *index, struct profile *profile,
			  const struct waker *waker, uint32_t thread)
{
	uint64_t where = (uint64_t)waker->node << 32 | waker->kind << 1 | waker->is_cut;
	uint64_t who = map_number(&index->waker_parts, thread, (uintptr_t)waker->recorded_name);

	return who ? map_intern(&index->wakers, who, where, &profile->wakers, *waker) : 0;
}

uint32_t wait_index_lock(struct wait_index *index, struct profile *profile, const struct lock *lock)
{
	const uint64_t parts[] = { (uintptr_t)lock->recorded_name, (uintptr_t)lock->binary,
				   lock->file_address, (uint64_t)lock->node << 32 | lock->kind };
	uint64_t number = 0;

	for (size_t i = 0; i < ARRAY_SIZE(parts); i++)
		if (!(number = map_number(&index->lock_parts, number, parts[i])))
			return 0;
	return map_intern(&index->locks, number, lock->address, &profile->locks, *lock);
}

/* NULL when out of memory. */
static struct long_wait *find_wait(struct wait_index *index, uint32_t run, uint32_t tid,
				   uint64_t wait)
{
	struct long_wait fresh = { .last = { .run = run, .tid = tid, .wait = wait } };
	size_t found = map_intern(&index->by_number, (uint64_t)run << 32 | tid, wait,
				  &index->long_waits, fresh);

	return found ? &index->long_waits.at[found - 1] : NULL;
}

bool wait_index_add_slice(struct wait_index *index, struct profile *profile,
			  const struct wait_slice *slice)
{
	struct long_wait *wait = find_wait(index, slice->run, slice->tid, slice->wait);

	if (!wait)
		return false;
	if (slice->time < wait->last.time || (slice->time == wait->last.time && wait->last.waker))
		return true;
	if (slice->waker != wait->last.waker)
		vec_each (heir, &wait->heirs)
			profile->contexts.at[*heir].waker = slice->waker;
	wait->last = *slice;
	return true;
}

bool wait_index_add_context(struct wait_index *index, struct profile *profile, uint32_t number)
{
	struct context *context = &profile->contexts.at[number];
	struct long_wait *wait;

	if (context->waker || !context->attributes.values[ATTRIBUTE_WAIT])
		return true;
	wait = find_wait(index, context->thread.run, context->thread.tid,
			 context->attributes.values[ATTRIBUTE_WAIT]);
	if (!wait)
		return false;
	context->waker = wait->last.waker;
	return vec_push(&wait->heirs, number);
}

void wait_index_free(struct wait_index *index)
{
	map_free(&index->wakers);
	map_free(&index->waker_parts);
	map_free(&index->locks);
	map_free(&index->lock_parts);
	map_free(&index->by_number);
	vec_each (wait, &index->long_waits)
		vec_free(&wait->heirs);
	vec_free(&index->long_waits);
}
