/* What the timeline shows of a tree of processes, and of the waits whose causes are known. */
#pragma once

#include "reader/profile/profile.h"

/* The longest so far. A zeroed one is empty. */
struct page_waits {
	VEC(struct page_wait) all;
	uint64_t shortest; /* that is still of use */
};

/* `end` counts from the trace's start, and `thread` is the page's. False when out of memory. */
bool page_waits_add(struct page_waits *waits, const struct profile *profile,
		    const struct bucket *bucket, uint64_t end, uint32_t thread);
/* Each of these writes one member. */
void page_waits_write(struct page_waits *waits, const struct profile *profile, struct json *json);
bool page_write_processes(struct profile *profile, struct json *json, struct error *err);
