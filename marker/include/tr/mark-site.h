/* How the macros of <tr/mark.h> expand. Nothing here is for programs to use. */
#ifndef TR_MARK_SITE_H
#define TR_MARK_SITE_H

#include <stdint.h>

#ifdef __cplusplus
#define TR__API extern "C" __attribute__((visibility("default")))
#else
#define TR__API extern __attribute__((visibility("default")))
#endif

/* Programs have this built in, so its size and its first two members never change. */
struct tr_marker {
	/* Magic, kind, "provider:name", then the format and the names, each behind a NUL. */
	const char *text;
	uint32_t state;
	uint32_t own[23];
};

enum {
	TR__UNKNOWN,
	TR__OFF,
	TR__ON,
	TR__BUSY /* on, but `own` is still being written */
};

#define TR__MAGIC "\177trmark1"
#define TR__TEXT(kind, provider, name, format, names)                                              \
	TR__MAGIC kind #provider ":" #name "\0" format "\0" names
#define TR__MARKER_INIT(kind, provider, name, format, names)                                       \
	{                                                                                          \
		TR__TEXT(kind, provider, name, format, names), TR__UNKNOWN,                        \
		{                                                                                  \
			0                                                                          \
		}                                                                                  \
	}

/*
 * A site tests one 16-bit word, which is also its SDT semaphore: other tracers count up from the
 * bottom, and we use two high bits. It starts as undecided, so the first hit asks the library.
 * The top bit stays clear: to the kernel's uprobes the word is signed, and must not be negative.
 */
#define TR__UNDECIDED 0x4000
#define TR__WANTED 0x2000

struct tr_hit;

TR__API int tr__decide(volatile uint16_t *semaphore, const struct tr_marker *marker)
	__attribute__((cold));
TR__API int tr__prepare(struct tr_marker *marker) __attribute__((cold));
TR__API int tr__reserve(struct tr_marker *marker, struct tr_hit *hit);
TR__API void tr__emit(struct tr_marker *marker, ...);

/* These are never defined: one is never evaluated, and the other stops the build. */
TR__API int tr__unused(int first, ...);
TR__API void tr__refuse(void)
#if defined(__has_attribute)
#if __has_attribute(__error__)
	__attribute__((__error__("a marker's format must not have %n")))
#endif
#endif
	;

static inline __attribute__((format(printf, 1, 2))) void tr__check_format(const char *format, ...)
{
	(void)format;
}

/* clang-format off */
#define TR__JOIN(a, b) TR__JOIN_(a, b)
#define TR__JOIN_(a, b) a##b
#define TR__QUOTE(a) TR__QUOTE_(a)
#define TR__QUOTE_(a) #a
#define TR__FIRST(first, ...) first

/* How many arguments follow a name and a format; x if there is no format. */
#define TR__COUNT(...) \
	TR__COUNT_(__VA_ARGS__, 16, 15, 14, 13, 12, 11, 10, 9, 8, 7, 6, 5, 4, 3, 2, 1, 0, x, ~)
#define TR__COUNT_(name, format, a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, count, ...) count
#define TR__SHAPE(...) \
	TR__COUNT_(__VA_ARGS__, n, n, n, n, n, n, n, n, n, n, n, n, n, n, n, n, 0, x, ~)

/* Each argument is evaluated once, into a variable that is numbered from the last. */
#ifdef __cplusplus
#define TR__TAKE(n, value) auto tr__##n = (value);
extern "C++" {
template <typename T> struct tr__type { static const int size = sizeof(T); };
template <> struct tr__type<char> { static const int size = (char)-1 < 0 ? -1 : 1; };
template <> struct tr__type<signed char> { static const int size = -1; };
template <> struct tr__type<short> { static const int size = -2; };
template <> struct tr__type<int> { static const int size = -4; };
template <> struct tr__type<long> { static const int size = -(int)sizeof(long); };
template <> struct tr__type<long long> { static const int size = -8; };
template <typename T> __attribute__((always_inline)) inline T tr__narrow(T value) { return value; }
__attribute__((always_inline)) inline int tr__narrow(long double) { return 0; }
}
#define TR__NARROW(variable) tr__narrow(variable)
#define TR__SIZE(variable) tr__type<decltype(variable)>::size
#else
#define TR__TAKE(n, value) __extension__ __auto_type tr__##n = 1 ? (value) : 0;
#define TR__SIZE(variable) \
	(_Generic(variable, int: -1, long: -1, long long: -1, default: 1) * (int)sizeof(variable))
#define TR__NARROW(variable) _Generic(variable, long double: 0, default: variable)
#endif

#define TR__TAKE_1(a) TR__TAKE(1, a)
#define TR__TAKE_2(a, ...) TR__TAKE(2, a) TR__TAKE_1(__VA_ARGS__)
#define TR__TAKE_3(a, ...) TR__TAKE(3, a) TR__TAKE_2(__VA_ARGS__)
#define TR__TAKE_4(a, ...) TR__TAKE(4, a) TR__TAKE_3(__VA_ARGS__)
#define TR__TAKE_5(a, ...) TR__TAKE(5, a) TR__TAKE_4(__VA_ARGS__)
#define TR__TAKE_6(a, ...) TR__TAKE(6, a) TR__TAKE_5(__VA_ARGS__)
#define TR__TAKE_7(a, ...) TR__TAKE(7, a) TR__TAKE_6(__VA_ARGS__)
#define TR__TAKE_8(a, ...) TR__TAKE(8, a) TR__TAKE_7(__VA_ARGS__)
#define TR__TAKE_9(a, ...) TR__TAKE(9, a) TR__TAKE_8(__VA_ARGS__)
#define TR__TAKE_10(a, ...) TR__TAKE(10, a) TR__TAKE_9(__VA_ARGS__)
#define TR__TAKE_11(a, ...) TR__TAKE(11, a) TR__TAKE_10(__VA_ARGS__)
#define TR__TAKE_12(a, ...) TR__TAKE(12, a) TR__TAKE_11(__VA_ARGS__)
#define TR__TAKE_13(a, ...) TR__TAKE(13, a) TR__TAKE_12(__VA_ARGS__)
#define TR__TAKE_14(a, ...) TR__TAKE(14, a) TR__TAKE_13(__VA_ARGS__)
#define TR__TAKE_15(a, ...) TR__TAKE(15, a) TR__TAKE_14(__VA_ARGS__)
#define TR__TAKE_16(a, ...) TR__TAKE(16, a) TR__TAKE_15(__VA_ARGS__)

/* Applies `first` to the highest number, and `next` to each of the others. */
#define TR__EACH_0(first, next)
#define TR__EACH_1(first, next) first(1)
#define TR__EACH_2(first, next) first(2) TR__EACH_1(next, next)
#define TR__EACH_3(first, next) first(3) TR__EACH_2(next, next)
#define TR__EACH_4(first, next) first(4) TR__EACH_3(next, next)
#define TR__EACH_5(first, next) first(5) TR__EACH_4(next, next)
#define TR__EACH_6(first, next) first(6) TR__EACH_5(next, next)
#define TR__EACH_7(first, next) first(7) TR__EACH_6(next, next)
#define TR__EACH_8(first, next) first(8) TR__EACH_7(next, next)
#define TR__EACH_9(first, next) first(9) TR__EACH_8(next, next)
#define TR__EACH_10(first, next) first(10) TR__EACH_9(next, next)
#define TR__EACH_11(first, next) first(11) TR__EACH_10(next, next)
#define TR__EACH_12(first, next) first(12) TR__EACH_11(next, next)
#define TR__EACH_13(first, next) first(13) TR__EACH_12(next, next)
#define TR__EACH_14(first, next) first(14) TR__EACH_13(next, next)
#define TR__EACH_15(first, next) first(15) TR__EACH_14(next, next)
#define TR__EACH_16(first, next) first(16) TR__EACH_15(next, next)
#define TR__PASS(n) , tr__##n

/* An SDT note has at most 12 arguments. That of a marker with more has none. */
#define TR__SDT_COUNT(...) \
	TR__COUNT_(__VA_ARGS__, 0, 0, 0, 0, 12, 11, 10, 9, 8, 7, 6, 5, 4, 3, 2, 1, 0, 0, ~)
#define TR__SPELL_FIRST(n) "%c[size" #n "]@%[value" #n "]"
#define TR__SPELL_NEXT(n) " " TR__SPELL_FIRST(n)
#define TR__OPERAND(n) , [size##n] "n"(TR__SIZE(TR__SHOWN(tr__##n))), [value##n] \
	TR__ANYWHERE(TR__SHOWN(tr__##n))

#if __SIZEOF_POINTER__ == 8
#define TR__ADDRESS ".8byte "
#define TR__ANYWHERE "nor"
#define TR__SHOWN(variable) TR__NARROW(variable) /* no register holds a long double: it shows as 0 */
#else
#define TR__ADDRESS ".4byte "
#define TR__ANYWHERE "no" /* a note cannot name a pair of registers */
#define TR__SHOWN(variable) variable
#endif
#ifdef __s390__
#define TR__NOP "nopr %%r0"
#else
#define TR__NOP "nop"
#endif

/* One copy for each program or library, however many files have this. */
#define TR__ONCE(symbol, section, flags, group, contents) \
	".ifndef " symbol "\n" \
	".pushsection " section ",\"" flags "G\",\"progbits\"," group ",comdat\n" \
	".weak " symbol "\n.hidden " symbol "\n" contents ".size " symbol ", . - " symbol "\n" \
	".popsection\n.endif\n"

/*
 * The assembler defines the semaphore, so that it has one name however the site is inlined. In a
 * template g++ drops assembler labels, so there the name is one that it mangles from two hashes.
 */
#if defined(__cplusplus) && !defined(__clang__)
extern "C++" {
template <int, int> struct __attribute__((visibility("hidden"))) tr__semaphore {
	static volatile uint16_t word;
};
constexpr int tr__hash(const char *text, uint32_t factor, uint32_t sum = 1)
{
	return *text ? tr__hash(text + 1, factor, (sum ^ (uint8_t)*text) * factor) : (int)(sum >> 1);
}
}
#define TR__HASH(provider, name, factor) tr__hash(#provider ":" #name, factor)
#define TR__WORD(provider, name) \
	(tr__semaphore<TR__HASH(provider, name, 16777619), TR__HASH(provider, name, 2654435761)>::word)
#define TR__SEMAPHORE(provider, name) "_ZN13tr__semaphoreILi%c[a]ELi%c[b]EE4wordE"
#define TR__SEMAPHORE_OPERANDS(provider, name) \
	[a] "n"(+tr__constant<TR__HASH(provider, name, 16777619)>::value), \
	[b] "n"(+tr__constant<TR__HASH(provider, name, 2654435761)>::value)
extern "C++" { template <int n> struct tr__constant { enum { value = n }; }; }
#define TR__DECLARE_SEMAPHORE(provider, name)
#else
#define TR__WORD(provider, name) tr__semaphore_##provider##_0_##name
#define TR__SEMAPHORE(provider, name) "tr__semaphore." #provider "." #name
#define TR__SEMAPHORE_OPERANDS(provider, name) "n"(0)
#define TR__DECLARE_SEMAPHORE(provider, name) \
	_Pragma("GCC diagnostic push") TR__HUSH \
	extern volatile uint16_t TR__WORD(provider, name) \
		__asm__(TR__SEMAPHORE(provider, name)) __attribute__((visibility("hidden"))); \
	_Pragma("GCC diagnostic pop")
#endif
#ifdef __clang__
#define TR__HUSH _Pragma("GCC diagnostic ignored \"-Wundefined-internal\"")
#else
#define TR__HUSH _Pragma("GCC diagnostic ignored \"-Wredundant-decls\"") \
	_Pragma("GCC diagnostic ignored \"-Wnested-externs\"")
#endif

/* ThreadSanitizer takes a volatile load for a race. Elsewhere, sites keep the plain one. */
#ifdef __SANITIZE_THREAD__
#define TR__LOAD(word) __atomic_load_n(&(word), __ATOMIC_RELAXED)
#elif defined(__has_feature)
#if __has_feature(thread_sanitizer)
#define TR__LOAD(word) __atomic_load_n(&(word), __ATOMIC_RELAXED)
#endif
#endif
#ifndef TR__LOAD
#define TR__LOAD(word) (word)
#endif

#define TR__DEFINE_SEMAPHORE(symbol) \
	TR__ONCE(symbol, ".probes", "aw", symbol, \
		 ".balign 2\n" symbol ": .2byte " TR__QUOTE(TR__UNDECIDED) "\n")

#define TR__SDT(provider, name, count) \
	__asm__ volatile("990: " TR__NOP "\n" \
		".pushsection .note.stapsdt,\"?\",\"note\"\n.balign 4\n" \
		".4byte 8, 992f - 991f, 3\n.asciz \"stapsdt\"\n" \
		"991: " TR__ADDRESS "990b, _.stapsdt.base, " TR__SEMAPHORE(provider, name) "\n" \
		".asciz \"" #provider "\"\n.asciz \"" #name "\"\n" \
		".asciz \"" TR__JOIN(TR__EACH_, count)(TR__SPELL_FIRST, TR__SPELL_NEXT) "\"\n" \
		"992: .balign 4\n.popsection\n" \
		TR__ONCE("_.stapsdt.base", ".stapsdt.base", "a", ".stapsdt.base", \
			 "_.stapsdt.base: .byte 0\n") \
		TR__DEFINE_SEMAPHORE(TR__SEMAPHORE(provider, name)) \
		: : TR__SEMAPHORE_OPERANDS(provider, name) \
		    TR__JOIN(TR__EACH_, count)(TR__OPERAND, TR__OPERAND))

#define TR__CHECK(...) \
	if (0) \
		tr__check_format(__VA_ARGS__); \
	if (__builtin_constant_p(TR__HAS_N(TR__FIRST(__VA_ARGS__, ~))) && \
	    TR__HAS_N(TR__FIRST(__VA_ARGS__, ~))) \
		tr__refuse();
/* Only the plain spellings can be seen from here. The library refuses all, on the first hit. */
#define TR__HAS_N(format) \
	(TR__HAS(format, "n") || TR__HAS(format, "hn") || TR__HAS(format, "hhn") || \
	 TR__HAS(format, "ln") || TR__HAS(format, "lln") || TR__HAS(format, "zn"))
#define TR__HAS(format, end) \
	(TR__FIND(format, "%" end) && !TR__FIND(format, "%%" end))
#ifndef __clang__
#define TR__FIND __builtin_strstr
#elif defined(__OPTIMIZE__)
/* To clang the builtin has side effects, so it is never constant. This is, once it is optimized. */
TR__API char *tr__find(const char *, const char *) __asm__("strstr") __attribute__((pure));
#define TR__FIND tr__find
#else
#define TR__FIND(text, part) 0
#endif

/* Calls site(kind, names, provider, name, format, checks, takes, count, count for SDT). */
#define TR__MARK(site, kind, names, provider, ...) \
	TR__JOIN(TR__MARK_, TR__SHAPE(__VA_ARGS__))(site, kind, names, provider, __VA_ARGS__)
#define TR__MARK_x(site, kind, names, provider, name) site(kind, names, provider, name, "", , , 0, 0)
#define TR__MARK_0(site, kind, names, provider, name, format) \
	site(kind, names, provider, name, format, TR__CHECK(" " format), , 0, 0)
#define TR__MARK_n(site, kind, names, provider, name, format, ...) \
	site(kind, names, provider, name, format, TR__CHECK(format, __VA_ARGS__), \
	     TR__JOIN(TR__TAKE_, TR__COUNT(~, ~, __VA_ARGS__))(__VA_ARGS__), \
	     TR__COUNT(~, ~, __VA_ARGS__), TR__SDT_COUNT(~, ~, __VA_ARGS__))

#ifdef TR_MARK_DISABLE

#define TR__SITE(kind, names, provider, name, format, checks, takes, count, sdt_count) \
	do { checks } while (0)
#define TR__SPAN(variable, provider, ...) TR__MARK(TR__SITE, "b", "", provider, __VA_ARGS__)

#else

#define TR__SITE(kind, names, provider, name, format, checks, takes, count, sdt_count) \
	do { \
		TR__DECLARE_SEMAPHORE(provider, name) \
		checks \
		if (__builtin_expect(TR__LOAD(TR__WORD(provider, name)) != 0, 0)) { \
			static struct tr_marker tr__marker = \
				TR__MARKER_INIT(kind, provider, name, format, names); \
			if (!(TR__LOAD(TR__WORD(provider, name)) & TR__UNDECIDED) || \
			    tr__decide(&TR__WORD(provider, name), &tr__marker)) { \
				takes \
				TR__SDT(provider, name, sdt_count); \
				tr__emit(&tr__marker TR__JOIN(TR__EACH_, count)(TR__PASS, TR__PASS)); \
			} \
		} \
	} while (0)

static inline void tr__end_span(struct tr_marker **end)
{
	if (__builtin_expect(*end != 0, 0))
		tr__emit(*end);
}

/* Among the things done for a beginning that is on, this one arms the end. */
#define TR__SPAN(variable, provider, ...) \
	__attribute__((cleanup(tr__end_span), unused)) struct tr_marker *variable = 0; \
	{ \
		struct tr_marker **tr__end = &variable; \
		TR__MARK(TR__SPAN_SITE, "b", "", provider, __VA_ARGS__); \
	} \
	(void)0
#define TR__SPAN_SITE(kind, names, provider, name, format, checks, takes, count, sdt_count) \
	TR__SITE(kind, names, provider, name, format, TR__GROUP(checks), \
		 TR__GROUP(takes TR__ARM(provider, name)), count, sdt_count)
#define TR__ARM(provider, name) \
	static struct tr_marker tr__ending = TR__MARKER_INIT("e", provider, name, "", ""); \
	*tr__end = &tr__ending;
#define TR__GROUP(...) __VA_ARGS__

#endif
/* clang-format on */

#endif
