/* Uses each of the public macros, in a way that is both C and C++. It prints how many it evaluated.
 */
#include <stdio.h>
#include <tr/mark.h>

TR_TRACEPOINT_DECLARE(placed, (int id, const char *who), (id, who));
TR_TRACEPOINT_DEFINE(placed);
TR_MARKER(all, handle, "%d %lld %g %s", "a,b,c,d");

static int evaluated;

TR_PROBE(on_placed, (int id, const char *who))
{
	tr_mark_tp(placed, on_placed, all, probe, "%d %s", id, who);
}

static inline __attribute__((always_inline)) void inlined(int value)
{
	tr_mark(all, inlined, "%d", value);
}

#ifdef __cplusplus
namespace
{
template <typename T> void generic(T value)
{
	tr_mark(all, generic, "%d", static_cast<int>(value));
}
} // namespace

inline void shared(int value)
{
	[=] { tr_mark(all, lambda, "%d", value); }();
}
#else
static void generic(double value)
{
	tr_mark(all, generic, "%d", (int)value);
}

static void shared(int value)
{
	tr_mark(all, lambda, "%d", value);
}
#endif

static __attribute__((format(printf, 2, 3))) void forward(struct tr_marker *marker,
							  const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	tr_mark_vemit(marker, arguments);
	va_end(arguments);
}

static void by_handle(void)
{
	struct tr_marker *made = tr_marker_new("all", "made", "%s %d", NULL);
	struct tr_hit hit;

	if (tr_mark_reserve(tr_marker_get(all, handle), &hit)) {
		tr_put_int32(&hit, -1);
		tr_put_int64(&hit, 1LL << 40);
		tr_put_double(&hit, 0.5);
		tr_put_string(&hit, "string", 3);
		tr_mark_commit(&hit);
	}
	if (tr_marker_enabled(made))
		tr_mark_emit(made, "direct", 1);
	forward(made, "%s %d", "list", 2);
	tr_marker_free(made);
}

static int scoped(int value)
{
	tr_span(all, scope, "%d", value);
	if (value)
		return value;
	tr_mark(all, unreached);
	return 0;
}

int main(void)
{
	struct {
		unsigned bits : 3;
		char name[4];
		float real;
		short little;
	} odd = { 5, "odd", 1.5F, -2 };

	tr_mark(all, bare);
	tr_mark(all, words, "only words");
	tr_mark(all, odd, "%d %s %g %d %Lg", odd.bits, odd.name, odd.real, odd.little, 2.5L);
	tr_mark_named("id,who", all, named, "%d %s", ++evaluated, "ann");
	tr_mark(all_a, b);
	tr_mark(all, a_b);
	inlined(1);
	inlined(2);
	generic(3);
	generic(4.0);
	shared(5);
	tr_span_begin(all, outer);
	scoped(6);
	tr_span_end(all, outer);
	tr_counter(all, level, 7);
	tr_trace(placed, (++evaluated, "bob"));
	by_handle();
	printf("%d\n", evaluated);
	return 0;
}
