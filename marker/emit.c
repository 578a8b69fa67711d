/* The ways in which a hit's fields get into a block. */
#include <errno.h>
#include <math.h>
#include <wchar.h>

#include "format/mark_batch.h"
#include "format/mark_format.h"
#include "marker/actions.h"
#include "marker/blocks.h"

/* What the library keeps in a struct tr_hit. */
struct __attribute__((may_alias)) open_hit {
	struct level *level;
	const struct layout *layout;
	int error; /* errno when it began */
};

_Static_assert(sizeof(struct open_hit) <= sizeof(((struct tr_hit *)0)->own), "it fits a hit");

union argument {
	long long integer;
	double real;
	long double wide;
	const void *pointer;
};

static unsigned char *put_text_head(unsigned char *head, size_t len, uint32_t flags)
{
	uint32_t word = len | flags;

	memcpy(head, &word, sizeof(word));
	return head + sizeof(word) + roundup(len, 4);
}

static unsigned char *put_string(unsigned char *at, const char *text, size_t limit)
{
	size_t len = text ? strnlen(text, MIN(limit, TR_MARK_STRING_MAX + 1)) : 0;
	uint32_t flags = text ? 0 : MARK_STRING_NULL;

	if (len > TR_MARK_STRING_MAX) {
		flags = MARK_STRING_CUT;
		/* Not in the middle of a UTF-8 character. */
		for (len--; len > TR_MARK_STRING_MAX - 3 && (text[len] & 0xc0) == 0x80;)
			len--;
	}
	if (len)
		memcpy(at + sizeof(uint32_t), text, len);
	return put_text_head(at, len, flags);
}

/* As UTF-8. The limit is in bytes, as printf's precision is. */
static unsigned char *put_wide_string(unsigned char *at, const wchar_t *text, size_t limit)
{
	unsigned char *to = at + sizeof(uint32_t);
	size_t len = 0;

	for (; text && len < limit && *text; text++) {
		unsigned char bytes[4];
		size_t size = utf8_encode(*text, bytes);

		if (len + size > limit)
			break;
		if (len + size > TR_MARK_STRING_MAX)
			return put_text_head(at, len, MARK_STRING_CUT);
		memcpy(to + len, bytes, size);
		len += size;
	}
	return put_text_head(at, len, text ? 0 : MARK_STRING_NULL);
}

static unsigned char *put_long_double(unsigned char *at, long double value)
{
	struct mark_wide wide = { .flags = signbit(value) ? MARK_WIDE_NEGATIVE : 0 };
	int exponent;

	if (isfinite(value)) {
		value = frexpl(wide.flags ? -value : value, &exponent);
		wide.exponent = exponent;
		for (size_t i = 0; i < ARRAY_SIZE(wide.fraction); i++) {
			value *= 0x1p32L;
			wide.fraction[i] = (uint32_t)value;
			value -= wide.fraction[i];
		}
	} else {
		wide.flags |= isnan(value) ? MARK_WIDE_NAN : MARK_WIDE_INFINITE;
	}
	return mempcpy(at, &wide, sizeof(wide));
}

static inline unsigned char *put_integer(unsigned char *at, long long value, size_t size)
{
	int32_t narrow = (int32_t)value;

	if (size == sizeof(narrow))
		memcpy(at, &narrow, sizeof(narrow));
	else
		memcpy(at, &value, sizeof(value));
	return at + size;
}

static inline __attribute__((always_inline)) void emit_plain(const struct layout *layout,
							     va_list *arguments)
{
	uint64_t now;
	struct level *level = level_enter(layout->id, layout->size, &now);
	unsigned char *at;

	if (!level)
		return;
	at = put_head(level->at, layout->id, layout->size, now);
	for (const uint8_t *take = layout->takes; *take; take++) {
		if (*take == TAKE_INT) {
			at = put_integer(at, va_arg(*arguments, int), sizeof(int));
		} else if (*take == TAKE_DOUBLE) {
			memcpy(at, &(double){ va_arg(*arguments, double) }, sizeof(double));
			at += sizeof(double);
		} else if (*take == TAKE_LONG_LONG) {
			at = put_integer(at, va_arg(*arguments, long long), sizeof(long long));
		} else { /* a pointer is passed as a long is */
			at = put_integer(at, va_arg(*arguments, long), sizeof(long));
		}
	}
	level_commit(level, at);
}

static void take_argument(enum take take, va_list *arguments, union argument *argument)
{
	if (take == TAKE_INT)
		argument->integer = va_arg(*arguments, int); /* NOLINT(bugprone-branch-clone) */
	else if (take == TAKE_LONG || take == TAKE_POINTER)
		argument->integer = va_arg(*arguments, long);
	else if (take == TAKE_LONG_LONG)
		argument->integer = va_arg(*arguments, long long);
	else if (take == TAKE_DOUBLE)
		argument->real = va_arg(*arguments, double);
	else if (take == TAKE_LONG_DOUBLE)
		argument->wide = va_arg(*arguments, long double);
	else
		argument->pointer = va_arg(*arguments, const void *);
}

static unsigned char *put_argument(unsigned char *at, const struct layout *layout,
				   const union argument *arguments, size_t index)
{
	union argument argument = arguments[index];
	int limit = layout->limits[index];
	char type = layout->types[index];

	if (type == TYPE_STRING) {
		/* A negative precision is none, and as a size it is as good as none. */
		size_t most = limit < 0			 ? (size_t)arguments[-1 - limit].integer :
			      limit > TR_MARK_STRING_MAX ? SIZE_MAX :
							   (size_t)limit;

		return layout->takes[index] == TAKE_STRING ?
			       put_string(at, argument.pointer, most) :
			       put_wide_string(at, argument.pointer, most);
	}
	if (type == TYPE_WIDE)
		return put_long_double(at, argument.wide);
	if (type == TYPE_DOUBLE)
		return mempcpy(at, &argument.real, sizeof(double));
	return put_integer(at, argument.integer, type == TYPE_INT32 || type == TYPE_UINT32 ? 4 : 8);
}

static inline bool begin_hit(const struct layout *layout, struct tr_hit *hit)
{
	struct open_hit *open = (struct open_hit *)hit->own;
	uint64_t now;

	if (!layout->is_plain) {
		open->error = errno;
		if (!tr__passes_triggers(layout)) {
			char kind = session_definition(layout->id)->text[0];

			if (kind == 'b' || kind == 'e')
				note_gap();
			return false;
		}
	}
	open->layout = layout;
	open->level = level_enter(layout->id, layout->size, &now);
	if (!open->level)
		return false;
	hit->at = put_head(open->level->at, layout->id, layout->size, now);
	hit->types = layout->types;
	return true;
}

/* Adds the fields that are the library's to fill, and corrects the size. */
static void finish_hit(const struct open_hit *open, unsigned char *at, struct caller caller)
{
	const struct layout *layout = open->layout;
	unsigned char *start = open->level->at;
	struct mark_head head;
	int saved = errno;

	if (layout->has_errno)
		at = put_integer(at, open->error, sizeof(int));
	if (layout->counter_rule)
		at = tr__put_counters(at, layout_counters(layout));
	memcpy(&head, start, sizeof(head));
	put_head(start, head.id, at - start, head.time_low);
	if (layout->actions & MARK_TAKES_STACK)
		at = tr__put_stack(at, head.time_low, caller);
	level_commit(open->level, at);
	errno = saved;
}

static __attribute__((noinline)) void emit_general(const struct layout *layout, va_list *list,
						   struct caller caller)
{
	union argument arguments[MARK_MAX_ARGUMENTS];
	struct tr_hit hit;
	size_t count = 0;

	if (!begin_hit(layout, &hit))
		return;
	for (; layout->takes[count]; count++)
		take_argument(layout->takes[count], list, &arguments[count]);
	for (size_t i = 0; i < count; i++)
		hit.at = put_argument(hit.at, layout, arguments, i);
	finish_hit((struct open_hit *)hit.own, hit.at, caller);
}

void tr__emit(struct tr_marker *marker, ...)
{
	struct layout spare;
	const struct layout *layout = layout_of(marker, &spare);
	va_list arguments;

	if (!layout)
		return;
	va_start(arguments, marker);
	if (__builtin_expect(layout->is_plain, true))
		emit_plain(layout, &arguments);
	else
		emit_general(layout, &arguments, THIS_CALLER);
	va_end(arguments);
}

void tr_mark_emit(struct tr_marker *marker, ...) __attribute__((alias("tr__emit")));

void tr_mark_vemit(struct tr_marker *marker, va_list arguments)
{
	struct layout spare;
	const struct layout *layout = layout_of(marker, &spare);
	va_list copy;

	if (!layout)
		return;
	va_copy(copy, arguments);
	if (layout->is_plain)
		emit_plain(layout, &copy);
	else
		emit_general(layout, &copy, THIS_CALLER);
	va_end(copy);
}

int tr__reserve(struct tr_marker *marker, struct tr_hit *hit)
{
	const struct layout *layout = layout_of(marker, (struct layout *)hit->spare);

	return layout && begin_hit(layout, hit);
}

void tr_put_string(struct tr_hit *hit, const char *text, size_t size)
{
	if (*hit->types != TYPE_STRING) {
		hit->types = "!";
		return;
	}
	hit->at = put_string(hit->at, text, size);
	hit->types++;
}

void tr_mark_commit(struct tr_hit *hit)
{
	const struct open_hit *open = (struct open_hit *)hit->own;

	if (__builtin_expect(*hit->types, false)) {
		count_lost(open->layout->id);
		level_leave();
	} else if (__builtin_expect(open->layout->is_plain, true)) {
		level_commit(open->level, hit->at);
	} else {
		finish_hit(open, hit->at, THIS_CALLER);
	}
}
