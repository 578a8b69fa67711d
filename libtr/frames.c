/* The binaries and frames of a trace that is being written. */
#include <errno.h>

#include "base/io.h"
#include "dso/elf/hash.h"
#include "dso/elf/stamp.h"
#include "libtr/writer.h"

static uintptr_t key(const void *pointer)
{
	return (uintptr_t)pointer;
}

static uint32_t add_object(struct tr_writer *writer, struct object_record object)
{
	struct record record = { .type = RECORD_OBJECT, .object = object };

	record.object.id = writer->objects.len + 1;
	if (!record_keep(&record, &writer->strings.arena) ||
	    !vec_push(&writer->objects, record.object.loads))
		return fail_memory(&writer->failure);
	return writer_record(writer->out, &record, &writer->failure) ? record.object.id : 0;
}

static uint32_t add_frame(struct tr_writer *writer, struct written_frame frame, struct map *index,
			  uint64_t a, uint64_t b)
{
	if (!vec_push(&writer->frames, frame) || !map_put(index, a, b, writer->frames.len))
		return fail_memory(&writer->failure);
	return writer->frames.len;
}

/* Like generated code, it is no file, and its offsets mean nothing in another trace. */
static uint32_t find_module(struct tr_writer *writer, const char *name)
{
	struct object_record record = { .kind = OBJECT_ANONYMOUS,
					.flags = OBJECT_EMBEDDED,
					.path = pool_string(&writer->strings, name) };
	uint32_t id = map_get(&writer->modules, key(record.path), 0);

	if (id || !record.path)
		return id ?: fail_memory(&writer->failure);
	id = add_object(writer, record);
	if (id && !map_put(&writer->modules, key(record.path), 0, id))
		return fail_memory(&writer->failure);
	return id;
}

static uint32_t find_function(struct tr_writer *writer, const char *module, struct place place,
			      struct error *err)
{
	uint64_t number, line;
	struct frame frame;

	if (!module || !*module || !place.function || !*place.function)
		return fail(err, "a function needs a name and a module");
	frame = (struct frame){ .offset = writer->frames.len,
				.object = find_module(writer, module),
				.exact = true };
	if (!frame.object)
		return 0;
	if (!place_keep(&place, &writer->strings))
		return fail_memory(&writer->failure);
	/* A map's key has room for two of the four, so a number stands for the first two. */
	number = map_number(&writer->functions, frame.object, key(place.function));
	if (!number)
		return fail_memory(&writer->failure);
	line = number << 32 | place.line;
	return map_get(&writer->frame_by_line, key(place.file), line) ?:
		       add_frame(writer, (struct written_frame){ .frame = frame, .place = place },
				 &writer->frame_by_line, key(place.file), line);
}

uint32_t tr_writer_function(struct tr_writer *writer, const char *module, const char *function,
			    const char *file, uint32_t line, struct tr_error *error)
{
	/* As a unit, the file keeps namesakes apart: every script has its own __init__. */
	struct place place = {
		.function = function, .unit = file ?: "", .file = file ?: "", .line = line
	};
	struct error err;
	uint32_t id = writer_is_sound(writer) ? find_function(writer, module, place, &err) : 0;

	writer_answer(writer, id, &err, error);
	return id;
}

static bool identify(int fd, struct identity *identity, struct error *err)
{
	struct stamp stamp;

	if (!stamp_take(fd, &stamp) || !hash_file(fd, &identity->cookies))
		return fail_errno(err, "cannot read");
	identity->size = stamp.size;
	identity->mtime_ns = stamp.mtime_ns;
	return stamp_holds(fd, &stamp) || fail(err, "it changed while it was read");
}

static uint32_t add_binary(struct tr_writer *writer, const char *path, struct error *err)
{
	struct object_record record = { .kind = OBJECT_FILE };
	AUTO_CLOSE int fd = -1;
	struct elf_file elf;
	struct path whole;
	uint32_t id = 0;

	if (!path)
		return fail(err, "the path of the binary is NULL");
	if (!realpath(path, whole.text) || (fd = open_regular(path)) < 0)
		return errno == EINVAL ? fail(err, "%s is not a regular file", path) :
					 fail_errno(err, "%s", path);
	if (!identify(fd, &record.identity, err) || !elf_file_open(&elf, fd, err))
		return fail_within(err, "%s", path);
	record.path = whole.text;
	record.loads = elf.loads;
	if (elf.loads.len)
		id = add_object(writer, record);
	else
		error_set(err, "%s has no code that can be loaded", path);
	elf_file_close(&elf);
	return id;
}

uint32_t tr_writer_binary(struct tr_writer *writer, const char *path, struct tr_error *error)
{
	struct error err;
	uint32_t id = writer_is_sound(writer) ? add_binary(writer, path, &err) : 0;

	writer_answer(writer, id, &err, error);
	return id;
}

static uint32_t find_address(struct tr_writer *writer, uint32_t binary, uint64_t address,
			     struct error *err)
{
	struct frame frame = { .object = binary, .exact = true };

	if (!binary || binary > writer->objects.len || !writer->objects.at[binary - 1].len)
		return fail(err, "%u is not the id of a binary", binary);
	if (!loads_offset(writer->objects.at[binary - 1], address, &frame.offset))
		return fail(err,
			    "the binary has no code at %#llx; take away the address where it "
			    "was loaded",
			    (unsigned long long)address);
	return map_get(&writer->frame_by_offset, binary, frame.offset) ?:
		       add_frame(writer, (struct written_frame){ .frame = frame },
				 &writer->frame_by_offset, binary, frame.offset);
}

uint32_t tr_writer_address(struct tr_writer *writer, uint32_t binary, uint64_t address,
			   struct tr_error *error)
{
	struct error err;
	uint32_t id = writer_is_sound(writer) ? find_address(writer, binary, address, &err) : 0;

	writer_answer(writer, id, &err, error);
	return id;
}
