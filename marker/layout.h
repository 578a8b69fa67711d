/* What the library keeps in a marker, so that no hit has to look at the format. */
#pragma once

#include <tr/mark.h>

#include "marker/session.h"

/* How an argument is taken from a va_list. */
enum take {
	TAKE_NOTHING,
	TAKE_INT,
	TAKE_LONG,
	TAKE_LONG_LONG,
	TAKE_POINTER,
	TAKE_DOUBLE,
	TAKE_LONG_DOUBLE,
	TAKE_STRING,
	TAKE_WIDE_STRING,
};

struct __attribute__((may_alias)) hit_layout {
	uint16_t id;
	uint16_t size; /* of a hit at most, with its head and any stack */
	bool is_plain; /* only numbers of fixed size, and nothing else to do */
	bool has_errno;
	uint8_t actions, counter_rule;
	char types[MARK_MAX_ARGUMENTS + 1];
	uint8_t takes[MARK_MAX_ARGUMENTS + 1];
	/* How much of a string may be read: a length, or -1 minus the argument that gives one. */
	int16_t limits[MARK_MAX_ARGUMENTS];
};

_Static_assert(sizeof(struct hit_layout) <= sizeof(((struct tr_marker *)0)->own),
	       "it fits a marker");
_Static_assert(sizeof(struct hit_layout) <= sizeof(((struct tr_hit *)0)->spare), "it fits a hit");

const struct hit_layout *tr__make_layout(struct tr_marker *marker, struct hit_layout *spare)
	__attribute__((cold));

/* NULL if the marker is off. Until the marker holds its layout, this gives `spare`, filled in. */
static inline const struct hit_layout *layout_of(struct tr_marker *marker, struct hit_layout *spare)
{
	uint32_t state = __atomic_load_n(&marker->state, __ATOMIC_ACQUIRE);

	if (__builtin_expect(state == TR__ON, true))
		return (const struct hit_layout *)marker->own;
	return state == TR__OFF ? NULL : tr__make_layout(marker, spare);
}

static inline const struct mark_rule *layout_counters(const struct hit_layout *layout)
{
	return layout->counter_rule ? &tr__session.memory->rules[layout->counter_rule - 1] : NULL;
}
