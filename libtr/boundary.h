/* What crosses between a caller and the library: errors out, and structs of any age in. */
#pragma once

#include "base/error.h"
#include "libtr/include/tr/trace.h"

/* The size that a struct had when `member` was its last. */
#define SIZE_THROUGH(type, member) (offsetof(type, member) + sizeof(((type *)0)->member))

/* Copies a struct that starts with its size, which must be at least `first_size`. NULL is zeros. */
bool take_sized(void *ours, size_t size, size_t first_size, const void *theirs, struct error *err);
/* `error` may be NULL. */
void give_error(struct tr_error *error, const struct error *err);
