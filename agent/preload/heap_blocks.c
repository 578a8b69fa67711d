#include "agent/preload/heap_blocks.h"

#include <sys/mman.h>

#include "agent/system.h"

#define FIRST_CAPACITY 1024

#define LOAD(place) __atomic_load_n(&(place), __ATOMIC_RELAXED)

/* By linear probing. It is at most half full. */
struct block_table {
	size_t mask, count;
	struct numbered_block {
		uint64_t address, number;
	} at[];
};

struct sampled_blocks blocks;

void blocks_reset(void)
{
	sys(madvise, &blocks, sizeof(blocks), MADV_WIPEONFORK);
	if (blocks.table)
		memset(&blocks, 0, sizeof(blocks));
}

static size_t home_of(uint64_t address, size_t mask)
{
	return address * UINT64_C(0x9e3779b97f4a7c15) >> 32 & mask;
}

/* Its place, or else the free one where it would go. It ends even if the table is changing. */
static struct numbered_block *probe(struct block_table *table, uint64_t address)
{
	size_t mask = LOAD(table->mask), index = home_of(address, mask);

	for (size_t left = mask; left; left--, index = (index + 1) & mask) {
		uint64_t found = LOAD(table->at[index].address);

		if (!found || found == address)
			break;
	}
	return &table->at[index];
}

/* The fences pair with those of begin_change() and end_change(), as in any sequence lock. */
bool blocks_may_have(uint64_t address)
{
	uint64_t version = __atomic_load_n(&blocks.version, __ATOMIC_ACQUIRE);
	struct block_table *table = __atomic_load_n(&blocks.table, __ATOMIC_ACQUIRE);
	bool is_there = table && LOAD(probe(table, address)->address) == address;

	__atomic_thread_fence(__ATOMIC_ACQUIRE);
	return address && (is_there || version % 2 || version != LOAD(blocks.version));
}

static void begin_change(void)
{
	__atomic_store_n(&blocks.version, blocks.version + 1, __ATOMIC_RELAXED);
	__atomic_thread_fence(__ATOMIC_RELEASE);
}

static void end_change(void)
{
	__atomic_store_n(&blocks.version, blocks.version + 1, __ATOMIC_RELEASE);
}

static size_t size_of_table(size_t capacity)
{
	return sizeof(struct block_table) + capacity * sizeof(struct numbered_block);
}

bool blocks_reserve(void)
{
	struct block_table *old = blocks.table, *table;
	size_t capacity = old ? 2 * (old->mask + 1) : FIRST_CAPACITY;
	long address;

	if (old && old->count <= old->mask / 2)
		return true;
	address = sys(mmap, NULL, size_of_table(capacity), PROT_READ | PROT_WRITE,
		      MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	if (address < 0)
		return false;
	sys(madvise, address, size_of_table(capacity), MADV_WIPEONFORK);
	table = pointer_to(address);
	*table = (struct block_table){ .mask = capacity - 1, .count = old ? old->count : 0 };
	for (size_t i = 0; old && i <= old->mask; i++)
		if (old->at[i].address)
			*probe(table, old->at[i].address) = old->at[i];
	begin_change();
	__atomic_store_n(&blocks.table, table, __ATOMIC_RELEASE);
	end_change();
	/* Another thread may still be looking there, so it stays mapped. */
	if (old)
		sys(madvise, old, size_of_table(capacity / 2), MADV_DONTNEED);
	return true;
}

/* A count that has reached its limit stays there. */
static void count(uint64_t address, int change)
{
	size_t bit = blocks_bit(address);
	uint64_t *word = &blocks.filter[bit / 64], mask = UINT64_C(1) << bit % 64;

	if (blocks.counts[bit] != UINT8_MAX)
		blocks.counts[bit] += change;
	__atomic_store_n(word, blocks.counts[bit] ? *word | mask : *word & ~mask, __ATOMIC_RELAXED);
	blocks.table->count += change;
}

/* It moves no other, and nobody can free the block yet. So those who look need not know. */
void blocks_put(uint64_t address, uint64_t number)
{
	*probe(blocks.table, address) =
		(struct numbered_block){ .address = address, .number = number };
	count(address, 1);
}

uint64_t blocks_take(uint64_t address)
{
	struct block_table *table = blocks.table;
	struct numbered_block *gap = table ? probe(table, address) : NULL;
	uint64_t number = gap && gap->address ? gap->number : 0;

	if (!number)
		return 0;
	begin_change();
	for (size_t i = (gap - table->at + 1) & table->mask; table->at[i].address;
	     i = (i + 1) & table->mask) {
		size_t from_home = (i - home_of(table->at[i].address, table->mask)) & table->mask;

		if (from_home >= ((i - (gap - table->at)) & table->mask)) {
			*gap = table->at[i];
			gap = &table->at[i];
		}
	}
	gap->address = 0;
	end_change();
	count(address, -1);
	return number;
}
