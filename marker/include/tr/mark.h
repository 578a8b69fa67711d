/*
 * Markers: as easy to write as printf, and nearly free.
 *
 *	tr_mark(shop, order, "id %d total %.2f by %s", id, total, name);
 *
 * A hit stores the time and the raw arguments. Text is made later, by `tr script`. A marker that
 * is off costs one branch, and its arguments are not evaluated. With TR_MARK_DISABLE defined, it
 * costs nothing and the library is not needed.
 *
 * Everything here may be used from any thread and from signal handlers, unless it says otherwise,
 * and leaves errno alone. Names that begin with tr__ or TR__ are not for use by programs.
 */
#ifndef TR_MARK_H
#define TR_MARK_H

#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include <tr/mark-site.h>

/* The bytes of a string that are kept. One that is longer is shown to have been cut. */
#define TR_MARK_STRING_MAX 1024

/* tr_mark(provider, name[, format, arguments...]), with a literal format and up to 16 arguments. */
#define tr_mark(provider, ...) TR__MARK(TR__SITE, "m", "", provider, __VA_ARGS__)
/* The same, with names for the arguments: tr_mark_named("id,total", shop, order, "%d %f", ...) */
#define tr_mark_named(names, provider, ...) TR__MARK(TR__SITE, "m", names, provider, __VA_ARGS__)

/* A span ends in the thread where it began, and spans of one name nest. Begin is like tr_mark. */
#define tr_span_begin(provider, ...) TR__MARK(TR__SITE, "b", "", provider, __VA_ARGS__)
#define tr_span_end(provider, name) TR__MARK(TR__SITE, "e", "", provider, name)
/* A span from here to the end of the enclosing block. */
#define tr_span(provider, ...) TR__SPAN(TR__JOIN(tr__span_, __COUNTER__), provider, __VA_ARGS__)

/* The current value of something, as an integer. */
#define tr_counter(provider, name, value)                                                          \
	TR__MARK(TR__SITE, "c", "value", provider, name, "%lld", (long long)(value))

/* Defines a marker at file scope with no call, and fetches its handle. */
#define TR_MARKER(provider, name, format, names)                                                   \
	static struct tr_marker tr__marker_##provider##_0_##name __attribute__((unused)) =         \
		TR__MARKER_INIT("m", provider, name, format, names)
#define tr_marker_get(provider, name) (&tr__marker_##provider##_0_##name)

/* A hit that is being filled in, between tr_mark_reserve() and tr_mark_commit(). Do not move it. */
struct tr_hit {
	unsigned char *at;
	/* Between the two, as side by side they would be loaded as one vector, which stalls. */
	void *own[4];
	const char *types; /* of the fields that are still to come */
	uint32_t spare[23];
};

#ifdef TR_MARK_DISABLE

#define tr_marker_new(provider, name, format, names) ((struct tr_marker *)0)
#define tr_marker_free(marker) ((void)(marker))
#define tr_marker_enabled(marker) ((void)(marker), 0)
#define tr_mark_emit(...) ((void)sizeof(tr__unused(0, __VA_ARGS__)))
#define tr_mark_vemit(marker, arguments) ((void)(marker), (void)(arguments))
#define tr_mark_reserve(marker, hit) ((void)(marker), (void)memset(hit, 0, sizeof(*(hit))), 0)
#define tr_put_string(hit, text, size) ((void)(hit), (void)(text), (void)(size))
#define tr_mark_commit(hit) ((void)(hit))

#else

/*
 * Defines a marker at run time, for language bindings; `names` may be NULL. Gives NULL with errno
 * EINVAL for a name or format that cannot be used, or ENOMEM. These two are not for signal
 * handlers.
 */
TR__API struct tr_marker *tr_marker_new(const char *provider, const char *name, const char *format,
					const char *names);
TR__API void tr_marker_free(struct tr_marker *marker);

static inline int tr_marker_enabled(struct tr_marker *marker)
{
	return __builtin_expect(__atomic_load_n(&marker->state, __ATOMIC_RELAXED) != TR__OFF, 0) &&
	       (__atomic_load_n(&marker->state, __ATOMIC_ACQUIRE) == TR__ON || tr__prepare(marker));
}

/* The arguments are those of the marker's format. The compiler cannot check them. */
TR__API void tr_mark_emit(struct tr_marker *marker, ...);
TR__API void tr_mark_vemit(struct tr_marker *marker, va_list arguments);

/*
 * If this gives nonzero, put each field in turn and then commit. A hit whose fields do not have the
 * types of its format is dropped, and counted. Hits that a thread has open at once must nest.
 */
static inline int tr_mark_reserve(struct tr_marker *marker, struct tr_hit *hit)
{
	return tr_marker_enabled(marker) && tr__reserve(marker, hit);
}

/* At most `size` bytes, and none past a NUL. `text` may be NULL. */
TR__API void tr_put_string(struct tr_hit *hit, const char *text, size_t size);
TR__API void tr_mark_commit(struct tr_hit *hit);

#endif

static inline void tr__put(struct tr_hit *hit, char type, const void *value, size_t size)
{
	/* A capital is the unsigned form. */
	if (__builtin_expect((*hit->types | 0x20) != type, 0)) {
		hit->types = "!";
		return;
	}
	memcpy(hit->at, value, size);
	hit->at += size;
	hit->types++;
}

/* For a conversion that takes an int or an unsigned. */
static inline void tr_put_int32(struct tr_hit *hit, int32_t value)
{
	tr__put(hit, 'i', &value, sizeof(value));
}

/* For one that takes 64 bits, as "%lld" and "%llu" do everywhere. */
static inline void tr_put_int64(struct tr_hit *hit, int64_t value)
{
	tr__put(hit, 'l', &value, sizeof(value));
}

static inline void tr_put_double(struct tr_hit *hit, double value)
{
	tr__put(hit, 'd', &value, sizeof(value));
}

#include <tr/tracepoint.h>

#endif
