/* The prefetching reader, on our own memory. */
#include <sys/mman.h>

#include "recorder/process/prefetch.h"
#include "tests/unit/harness.h"
#include "tests/unit/random.h"

#define PAGES 8

struct bench {
	uint8_t *memory;
	size_t page;
	struct prefetcher reader;
	struct prefetch_plan plan;
};

static struct bench bench_new(void)
{
	struct bench bench = { .page = getpagesize() };

	bench.memory = mmap(NULL, PAGES * bench.page, PROT_READ | PROT_WRITE,
			    MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	ck_assert(bench.memory != MAP_FAILED);
	return bench;
}

static void bench_free(struct bench *bench)
{
	munmap(bench->memory, PAGES * bench->page);
	prefetcher_free(&bench->reader);
	prefetch_plan_free(&bench->plan);
}

static void begin(struct bench *bench)
{
	bench->reader.calls = 0;
	prefetcher_begin(&bench->reader, getpid(), &bench->plan);
}

/* What it reads must be what is there now. */
static bool look(struct bench *bench, size_t at, size_t size)
{
	AUTO_FREE uint8_t *seen = malloc(size);

	if (!prefetcher_read(&bench->reader, (uintptr_t)bench->memory + at, seen, size))
		return false;
	ck_assert_mem_eq(seen, bench->memory + at, size);
	return true;
}

TEST(reads_that_recur_take_one_call)
{
	AUTO(bench_free) struct bench bench = bench_new();

	for (int round = 0; round < 100; round++) {
		memset(bench.memory, round, PAGES * bench.page);
		begin(&bench);
		for (size_t i = 0; i < PAGES; i++)
			ck_assert(look(&bench, i * bench.page + 100, 8) &&
				  look(&bench, i * bench.page + 200, 8));
		ck_assert_uint_eq(bench.reader.calls, round ? 1 : PAGES);
	}
}

TEST(what_is_no_longer_read_is_no_longer_fetched)
{
	AUTO(bench_free) struct bench bench = bench_new();

	begin(&bench);
	ck_assert(look(&bench, 0, PAGES * bench.page));
	for (int round = 0; round < 100; round++) {
		begin(&bench);
		ck_assert(look(&bench, 100, 8));
	}
	ck_assert_uint_eq(bench.reader.bytes.len, 8);
	ck_assert_uint_eq(bench.plan.pages.len, 1);
}

TEST(a_page_that_has_gone_fails_alone)
{
	AUTO(bench_free) struct bench bench = bench_new();

	begin(&bench);
	ck_assert(look(&bench, 0, 3 * bench.page));
	memset(bench.memory, 1, PAGES * bench.page);
	mprotect(bench.memory + bench.page, bench.page, PROT_NONE);
	for (int round = 0; round < 2; round++) {
		begin(&bench);
		ck_assert(look(&bench, 0, bench.page));
		ck_assert(!look(&bench, bench.page, 1));
		ck_assert(!look(&bench, bench.page - 1, 2));
		ck_assert(look(&bench, 2 * bench.page, bench.page));
	}
	ck_assert(!prefetcher_read(&bench.reader, UINT64_MAX - 3, &(uint64_t){ 0 }, 8));
}

TEST(no_byte_outlasts_its_round)
{
	AUTO(bench_free) struct bench bench = bench_new();
	uint64_t seed = 1;

	for (int round = 0; round < 200; round++) {
		for (size_t i = 0; i < PAGES * bench.page; i++)
			bench.memory[i] = i % 251 + round;
		begin(&bench);
		for (int i = 0; i < 6; i++)
			ck_assert(look(&bench, random_below(&seed, (PAGES - 1) * bench.page),
				       1 + random_below(&seed, 600)));
	}
}
