#include "recorder/core/objects.h"

#include <xxhash.h>

#include "base/io.h"
#include "base/parking.h"
#include "dso/elf/file.h"
#include "recorder/runtimes/jit/home.h"
#include "recorder/runtimes/jit/jit.h"

/* Files stay open between processes, so that a build's compiler is parsed only once. */
#define MOST_OPEN_FILES 256
#define DELETED " (deleted)"

void objects_init(struct objects *objects, struct writer *writer)
{
	struct stat root = {};

	stat("/", &root);
	*objects = (struct objects){ .writer = writer, .root_device = root.st_dev };
	mounts_read(&objects->mounts);
}

static void close_file(struct objects *objects, struct object *object)
{
	unwind_table_close(object->table);
	object->table = NULL;
	object->tried_table = false;
	objects->open_files -= object->file.fd >= 0;
	mapped_file_close(&object->file);
}

void objects_free(struct objects *objects)
{
	jit_free(objects->jit);
	vec_each (object, &objects->all)
		close_file(objects, *object);
	vec_free(&objects->all);
	map_free(&objects->by_inode);
	map_free(&objects->by_name);
	arena_free(&objects->arena);
	mounts_free(&objects->mounts);
}

static void adopt_file(struct objects *objects, struct object *object, struct mapped_file *file)
{
	if (objects->open_files >= MAX(MOST_OPEN_FILES, 2 * objects->busy_files)) {
		vec_each (other, &objects->all)
			if (!(*other)->users && (*other)->record.kind == OBJECT_FILE)
				close_file(objects, *other);
		objects->busy_files = objects->open_files;
	}
	close_file(objects, object);
	if (object->record.kind == OBJECT_FILE && !starts_with(object->record.path, "/memfd:"))
		mounts_let_go(&objects->mounts, file);
	object->file = *file;
	object->file.fd = park(take_fd(&file->fd));
	object->file.root = park(take_fd(&file->root));
	objects->open_files++;
}

void objects_release(struct objects *objects, struct object *object)
{
	/* An open file would keep anyone from unmounting its file system. */
	if (!--object->users && !objects->elsewhere && object->record.kind == OBJECT_FILE &&
	    !object->file.is_copy &&
	    (object->file.stamp.device != objects->root_device || object->file.root >= 0))
		close_file(objects, object);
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
		error_set(err, "out of memory");
		return NULL;
	}
	*object = (struct object){ .record = kept.object, .file = { .fd = -1, .root = -1 } };
	return objects_restate(objects, object, err) ? object : NULL;
}

static struct object *remember(struct map *map, uint64_t a, uint64_t b, struct object *object,
			       struct error *err)
{
	if (!object || map_put_pointer(map, a, b, object))
		return object;
	error_set(err, "out of memory");
	return NULL;
}

/* For what has no file to tell its versions apart. */
static struct object *find_by_name(struct objects *objects, const struct object_record *record,
				   struct error *err)
{
	const struct cookie *build_id = &record->identity.cookies.build_id;
	uint64_t a = XXH3_64bits_withSeed(record->path, strlen(record->path), record->kind);
	uint64_t b = XXH3_64bits(build_id->bytes, build_id->len);

	return map_get_pointer(&objects->by_name, a, b) ?:
		       remember(&objects->by_name, a, b, objects_add(objects, record, err), err);
}

static struct object *add_file(struct objects *objects, struct object_record record,
			       struct mapped_file *file, struct error *err)
{
	AUTO(elf_file_close) struct elf_file elf = {};
	struct object *object;
	struct error ignored;

	/* Code that a JIT writes through a file is as nameless as any other that it writes. */
	if (!elf_file_open(&elf, file->fd, &ignored))
		return find_by_name(
			objects,
			&(struct object_record){ .kind = OBJECT_ANONYMOUS, .path = record.path },
			err);
	record.identity.size = file->stamp.size;
	record.identity.mtime_ns = file->stamp.mtime_ns;
	record.identity.cookies.build_id = elf.build_id;
	record.loads = elf.loads;
	object = objects_add(objects, &record, err);
	if (object)
		adopt_file(objects, object, file);
	return object;
}

static struct object *find_vdso(struct objects *objects, const struct mapping *mapping,
				struct error *err)
{
	struct object_record record = { .kind = OBJECT_VDSO,
					.flags = OBJECT_EMBEDDED,
					.path = "[vdso]" };
	bool is_narrow = mapping->range.start <= UINT32_MAX;
	struct object *known = map_get_pointer(&objects->by_name, OBJECT_VDSO, is_narrow);
	AUTO(mapped_file_close) struct mapped_file file = { .fd = -1, .root = -1 };

	if (known)
		return known;
	file.fd = mapping_copy_vdso(mapping);
	if (file.fd < 0 || !stamp_take(file.fd, &file.stamp))
		return find_by_name(objects, &record, err);
	return remember(&objects->by_name, OBJECT_VDSO, is_narrow,
			add_file(objects, record, &file, err), err);
}

static bool same_version(const struct stamp *a, const struct stamp *b)
{
	return a->device == b->device && a->generation == b->generation && a->size == b->size &&
	       a->mtime_ns == b->mtime_ns && a->ctime_ns == b->ctime_ns;
}

/* While a file is held open, no other can be given its inode number. */
static bool is_still_open(const struct object *object, const struct mapping *mapping)
{
	return object && object->file.fd >= 0 && !object->file.is_copy &&
	       stamp_holds(parked_borrow(object->file.fd), &object->file.stamp) &&
	       !mapping_is_outdated(mapping, &object->file.stamp) &&
	       !cookie_contradicts(&mapping->build_id, &object->record.identity.cookies.build_id);
}

static struct object *find_file(struct objects *objects, const struct mapping *mapping,
				struct error *err)
{
	struct object *known = map_get_pointer(&objects->by_inode, mapping->device, mapping->inode);
	AUTO(mapped_file_close) struct mapped_file file = { .fd = -1, .root = -1 };
	struct path path = path_printf("%s", mapping->name);
	struct object_record record = { .kind = OBJECT_FILE, .path = path.text };
	struct object *object;
	bool is_proven;

	if (is_still_open(known, mapping))
		return known;
	is_proven = mapping_open_file(mapping, &file);
	if (ends_with(path.text, DELETED) && !(is_proven && file.stamp.links))
		path.text[strlen(path.text) - strlen(DELETED)] = '\0';
	if (!is_proven) {
		record.flags = OBJECT_UNPROVEN;
		record.identity.cookies.build_id = mapping->build_id;
		return find_by_name(objects, &record, err);
	}
	if (known && (known->file.fd < 0 || known->file.is_copy) &&
	    same_version(&known->file.stamp, &file.stamp)) {
		if (known->file.fd < 0)
			adopt_file(objects, known, &file);
		return known;
	}
	object = add_file(objects, record, &file, err);
	if (!object || !mapping->inode || object->record.kind != OBJECT_FILE)
		return object;
	return remember(&objects->by_inode, mapping->device, mapping->inode, object, err);
}

static bool sight_generated(struct objects *objects, const struct mapping *mapping,
			    struct error *err)
{
	objects->jit = objects->jit ?: jit_new(objects);
	return (objects->jit && jit_sight(objects->jit, mapping)) || fail_memory(err);
}

static struct object *identify_here(struct objects *objects, const struct mapping *mapping,
				    struct error *err)
{
	struct object_record anonymous = { .kind = OBJECT_ANONYMOUS, .path = "[anon]" };
	struct object *object;

	if (mapping->name[0] == '[')
		anonymous.path = mapping->name;
	if (streq(mapping->name, "[vdso]"))
		object = find_vdso(objects, mapping, err);
	else if (mapping_is_anonymous(mapping) || mapping_is_jitdump(mapping))
		object = find_by_name(objects, &anonymous, err);
	else
		object = find_file(objects, mapping, err);
	if (!object || (object_is_generated(object) && !sight_generated(objects, mapping, err)))
		return NULL;
	return object;
}

struct object *objects_identify(struct objects *objects, const struct mapping *mapping,
				struct error *err)
{
	const struct elsewhere *elsewhere = objects->elsewhere;
	struct object *object = elsewhere ? elsewhere->identify(elsewhere->context, mapping, err) :
					    identify_here(objects, mapping, err);

	if (object)
		object->users++;
	return object;
}

struct unwind_table *object_table(const struct objects *objects, struct object *object,
				  const struct arch *arch)
{
	if (!object->tried_table && objects->elsewhere)
		objects->elsewhere->open_file(objects->elsewhere->context, object);
	if (!object->tried_table && object->file.fd >= 0 && arch)
		object->table = unwind_table_open(object->file.fd, arch);
	object->tried_table = true;
	return object->table;
}
