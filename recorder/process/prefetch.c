#include "recorder/process/prefetch.h"

#include "recorder/process/peek.h"

/* No machine has smaller pages, so each of these can be read wholly or not at all. */
#define PAGE (4 * KIB)
#define MOST_PREFETCHED 256
/* After so many rounds, a part of a page that none has asked for is no longer fetched. */
#define TRIM_AGE 32

/* Appends to the bytes, up to the first part that cannot be read. */
static void fetch(struct prefetcher *reader, const struct iovec *parts, size_t count, size_t size)
{
	uint8_t *room = buffer_room(&reader->bytes, size);
	ssize_t got = room ? peek_parts((pid_t)reader->tid, parts, count, room) : 0;

	reader->calls++;
	reader->bytes.len += MAX(got, 0);
}

/* To fetch a page in vain costs about a quarter of what it costs to miss it. */
static bool is_likely_needed(const struct prefetch_page *page)
{
	return page->uses & 1 || __builtin_popcount(page->uses) >= 2;
}

void prefetcher_begin(struct prefetcher *reader, uint32_t tid, struct prefetch_plan *plan)
{
	bool is_trimmed = ++plan->age % TRIM_AGE == 0;
	struct iovec parts[MOST_PREFETCHED];
	size_t count = 0, size = 0;

	reader->tid = tid;
	reader->plan = plan;
	reader->bytes.len = 0;
	vec_retain(page, &plan->pages, page->uses);
	vec_each (page, &plan->pages) {
		if (is_trimmed && page->wanted_lately.end) {
			page->wanted = page->wanted_lately;
			page->wanted_lately = (struct page_part){};
		}
		page->held = (struct page_part){};
		if (is_likely_needed(page) && count < MOST_PREFETCHED) {
			page->held = page->wanted;
			page->held_at = size;
			parts[count] = peek_part(page->range.start + page->held.start,
						 page->held.end - page->held.start);
			size += parts[count++].iov_len;
		}
		page->uses <<= 1;
	}
	if (count)
		fetch(reader, parts, count, size);
	if (reader->bytes.len == size)
		return;
	vec_each (page, &plan->pages)
		if (page->held_at + page->held.end - page->held.start > reader->bytes.len)
			*page = (struct prefetch_page){ .range = page->range };
}

static struct prefetch_page *find_page(struct prefetch_plan *plan, uint64_t start)
{
	size_t rank = ranges_rank(&plan->pages, start);
	struct prefetch_page *page;

	if (rank && plan->pages.at[rank - 1].range.start == start)
		return &plan->pages.at[rank - 1];
	if (!vec_reserve(&plan->pages, plan->pages.len + 1))
		return NULL;
	page = &plan->pages.at[rank];
	memmove(page + 1, page, (plan->pages.len++ - rank) * sizeof(*page));
	*page = (struct prefetch_page){ .range = range_of(start, PAGE) };
	return page;
}

static void widen(struct page_part *part, struct page_part more)
{
	part->start = part->end ? MIN(part->start, more.start) : more.start;
	part->end = MAX(part->end, more.end);
}

static bool read_part(struct prefetcher *reader, uint64_t start, struct page_part part, void *to)
{
	struct prefetch_page *page = find_page(reader->plan, start);

	if (!page)
		return false;
	if (part.start < page->held.start || part.end > page->held.end) {
		struct iovec whole = peek_part(start, PAGE);
		size_t at = reader->bytes.len;

		fetch(reader, &whole, 1, PAGE);
		if (reader->bytes.len != at + PAGE)
			return false;
		page->held = (struct page_part){ .end = PAGE };
		page->held_at = at;
	}
	page->uses |= 1;
	widen(&page->wanted, part);
	widen(&page->wanted_lately, part);
	/* GCC makes a memcpy() that it knows to be short into an instruction that is slow to start.
	 */
	memmove(to, reader->bytes.at + page->held_at + (part.start - page->held.start),
		part.end - part.start);
	return true;
}

bool prefetcher_read(struct prefetcher *reader, uint64_t address, void *to, size_t size)
{
	for (size_t done = 0, len; done < size; done += len) {
		size_t start = (address + done) % PAGE;

		len = MIN(size - done, PAGE - start);
		if (!read_part(reader, address + done - start,
			       (struct page_part){ .start = start, .end = start + len },
			       (uint8_t *)to + done))
			return false;
	}
	return true;
}

void prefetcher_free(struct prefetcher *reader)
{
	buffer_free(&reader->bytes);
}
