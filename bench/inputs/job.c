/*
 * A fixed amount of work in stages of different character, as a server's loop has. The first takes
 * about a fifth of the time, and EXTRA_PERCENT more of its work.
 */
#include <math.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

#ifndef EXTRA_PERCENT
#define EXTRA_PERCENT 0
#endif

#define STAGE __attribute__((noinline, aligned(64))) static
#define BATCHES 130
#define TABLE_SIZE (1 << 16)

static uint32_t table[TABLE_SIZE];

static uint64_t mix(uint64_t x)
{
	return (x ^ x >> 29) * 0xbf58476d1ce4e5b9 + 1;
}

STAGE uint64_t hash_words(uint64_t x, int count)
{
	for (int i = 0; i < count; i++)
		x = mix(x + table[i % TABLE_SIZE]);
	return x;
}

STAGE uint64_t chase_links(uint64_t x)
{
	for (int i = 0; i < 200000; i++)
		x = table[(x + i) % TABLE_SIZE];
	return x;
}

STAGE uint64_t integrate(uint64_t x)
{
	double sum = (double)(x % 100);

	for (int i = 1; i < 170000; i++)
		sum = sum / 1.0001 + fabs((double)i);
	return (uint64_t)sum;
}

static int compare_words(const void *a, const void *b)
{
	return (*(const uint32_t *)a > *(const uint32_t *)b) -
	       (*(const uint32_t *)a < *(const uint32_t *)b);
}

STAGE uint64_t sort_words(uint64_t x)
{
	static uint32_t words[9000];

	for (size_t i = 0; i < sizeof(words) / sizeof(*words); i++)
		words[i] = (x = mix(x)) >> 32;
	qsort(words, sizeof(words) / sizeof(*words), sizeof(*words), compare_words);
	return words[0];
}

STAGE uint64_t print_numbers(uint64_t x)
{
	char text[64];

	for (int i = 0; i < 3500; i++)
		x += snprintf(text, sizeof(text), "%d %.3f", i, (double)(x % 9973) / 7);
	return x;
}

int main(void)
{
	volatile int words = 4500 * (100 + EXTRA_PERCENT);
	uint64_t x = 1;

	for (size_t i = 0; i < TABLE_SIZE; i++)
		table[i] = (x = mix(x)) >> 32;
	for (int batch = 0; batch < BATCHES; batch++)
		x = print_numbers(sort_words(integrate(chase_links(hash_words(x, words)))));
	return x == 0;
}
