#include "recorder/core/objects.h"

#include "dso/unwind/cfi_tables.h"
#include "recorder/core/runtime.h"

void object_close_file(struct object *object)
{
	unwind_table_close(object->table);
	object->table = NULL;
	object->tried_table = false;
	mapped_file_close(&object->file);
}

void objects_free(struct objects *objects)
{
	if (objects->host.free)
		objects->host.free(objects->host.context);
	vec_each (object, &objects->all)
		object_close_file(*object);
	vec_free(&objects->all);
	arena_free(&objects->arena);
}

void objects_release(struct objects *objects, struct object *object)
{
	if (!--object->users && objects->host.release)
		objects->host.release(objects->host.context, object);
}

bool objects_restate(struct objects *objects, const struct object *object, struct error *err)
{
	return writer_record(objects->writer,
			     &(struct record){ .type = RECORD_OBJECT, .object = object->record },
			     err);
}

struct object *objects_add(struct objects *objects, const struct object_record *record,
			   struct error *err)
{
	struct object *object = arena_alloc(&objects->arena, sizeof(*object));
	struct record kept = { .type = RECORD_OBJECT, .object = *record };

	kept.object.id = objects->all.len + 1;
	if (!object || !record_keep(&kept, &objects->arena) || !vec_push(&objects->all, object)) {
		error_set_memory(err);
		return NULL;
	}
	*object = (struct object){ .record = kept.object, .file = { .fd = -1, .root = -1 } };
	return objects_restate(objects, object, err) ? object : NULL;
}

struct object *objects_identify(struct objects *objects, const struct mapping *mapping,
				struct error *err)
{
	struct mapping shown = *mapping;

	for (struct runtime *each = objects->runtimes; each; each = each->next)
		if (each->ops->is_announcement && each->ops->is_announcement(mapping))
			shown.name = "//anon";
	return objects->host.identify(objects->host.context, &shown, err);
}

bool objects_announce(struct objects *objects, const struct mapping *mapping,
		      const struct object *object, struct error *err)
{
	for (struct runtime *each = objects->runtimes; each; each = each->next)
		if (each->ops->see_mapping && !each->ops->see_mapping(each, mapping, object))
			return fail_memory(err);
	return true;
}

/* The kernel's own areas, such as [vsyscall] and [uprobes], are anonymous too. */
bool object_is_generated(const struct object *object)
{
	const char *path = object->record.path;

	return object->record.kind == OBJECT_ANONYMOUS &&
	       (path[0] != '[' || starts_with(path, "[anon") || streq(path, "[heap]"));
}

struct unwind_table *object_table(const struct objects *objects, struct object *object,
				  const struct arch *arch)
{
	if (object->tried_table)
		return object->table;
	if (objects->host.open_file)
		objects->host.open_file(objects->host.context, object);
	if (object->file.fd >= 0 && arch)
		object->table = unwind_table_open(object->file.fd, arch);
	if (object->table) {
		struct cfi_tables *cfi = unwind_table_cfi(object->table);

		cfi->path = object->record.path;
		cfi->root = object->file.root;
	}
	object->tried_table = true;
	return object->table;
}
