#include "recorder/runtimes/jvm/names.h"

#include <xxhash.h>

#define OFFSET_BITS 56

struct jvm_name {
	uint64_t offset;
	const struct place *places;
	uint32_t depth;
	uint32_t written_in; /* a segment, plus 1 */
};

uint32_t jvm_names_add(struct jvm_names *names, const struct place *places, size_t depth)
{
	struct jvm_name name = { .depth = depth };
	uint32_t number;

	for (const struct place *each = places; each < places + depth; each++)
		name.offset = XXH3_64bits_withSeed(each->function, strlen(each->function),
						   name.offset + ((uint64_t)each->line << 8));
	name.offset >>= 64 - OFFSET_BITS;
	number = map_get(&names->numbers, name.offset, 0);
	if (number)
		return number;
	name.places = arena_copy(&names->strings.arena, places, depth * sizeof(*places));
	return name.places ? map_intern(&names->numbers, name.offset, 0, &names->all, name) : 0;
}

uint32_t jvm_names_add_plain(struct jvm_names *names, const char *text)
{
	struct place place = PLACE_UNKNOWN;

	place.function = pool_string(&names->strings, text);
	return place.function ? jvm_names_add(names, &place, 1) : 0;
}

static bool write_name(struct jvm_names *names, struct jvm_name *name, struct error *err)
{
	struct writer *writer = names->owner->objects->writer;

	if (name->written_in == writer_segment(writer) + 1)
		return true;
	if (!writer_symbol(writer,
			   &(struct symbol){ .range = range_of(name->offset, 1),
					     .object = names->object->record.id,
					     .places = name->places,
					     .depth = name->depth },
			   err))
		return false;
	name->written_in = writer_segment(writer) + 1;
	return true;
}

bool jvm_names_give(struct jvm_names *names, uint32_t number, struct walked_frame *frame,
		    struct error *err)
{
	static const struct object_record record = { .kind = OBJECT_ANONYMOUS,
						     .flags = OBJECT_EMBEDDED,
						     .path = "[java]" };

	if (!number)
		return fail_memory(err);
	if (!names->object && !(names->object = objects_add(names->owner->objects, &record, err)))
		return false;
	names->object->runtime = names->owner;
	frame->owner = names->object;
	frame->offset = names->all.at[number - 1].offset;
	frame->exact = true;
	return write_name(names, &names->all.at[number - 1], err);
}

bool jvm_names_restate(struct jvm_names *names, uint64_t offset, struct error *err)
{
	uint32_t number = map_get(&names->numbers, offset, 0);

	return !number || write_name(names, &names->all.at[number - 1], err);
}

void jvm_names_clear(struct jvm_names *names)
{
	vec_free(&names->all);
	map_free(&names->numbers);
	pool_free(&names->strings);
}
