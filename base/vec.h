/*
 * Growable arrays. A zeroed vector is empty; whatever can grow one is false when memory runs out,
 * and then leaves it as it was. The macros evaluate the vector more than once.
 */
#pragma once

#include "base/util.h"

#define VEC(type)                                                                                  \
	struct {                                                                                   \
		type *at;                                                                          \
		size_t len, cap;                                                                   \
	}

/* Returns the array with room for `need` items; if there is no memory, `*cap` stays short of it. */
void *vec_grow(void *at, size_t *cap, size_t need, size_t item_size);

#define vec_reserve(v, count)                                                                      \
	({                                                                                         \
		size_t need_ = (count);                                                            \
		if (need_ > (v)->cap)                                                              \
			(v)->at = vec_grow((v)->at, &(v)->cap, need_, sizeof(*(v)->at));           \
		need_ <= (v)->cap;                                                                 \
	})

#define vec_push(v, ...)                                                                           \
	(vec_reserve(v, (v)->len + 1) && ((v)->at[(v)->len] = (__VA_ARGS__), (v)->len++, true))

/* Makes the vector at least `count` long. New items are zero. */
#define vec_extend(v, count)                                                                       \
	({                                                                                         \
		size_t count_ = (count);                                                           \
		bool room_ = vec_reserve(v, count_);                                               \
		if (room_ && count_ > (v)->len) {                                                  \
			memset((v)->at + (v)->len, 0, (count_ - (v)->len) * sizeof(*(v)->at));     \
			(v)->len = count_;                                                         \
		}                                                                                  \
		room_;                                                                             \
	})

#define vec_drop_front(v, count)                                                                   \
	do {                                                                                       \
		size_t drop_ = (count);                                                            \
		(v)->len -= drop_;                                                                 \
		if (drop_)                                                                         \
			memmove((v)->at, (v)->at + drop_, (v)->len * sizeof(*(v)->at));            \
	} while (0)

#define vec_each(item, v)                                                                          \
	for (__typeof__(*(v)->at) *item = (v)->at; item && item < (v)->at + (v)->len; item++)

/* Leaves only the items for which `condition` holds, in their order. */
#define vec_retain(item, v, condition)                                                             \
	do {                                                                                       \
		size_t kept_ = 0;                                                                  \
		vec_each (item, v)                                                                 \
			if (condition)                                                             \
				(v)->at[kept_++] = *item;                                          \
		(v)->len = kept_;                                                                  \
	} while (0)

#define vec_last(v) (&(v)->at[(v)->len - 1])

#define vec_sort(v, compare)                                                                       \
	((v)->len ? qsort((v)->at, (v)->len, sizeof(*(v)->at), compare) : (void)0)

#define vec_sort_with(v, compare, context)                                                         \
	((v)->len ? qsort_r((v)->at, (v)->len, sizeof(*(v)->at), compare, context) : (void)0)

#define vec_free(v) (free((v)->at), (v)->at = NULL, (v)->len = (v)->cap = 0)

/* Frees a vector, whose first member is its array, when it goes out of scope. */
#define AUTO_VEC AUTO_FREE

struct indices {
	uint32_t *at;
	size_t len, cap;
};

/* A list of strings that it does not own. */
struct strings {
	const char **at;
	size_t len, cap;
};

static inline bool indices_have(const struct indices *indices, uint32_t number)
{
	vec_each (each, indices)
		if (*each == number)
			return true;
	return false;
}
