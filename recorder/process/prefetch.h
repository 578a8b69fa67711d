/*
 * Many small reads of a program's memory, at one moment. A system call costs as much as several
 * reads within one, so each round of reads begins by fetching in one call what the last rounds
 * read. Only addresses are remembered: no byte outlasts its moment.
 */
#pragma once

#include "base/buffer.h"
#include "base/range.h"

/* A part of a page. */
struct page_part {
	uint16_t start, end;
};

struct prefetch_page {
	struct range range;
	struct page_part wanted, wanted_lately;
	struct page_part held;
	uint32_t held_at; /* in the prefetcher's bytes */
	uint8_t uses;	  /* a bit for each of the last rounds; the lowest is the newest */
};

/* What one thread's rounds have read. A zeroed one is empty. */
struct prefetch_plan {
	VEC(struct prefetch_page) pages; /* sorted */
	unsigned age;
};

/* A zeroed one is ready for prefetcher_begin(). It serves one program. */
struct prefetcher {
	uint32_t tid;
	struct prefetch_plan *plan;
	struct buffer bytes;
	uint64_t calls;
};

/* The memory must stand still until the last read. The plan is borrowed until then. */
void prefetcher_begin(struct prefetcher *reader, uint32_t tid, struct prefetch_plan *plan);
/* False unless all of it could be read. */
bool prefetcher_read(struct prefetcher *reader, uint64_t address, void *to, size_t size);
void prefetcher_free(struct prefetcher *reader);

static inline void prefetch_plan_free(struct prefetch_plan *plan)
{
	vec_free(&plan->pages);
}
