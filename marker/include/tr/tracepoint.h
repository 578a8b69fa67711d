/*
 * Tracepoints: typed hooks that probes are attached to at run time. <tr/mark.h> includes this.
 *
 *	TR_TRACEPOINT_DECLARE(order_placed, (int id, const char *who), (id, who));  in a header
 *	TR_TRACEPOINT_DEFINE(order_placed);                                         in one file
 *	tr_trace(order_placed, (42, "ann"));
 *
 * A probe is a function with the same parameters. With none attached, tr_trace() is one branch and
 * does not evaluate its arguments.
 */
#ifndef TR_TRACEPOINT_H
#define TR_TRACEPOINT_H

#include <tr/mark-site.h>

typedef void (*tr_probe)(void);

struct tr_tracepoint {
	/* What a hit calls: nothing, the only probe, or a function that goes through the list. */
	tr_probe call;
	const tr_probe *list; /* ends in NULL; it is replaced, and never changed */
	tr_probe call_list;
	void *own;
};

/* A marker inside a probe, and the tracepoint that it needs the probe attached to. */
struct tr__binding {
	struct tr_marker *marker;
	struct tr_tracepoint *tracepoint;
	tr_probe probe;
	uintptr_t is_attached;
};

TR__API int tr__attach(struct tr_tracepoint *tracepoint, tr_probe probe);
TR__API int tr__detach(struct tr_tracepoint *tracepoint, tr_probe probe);
TR__API void tr__bind(struct tr__binding *first, struct tr__binding *end, int attach);

/* clang-format off */
#ifdef TR_MARK_DISABLE

#define TR_TRACEPOINT_DECLARE(name, parameters, arguments) \
	typedef void (*tr__probe_##name) parameters
#define TR_TRACEPOINT_DEFINE(name) struct tr__nothing
#define tr_trace(name, arguments) \
	do { \
		tr__probe_##name tr__call = 0; \
		if (tr__call) \
			tr__call arguments; \
	} while (0)
static inline int tr__ignore(tr_probe probe) { (void)probe; return 0; }
#define tr_attach(name, probe) tr__ignore(TR__TYPED(name, probe))
#define tr_detach(name, probe) tr__ignore(TR__TYPED(name, probe))
#define TR_PROBE(probe, parameters) TR__PROBE(unused, probe, parameters)
#define tr_mark_tp(tracepoint, probe, provider, ...) \
	TR__MARK(TR__SITE, "m", "", provider, __VA_ARGS__)

#else

/* The linker gathers each program's or library's own bindings between these. */
#ifdef __cplusplus
extern "C" {
#endif
extern struct tr__binding __start_tr_bindings[] __attribute__((weak, visibility("hidden")));
extern struct tr__binding __stop_tr_bindings[] __attribute__((weak, visibility("hidden")));
#ifdef __cplusplus
}
#endif

#define TR_TRACEPOINT_DECLARE(name, parameters, arguments) \
	typedef void (*tr__probe_##name) parameters; \
	TR__API struct tr_tracepoint tr__tracepoint_##name; \
	__attribute__((unused)) static void tr__call_list_##name parameters \
	{ \
		const tr_probe *tr__at = __atomic_load_n(&tr__tracepoint_##name.list, __ATOMIC_ACQUIRE); \
		for (; *tr__at; tr__at++) \
			((tr__probe_##name)*tr__at) arguments; \
	} \
	__attribute__((constructor)) static void tr__bind_##name(void) \
	{ \
		tr__bind(__start_tr_bindings, __stop_tr_bindings, 1); \
	} \
	__attribute__((destructor)) static void tr__unbind_##name(void) \
	{ \
		tr__bind(__start_tr_bindings, __stop_tr_bindings, 0); \
	} \
	struct tr__nothing

#define TR_TRACEPOINT_DEFINE(name) \
	struct tr_tracepoint tr__tracepoint_##name = { 0, 0, (tr_probe)tr__call_list_##name, 0 }

#define tr_trace(name, arguments) \
	do { \
		tr_probe tr__call = __atomic_load_n(&tr__tracepoint_##name.call, __ATOMIC_ACQUIRE); \
		if (__builtin_expect(tr__call != 0, 0)) \
			((tr__probe_##name)tr__call) arguments; \
	} while (0)

/*
 * Both give 0, or else EEXIST, ENOENT or ENOMEM. They may run while other threads hit the
 * tracepoint, but not in a signal handler. A hit that has begun may still call a detached probe.
 */
#define tr_attach(name, probe) tr__attach(&tr__tracepoint_##name, TR__TYPED(name, probe))
#define tr_detach(name, probe) tr__detach(&tr__tracepoint_##name, TR__TYPED(name, probe))

/*
 * Begins a static probe that may have markers. Nothing calls such a function by name, so a compiler
 * would drop a plain one, and its markers with it.
 *
 *	TR_PROBE(log_order, (int id, const char *who))
 *	{
 *		tr_mark_tp(order_placed, log_order, shop, order, "%d by %s", id, who);
 *	}
 */
#define TR_PROBE(probe, parameters) TR__PROBE(used, probe, parameters)

/*
 * tr_mark_tp(tracepoint, probe, provider, name[, format, arguments...]), inside that probe. It has
 * no branch of its own: the probe is attached if, and only if, the marker is on.
 */
#define tr_mark_tp(tracepoint, probe, provider, ...) \
	do { \
		static struct tr_marker tr__marker = TR__MARK(TR__TP_INIT, "m", "", provider, __VA_ARGS__); \
		_Pragma("GCC diagnostic push") /* a gcc built with an old assembler ignores retain */ \
		_Pragma("GCC diagnostic ignored \"-Wattributes\"") \
		static struct tr__binding tr__bound \
			__attribute__((section("tr_bindings"), used, aligned(sizeof(void *)) TR__RETAIN)) = \
			{ &tr__marker, &tr__tracepoint_##tracepoint, (tr_probe)probe, 0 }; \
		_Pragma("GCC diagnostic pop") \
		(void)tr__use_TR_PROBE_to_define_##probe; \
		(void)TR__TYPED(tracepoint, probe); \
		TR__MARK(TR__TP_SITE, "m", "", provider, __VA_ARGS__) \
	} while (0)
#define TR__TP_INIT(kind, names, provider, name, format, checks, takes, count, sdt_count) \
	TR__MARKER_INIT(kind, provider, name, format, names)
#define TR__TP_SITE(kind, names, provider, name, format, checks, takes, count, sdt_count) \
	checks { \
		takes \
		TR__SDT(provider, name, sdt_count); \
		tr__emit(&tr__marker TR__JOIN(TR__EACH_, count)(TR__PASS, TR__PASS)); \
	}

/* Without this, a linker that collects garbage may take the bindings for some. */
#ifdef __has_attribute
#if __has_attribute(retain)
#define TR__RETAIN , retain
#endif
#endif
#ifndef TR__RETAIN
#define TR__RETAIN
#endif

#endif

#define TR__PROBE(use, probe, parameters) \
	enum { tr__use_TR_PROBE_to_define_##probe }; \
	__attribute__((use)) static void probe parameters

/* The compiler checks the probe's type against the tracepoint's. */
#define TR__TYPED(name, probe) ((tr_probe)(1 ? (probe) : (tr__probe_##name)0))
/* clang-format on */

#endif
