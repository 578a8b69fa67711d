/* The wakers and locks of a segment, to which its samples refer by their ids. */
#pragma once

#include "format/sample.h"

/* A writer's. A zeroed one is empty. */
struct wait_ids {
	struct map wakers, locks; /* by a hash of their contents */
	VEC(uint64_t) words;
};

/* The id of an equal waker or lock, or else the next one, which `is_new`. 0 when out of memory. */
uint64_t wait_ids_waker(struct wait_ids *ids, const struct waker_record *waker, bool *is_new);
uint64_t wait_ids_lock(struct wait_ids *ids, const struct lock_record *lock, bool *is_new);
void wait_ids_free(struct wait_ids *ids);

/* A reader's. A zeroed one is empty. */
struct wait_table {
	VEC(struct waker_record) wakers;
	VEC(struct lock_record) locks;
	struct arena arena;
};

/* Keeps a copy of a waker or a lock, which must have the next id. */
bool wait_table_define(struct wait_table *table, const struct record *record, struct error *err);
/* Gives a sample the waker and the lock that its attributes name. */
bool wait_table_resolve(const struct wait_table *table, struct sample *sample, struct error *err);
void wait_table_free(struct wait_table *table);
