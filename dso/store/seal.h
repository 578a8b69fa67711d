/*
 * Whether a copy in the store still has the bytes that name it. Hashing it leaves a seal, which
 * stands in for reading it while its stamp stays the same. Power cuts and failing disks change no
 * stamp, so a seal lasts only for a day, and not past a reboot.
 */
#pragma once

#include "dso/store/store.h"

/* `fd` is the open copy. With `afresh` it is hashed whatever its seal says. */
bool store_is_sound(const struct store *store, const struct cookie *content, int fd, bool afresh);
/* Marks a copy as used just now, and keeps its seal valid. */
void store_touch(const struct store *store, const struct cookie *content, int fd);
/* The same for a new copy, which has just been hashed. */
void store_seal_new(const struct store *store, const struct cookie *content, int fd);
