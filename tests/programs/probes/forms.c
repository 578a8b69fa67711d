/* Hits a marker with each form of argument, and prints its name and its values. */
#include <stdint.h>
#include <stdio.h>
#include <sys/sdt.h>

#define KEEP __attribute__((noinline))

struct pair {
	int first;
	long second;
	const char *name;
};

int v1 = -41;
struct pair pair = { 5, -6, "global" };
long longs[] = { 10, -20, 30, -40 };
short shorts[] = { 1, -2, 3, -4 };
const char *words[] = { "zero", "one", "two", "three" };
/* Far from all that the program touches, so its page is not yet mapped when the marker is hit. */
int cold[1 << 17] = { [1 << 16] = 77 };

KEEP void widths(int8_t a, uint8_t b, int16_t c, uint16_t d, int32_t e, uint32_t f)
{
	STAP_PROBE6(forms, widths, a, b, c, d, e, f);
	printf("widths %d %u %d %u %d %u\n", a, b, c, d, e, f);
}

KEEP void wide(long a, unsigned long b)
{
	STAP_PROBE5(forms, wide, a, b, 5, -7L, 4000000000U);
	printf("wide %ld %lu 5 -7 4000000000\n", a, b);
}

KEEP void memory(const struct pair *at, const long *row, long i)
{
	STAP_PROBE4(forms, memory, at->first, at->second, v1, pair.second);
	printf("memory %d %ld %d %ld\n", at->first, at->second, v1, pair.second);
	STAP_PROBE4(forms, indexed, row[i], shorts[i], row[i - 1], cold[i << 15]);
	printf("indexed %ld %d %ld %d\n", row[i], shorts[i], row[i - 1], cold[i << 15]);
}

KEEP void reals(float a, double b, const double *row, long i)
{
	STAP_PROBE3(forms, reals, a, b, row[i]);
	printf("reals %g %g %g\n", a, b, row[i]);
}

KEEP void strings(const char *text, const struct pair *at, long i, const char *none)
{
	STAP_PROBE5(forms, strings, text, at->name, words[i], pair.name, none);
	printf("strings %s %s %s %s None\n", text, at->name, words[i], pair.name);
}

int main(int argc, char **argv)
{
	/* Nothing is known to the compiler, which would make constants of it. */
	int one = argc;
	struct pair local = { -3 * one, 4L * one, argv[0] };
	double row[] = { 0.5 * one, -2.25 * one };

	widths((int8_t)(-100 * one), 200 * one, (int16_t)(-30000 * one), 60000 * one,
	       -2000000000 * one, 4000000000U * one);
	wide(INTPTR_MIN + one, UINTPTR_MAX - one);
	memory(&local, longs + one, one + 1);
	reals(1.5F * (float)one, -0.125 * one, row, one);
	strings(words[one], &local, one + 2, argv[argc]);
	return 0;
}
