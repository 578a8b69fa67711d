#include "reader/trace/marks/fields.h"

#include "base/io.h"

enum {
	PLACE_NOT_KNOWN,
	PLACE_NONE,
	PLACE_FIRST
};

/* Any field may also be called by its number, as those of an SDT marker are. */
static uint32_t find_place(const struct renderer *renderer, const char *wanted)
{
	uint32_t by_number = PLACE_NONE;
	struct field_name name;

	for (size_t i = 0; renderer_field_name(renderer, i, &name); i++) {
		if (streq(name.text, wanted))
			return PLACE_FIRST + i;
		if (streq(path_printf("arg%zu", i + 1).text, wanted))
			by_number = PLACE_FIRST + i;
	}
	return by_number;
}

bool mark_fields_get(struct mark_fields *fields, struct trace *trace, const struct mark *mark,
		     struct pool *pool, const char **value, struct error *err)
{
	const struct renderer *renderer;
	uint32_t *place;

	*value = NULL;
	if (!vec_extend(&fields->places, mark->event + 1))
		return fail_memory(err);
	place = &fields->places.at[mark->event];
	if (*place == PLACE_NONE)
		return true;
	renderer = renderers_get(&fields->renderers, trace, mark->event, err);
	if (!renderer)
		return false;
	*place = *place ?: find_place(renderer, fields->name);
	if (*place == PLACE_NONE)
		return true;
	fields->text.len = 0;
	renderer_field_text(renderer, mark, *place - PLACE_FIRST, &fields->text);
	return (!fields->text.failed && (*value = pool_string(pool, buffer_text(&fields->text)))) ||
	       fail_memory(err);
}

bool mark_fields_check(struct mark_fields *fields, struct trace *trace, const char *keys,
		       struct error *err)
{
	AUTO(buffer_free) struct buffer names = {};
	AUTO(map_free) struct map seen = {};
	struct field_name name;

	vec_each (event, &trace->events) {
		const struct renderer *renderer;

		if (!event_is_marker(event))
			continue;
		renderer = renderers_get(&fields->renderers, trace, event->record.id, err);
		if (!renderer)
			return false;
		if (find_place(renderer, fields->name) != PLACE_NONE)
			return true;
		for (size_t i = 0; renderer_field_name(renderer, i, &name); i++) {
			size_t known = seen.len;

			if (map_number(&seen, (uintptr_t)pool_string(&trace->strings, name.text),
				       0) > known)
				buffer_printf(&names, "%s%s", names.len ? ", " : "", name.text);
		}
	}
	return fail(err, "%s: '%s' is not one of %s, and no marker has such a field%s%s",
		    trace->input.name, fields->name, keys, names.len ? ", only " : "",
		    buffer_text(&names));
}

void mark_fields_free(struct mark_fields *fields)
{
	renderers_free(&fields->renderers);
	vec_free(&fields->places);
	buffer_free(&fields->text);
}
