/* Tells the code that asks for memory from the code that only passes the request on. */
#pragma once

#include "reader/profile/profile.h"

/*
 * After roles_assign(), gives each site its heap role, and an outer part if its innermost frames
 * only pass a request on. `by_name` keeps what is known of names. False when out of memory.
 */
bool allocators_assign(struct map *by_name, struct profile *profile);
/* Makes the sites of a stack, innermost first, start at the code that asked. One always stays. */
void allocators_trim(const struct profile *profile, struct indices *path);
