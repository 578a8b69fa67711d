#include "format/wait_table.h"

#include <xxhash.h>

#define HEAD_WORDS 4

/* With 128 bits, equal hashes are as good as equal contents. */
static uint64_t find_id(struct wait_ids *ids, struct map *known, const uint64_t head[HEAD_WORDS],
			const char *name, const struct stack_record *stack, bool *is_new)
{
	size_t count = HEAD_WORDS + 1 + 2 * stack->depth, before = known->len;
	XXH128_hash_t hash;
	uint64_t *word, id;

	if (!vec_reserve(&ids->words, count))
		return 0;
	word = mempcpy(ids->words.at, head, HEAD_WORDS * sizeof(*head));
	*word++ = stack->end;
	for (size_t i = 0; i < stack->depth; i++) {
		*word++ = frame_tag(&stack->frames[i]);
		*word++ = stack->frames[i].offset;
	}
	hash = XXH3_128bits(ids->words.at, count * sizeof(*word));
	id = map_number(known, hash.low64, XXH3_64bits_withSeed(name, strlen(name), hash.high64));
	*is_new = id > before;
	return id;
}

uint64_t wait_ids_waker(struct wait_ids *ids, const struct waker_record *waker, bool *is_new)
{
	const char *function = waker->function ?: "";
	const uint64_t head[HEAD_WORDS] = { waker->kind, waker->pid, waker->tid,
					    XXH3_64bits(function, strlen(function)) };

	return find_id(ids, &ids->wakers, head, waker->comm ?: "", &waker->stack, is_new);
}

uint64_t wait_ids_lock(struct wait_ids *ids, const struct lock_record *lock, bool *is_new)
{
	const uint64_t head[HEAD_WORDS] = { lock->kind, lock->address, lock->object,
					    lock->file_address };

	return find_id(ids, &ids->locks, head, lock->name ?: "", &lock->stack, is_new);
}

void wait_ids_free(struct wait_ids *ids)
{
	map_free(&ids->wakers);
	map_free(&ids->locks);
	vec_free(&ids->words);
}

static bool keep_parts(struct arena *arena, const char **name, struct stack_record *stack)
{
	*name = arena_string(arena, *name);
	stack->frames = arena_copy(arena, stack->frames, stack->depth * sizeof(*stack->frames));
	stack->end = MIN(stack->end, STACK_CUT_OTHER);
	return *name && stack->frames;
}

static bool keep_waker(struct wait_table *table, struct waker_record waker)
{
	if (waker.kind >= WAKER_KIND_COUNT)
		waker.kind = WAKER_UNTOLD;
	waker.function = arena_string(&table->arena, waker.function);
	return waker.function && keep_parts(&table->arena, &waker.comm, &waker.stack) &&
	       vec_push(&table->wakers, waker);
}

static bool keep_lock(struct wait_table *table, struct lock_record lock)
{
	if (lock.kind >= LOCK_KIND_COUNT)
		lock.kind = LOCK_UNTOLD;
	return keep_parts(&table->arena, &lock.name, &lock.stack) && vec_push(&table->locks, lock);
}

bool wait_table_define(struct wait_table *table, const struct record *record, struct error *err)
{
	bool is_waker = record->type == RECORD_WAKER;

	if (is_waker ? record->waker.id != table->wakers.len + 1 :
		       record->lock.id != table->locks.len + 1)
		return fail(err, "%ss are not numbered in order", record_name(record->type));
	return (is_waker ? keep_waker(table, record->waker) : keep_lock(table, record->lock)) ||
	       fail_memory(err);
}

bool wait_table_resolve(const struct wait_table *table, struct sample *sample, struct error *err)
{
	uint64_t waker = sample->attributes.values[ATTRIBUTE_WAKER];
	uint64_t lock = sample->attributes.values[ATTRIBUTE_LOCK];

	if (waker > table->wakers.len || lock > table->locks.len)
		return fail(err, "a sample's waker or lock is not defined");
	sample->waker = waker ? &table->wakers.at[waker - 1] : NULL;
	sample->lock = lock ? &table->locks.at[lock - 1] : NULL;
	return true;
}

void wait_table_free(struct wait_table *table)
{
	vec_free(&table->wakers);
	vec_free(&table->locks);
	arena_free(&table->arena);
}
