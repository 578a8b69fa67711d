/* heap_job PERCENT: a fixed job, whose cache is larger by that much. It never frees the cache. */
#include <stdlib.h>

static void *volatile kept;

__attribute__((noinline)) static void fill_cache(long entries)
{
	for (long i = 0; i < entries; i++)
		kept = malloc(16 + i * 7919 % 368);
}

__attribute__((noinline)) static void index_words(void)
{
	for (long i = 0; i < 200000; i++)
		kept = malloc(40);
}

__attribute__((noinline)) static void serve(void)
{
	for (long i = 0; i < 300000; i++)
		free(kept = malloc(16 + i * 7919 % 1000));
}

int main(int argc, char **argv)
{
	index_words();
	serve();
	fill_cache(2000 * (100 + (argc > 1 ? strtol(argv[1], NULL, 10) : 0)));
	return 0;
}
