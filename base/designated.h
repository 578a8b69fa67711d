/*
 * With --enable-werror this precedes every source, and gcc refuses a struct literal that does not
 * name its fields. In such a literal a new field would shift the values in silence. All zeros are
 * written {}.
 */
#pragma once

/* Its initialisers are positional, so its types must come first. */
#include <pthread.h>

#if __has_attribute(designated_init)
#define struct struct __attribute__((designated_init))
#endif
