/*
 * Hits a marker for each line of a table, and prints what printf makes of the same. With -DPORTABLE
 * it keeps to what is the same on every machine.
 */
#include <errno.h>
#include <float.h>
#include <limits.h>
#include <locale.h>
#include <math.h>
#include <stdio.h>
#include <sys/types.h>
#include <tr/mark.h>
#include <wchar.h>

#define BOTH(format, ...)                                                                          \
	do {                                                                                       \
		errno = ENOENT;                                                                    \
		tr_mark(table, line, format, __VA_ARGS__);                                         \
		printf(format "\n", __VA_ARGS__);                                                  \
	} while (0)

static void integers(void)
{
	BOTH("%d %i %u %o %x %X", INT_MIN, -1, UINT_MAX, 8, 0xdeadbeef, 0xcafe);
	BOTH("%hhd %hhu %hd %hu %hhx", 200, -1, 40000, -1, 0x1234);
	BOTH("%ld %lu %zu %zd %td", -5L, 4000000000UL, (size_t)7, (ssize_t)-7, (ptrdiff_t)-9);
	BOTH("%d %lld %d %llu %jd", 1, LLONG_MIN, 2, ULLONG_MAX, INTMAX_MAX);
	BOTH("[%*d] [%*d] [%.*d] [%*.*d]", 5, 1, -5, 2, -1, 3, 6, 3, 4);
	BOTH("%c%c [%3c] [%-3c] 100%% %%n", 'o', 'k', 'r', 'l');
	BOTH("%p %p [%12p]", (void *)0x80001234, NULL, (void *)16);
	BOTH("%d %d %d %d %d %d %d %d %d %d %d %d %d %d %d %d", 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11,
	     12, 13, 14, 15, 16);
}

static void reals(void)
{
	BOTH("%f %e %g %a %d", 3.25, -1e-300, 1e21, 0.1, 7);
	BOTH("%.2f %f %F %g %g", 2.5F, (double)INFINITY, -(double)INFINITY, -0.0, DBL_MAX);
	/* Each comes last, since for powerpc clang 14's va_arg steps over only half of one. */
	BOTH("[%*.*f] %Lf", 9, 2, 1.005, 1.5L);
	BOTH("%.3Le", -1024.0625L);
	BOTH("%Lg", 0.0L);
}

static void strings(void)
{
	static const char unterminated[3] = { 'a', 'b', 'c' };

	BOTH("%s [%s] [%6s] [%-6s] [%.2s] %d", "text", "", "r", "l", "cut", 9);
	BOTH("%.*s %.3s [%.*s] [%.0s]", 2, unterminated, unterminated, -1, "all", "none");
	BOTH("%ls %lc [%.2ls]", L"wide", (wint_t)L'w', L"wide");
	BOTH("%2$s %1$d %1$#x [%3$*1$d] %2$.1s", 4, "second", 3);
	BOTH("%1$.*2$s %1$s", "twice", 2);
	BOTH("%d: %m", 1);
}

#ifndef PORTABLE
#define EITHER(format, ...)                                                                        \
	do {                                                                                       \
		struct tr_marker *marker = tr_marker_new("table", "line", format, NULL);           \
                                                                                                   \
		tr_mark_emit(marker, __VA_ARGS__);                                                 \
		printf(format, __VA_ARGS__);                                                       \
		putchar('\n');                                                                     \
		tr_marker_free(marker);                                                            \
	} while (0)

/* Three of the conversion, with each of the lengths. */
static const char *spell(const char *front, const char *const lengths[3], char letter)
{
	static char format[128];

	snprintf(format, sizeof(format), "[%%%s%s%c] [%%%s%s%c] [%%%s%s%c]", front, lengths[0],
		 letter, front, lengths[1], letter, front, lengths[2], letter);
	return format;
}

static void each_letter(const char *front)
{
	for (const char *letter = "diouxX"; *letter; letter++) {
		EITHER(spell(front, (const char *[]){ "hh", "h", "" }, *letter), 0x1f0, -70000, 0);
		EITHER(spell(front, (const char *[]){ "l", "ll", "z" }, *letter), LONG_MIN, 42LL,
		       SIZE_MAX);
	}
	for (const char *letter = "eEfFgGaA"; *letter; letter++) {
		const char *format = spell(front, (const char *[]){ "", "l", "L" }, *letter);

		EITHER(format, -1234.5678, 1e-7, 1 / 3.0L);
		EITHER(format, (double)NAN, DBL_MIN / 4, -1e40L);
	}
	EITHER(spell(front, (const char *[]){ "", "", "l" }, 's'), "narrow", "", L"wide");
	EITHER(spell(front, (const char *[]){ "", "", "l" }, 'c'), 'a', '%', L'w');
	EITHER(spell(front, (const char *[]){ "", "", "" }, 'p'), NULL, (void *)1, (void *)front);
}

static void combinations(void)
{
	static const char *const flags[] = { "", "-", "+", " ", "#", "0", "'", "+0", "-#", "0 #+" };
	static const char *const amounts[] = { "", "1", "12", ".", ".3", "12.0", "30.20" };
	char front[32];

	for (size_t i = 0; i < sizeof(flags) / sizeof(*flags); i++) {
		for (size_t j = 0; j < sizeof(amounts) / sizeof(*amounts); j++) {
			snprintf(front, sizeof(front), "%s%s", flags[i], amounts[j]);
			each_letter(front);
		}
	}
	setlocale(LC_CTYPE, "C.UTF-8");
	BOTH("%ls %lc [%.3ls] %s", L"\u00e9\u20ac\U0001f600", L'\u20ac', L"\u00e9\u00e9", "\u00e9");
	BOTH("%Lg %Lg %Lf", LDBL_MAX, LDBL_MIN / 8, (long double)-INFINITY);
}
#endif

int main(void)
{
	integers();
	reals();
	strings();
#ifndef PORTABLE
	combinations();
#endif
	return 0;
}
