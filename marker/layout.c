/* Decides on a marker's first hit whether it is on, lays out its fields, and defines it. */
#include "marker/layout.h"

#include <errno.h>
#include <stdio.h>

#include "format/mark_batch.h"
#include "format/mark_format.h"
#include "marker/output.h"

#define MAGIC_SIZE (sizeof(TR__MAGIC) - 1)
/* One more than is kept, to see whether a string was cut. */
#define NO_LIMIT (TR_MARK_STRING_MAX + 1)

static const char *after(const char *text)
{
	return text + strlen(text) + 1;
}

static const char *name_of(const struct tr_marker *marker)
{
	return marker->text + MAGIC_SIZE + 1;
}

static char integer_type(size_t size, bool is_signed)
{
	if (size == 4)
		return is_signed ? TYPE_INT32 : TYPE_UINT32;
	return is_signed ? TYPE_INT64 : TYPE_UINT64;
}

/* An argument that is used twice must be taken the same way. */
static bool set_argument(struct hit_layout *layout, int index, enum take take, char type)
{
	if (index == NO_ARGUMENT)
		return true;
	if (layout->takes[index])
		return layout->takes[index] == take;
	layout->takes[index] = take;
	layout->types[index] = type;
	return true;
}

static bool add_string(struct hit_layout *layout, const struct conversion *conversion)
{
	int index = conversion->argument;
	int limit = conversion->precision < 0 ? NO_LIMIT : MIN(conversion->precision, NO_LIMIT);

	if (conversion->precision_argument != NO_ARGUMENT)
		limit = -1 - conversion->precision_argument;
	if (layout->takes[index] && limit != layout->limits[index]) {
		int other = layout->limits[index];

		/* One copy serves both uses, so it must be known now which needs more of it. */
		if (MIN(limit, other) < 0 && MAX(limit, other) != NO_LIMIT)
			return false;
		limit = MAX(limit, other);
	}
	layout->limits[index] = (int16_t)limit;
	return set_argument(layout, index,
			    conversion->length == LENGTH_LONG ? TAKE_WIDE_STRING : TAKE_STRING,
			    TYPE_STRING);
}

static bool add_conversion(struct hit_layout *layout, const struct conversion *conversion)
{
	bool is_signed = strchr("dic", conversion->letter);
	bool is_longest = conversion->length == LENGTH_LONG_LONG;
	int index = conversion->argument;

	if (index == NO_ARGUMENT)
		return true;
	if (conversion->letter == 's')
		return add_string(layout, conversion);
	if (conversion->letter == 'p')
		return set_argument(layout, index, TAKE_POINTER,
				    integer_type(sizeof(void *), false));
	if (strchr("eEfFgGaA", conversion->letter))
		return is_longest ? set_argument(layout, index, TAKE_LONG_DOUBLE, TYPE_WIDE) :
				    set_argument(layout, index, TAKE_DOUBLE, TYPE_DOUBLE);
	if (conversion->letter == 'c' || conversion->length < LENGTH_LONG)
		return set_argument(layout, index, TAKE_INT, integer_type(sizeof(int), is_signed));
	return is_longest ?
		       set_argument(layout, index, TAKE_LONG_LONG, integer_type(8, is_signed)) :
		       set_argument(layout, index, TAKE_LONG,
				    integer_type(sizeof(long), is_signed));
}

static bool parse_format(struct hit_layout *layout, const char *format)
{
	struct format_scan scan = { .at = format };
	struct conversion conversion;
	size_t skipped;

	do {
		if (!format_next(&scan, &skipped, &conversion) ||
		    !set_argument(layout, conversion.width_argument, TAKE_INT, TYPE_INT32) ||
		    !set_argument(layout, conversion.precision_argument, TAKE_INT, TYPE_INT32) ||
		    !add_conversion(layout, &conversion))
			return false;
		layout->has_errno |= conversion.letter == 'm';
	} while (conversion.letter);
	/* With numbered arguments, one that is left out could not be stepped over. */
	for (size_t i = strlen(layout->types); i < MARK_MAX_ARGUMENTS; i++)
		if (layout->types[i])
			return false;
	return true;
}

static bool apply_rules(struct hit_layout *layout, const char *name)
{
	const struct mark_memory *memory = tr__session.memory;
	bool is_on = false;

	for (uint32_t i = 0; i < MIN(memory->rule_count, MARK_MAX_RULES); i++) {
		const struct mark_rule *rule = &memory->rules[i];

		if (!mark_glob_matches(rule->glob, name))
			continue;
		is_on = true;
		layout->actions |= rule->actions;
		if (rule->counter_count && !layout->counter_rule)
			layout->counter_rule = i + 1;
	}
	return is_on;
}

static size_t field_size(char type)
{
	if (type == TYPE_STRING)
		return sizeof(uint32_t) + TR_MARK_STRING_MAX;
	if (type == TYPE_WIDE)
		return sizeof(struct mark_wide);
	return type == TYPE_INT32 || type == TYPE_UINT32 ? 4 : 8;
}

/* Gives the types of all its fields. */
static void measure(struct hit_layout *layout, char *types)
{
	const struct mark_rule *rule = layout_counters(layout);
	char *end = stpcpy(types, layout->types);
	size_t size = sizeof(struct mark_head);

	if (layout->has_errno)
		*end++ = TYPE_INT32;
	if (layout->counter_rule)
		memset(end, TYPE_UINT64, MIN(rule->counter_count, MARK_MAX_COUNTERS));
	for (const char *type = types; *type; type++)
		size += field_size(*type);
	if (layout->actions & MARK_TAKES_STACK)
		size += sizeof(struct mark_head) + sizeof(struct mark_stack) + MARK_STACK_BYTES;
	layout->size = size;
	layout->is_plain = !strpbrk(types, "sq") && !layout->has_errno && !layout->counter_rule &&
			   !layout->actions && !(tr__session.flags & MARK_HAS_TRIGGERS);
}

/* Processes share definitions, or a long build would use them all up. A race only makes a twin. */
static bool define(const struct mark_definition *head, const char *text, uint16_t *id)
{
	struct mark_memory *memory = tr__session.memory;
	uint32_t size = roundup(sizeof(*head) + head->text_size, 4), at, number;

	for (*id = 0; *id < session_definition_count(); ++*id) {
		const struct mark_definition *known = session_definition(*id);

		if (known && known->text_size == head->text_size &&
		    streq(known->types, head->types) &&
		    memcmp(known->text, text, head->text_size) == 0)
			return true;
	}
	if (head->text_size > MARK_MAX_TEXT || *id == MARK_MAX_DEFINITIONS ||
	    __atomic_load_n(&memory->definition_bytes, __ATOMIC_RELAXED) >
		    sizeof(memory->definitions))
		return false;
	at = __atomic_fetch_add(&memory->definition_bytes, size, __ATOMIC_RELAXED);
	*id = number = __atomic_fetch_add(&memory->definition_count, 1, __ATOMIC_RELAXED);
	if (at + size > sizeof(memory->definitions) || number >= MARK_MAX_DEFINITIONS)
		return false;
	memcpy(mempcpy(memory->definitions + at, head, sizeof(*head)), text, head->text_size);
	/* Orders the definition before this, for session_definition() and the recorder. */
	__atomic_store_n(&memory->definition_at[number], at + 1, __ATOMIC_RELEASE);
	return true;
}

static bool lay_out(const struct tr_marker *marker, struct hit_layout *layout)
{
	const char *name = name_of(marker), *text = name - 1;
	struct mark_definition head = { .text_size = after(after(after(name))) - text };
	bool is_usable;

	if (!tr__session_start() || !apply_rules(layout, name))
		return false;
	is_usable = parse_format(layout, after(name));
	if (is_usable)
		measure(layout, head.types);
	else if (tr__session.mode != SESSION_RECORDER)
		tr__complain("this marker's format cannot be used", name);
	head.actions = is_usable ? layout->actions : MARK_REFUSED;
	head.counter_rule = layout->counter_rule;
	if (define(&head, text, &layout->id))
		return is_usable;
	if (!__atomic_fetch_add(&tr__session.memory->undefined, 1, __ATOMIC_RELAXED) &&
	    tr__session.mode != SESSION_RECORDER)
		tr__complain("there are too many markers, or this one's format is too long", name);
	return false;
}

/*
 * Nobody may wait for another here, who may be the very thread that a handler interrupted. So all
 * who come work the layout out and use their own, and only the first stores it for later hits.
 * A child that is forked during that store never sees its end: there this marker is only slower.
 */
const struct hit_layout *tr__make_layout(struct tr_marker *marker, struct hit_layout *spare)
{
	int saved = errno;
	bool is_on, is_first;

	*spare = (struct hit_layout){};
	is_on = lay_out(marker, spare);
	errno = saved;
	is_first = __atomic_compare_exchange_n(&marker->state, &(uint32_t){ TR__UNKNOWN },
					       is_on ? TR__BUSY : TR__OFF, false, __ATOMIC_ACQUIRE,
					       __ATOMIC_ACQUIRE);
	if (is_first && is_on) {
		memcpy(marker->own, spare, sizeof(*spare));
		/* Orders the layout before this, for hits, which load it with acquire. */
		__atomic_store_n(&marker->state, TR__ON, __ATOMIC_RELEASE);
	}
	return is_on ? spare : NULL;
}

int tr__prepare(struct tr_marker *marker)
{
	struct hit_layout spare;

	return layout_of(marker, &spare) != NULL;
}

/* Another tracer may be counting in the low bits at the same time. */
int tr__decide(volatile uint16_t *semaphore, const struct tr_marker *marker) /* NOLINT */
{
	struct hit_layout unused = {};

	if (tr__session_start() && apply_rules(&unused, name_of(marker)))
		__atomic_fetch_or(semaphore, TR__WANTED, __ATOMIC_RELAXED);
	return __atomic_and_fetch(semaphore, (uint16_t)~TR__UNDECIDED, __ATOMIC_RELAXED) != 0;
}

static bool is_word(const char *text)
{
	return text && *text && !text[strcspn(text, ":,/*? \t\n")];
}

struct tr_marker *tr_marker_new(const char *provider, const char *name, const char *format,
				const char *names)
{
	struct hit_layout layout = {};
	struct tr_marker *marker;
	size_t size;
	char *text;

	names = names ?: "";
	if (!is_word(provider) || !is_word(name) || !format || !parse_format(&layout, format) ||
	    (size = strlen(provider) + strlen(name) + strlen(format) + strlen(names) + 5) >
		    MARK_MAX_TEXT) {
		errno = EINVAL;
		return NULL;
	}
	marker = calloc(1, sizeof(*marker) + MAGIC_SIZE + size);
	if (!marker)
		return NULL;
	marker->text = text = (char *)(marker + 1);
	snprintf(text + MAGIC_SIZE, size, "m%s:%s%c%s%c%s", provider, name, 0, format, 0, names);
	return marker;
}

void tr_marker_free(struct tr_marker *marker)
{
	free(marker);
}
