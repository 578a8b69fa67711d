#include "recorder/sources/import/binaries.h"

#include <sys/auxv.h>
#include <sys/utsname.h>
#include <xxhash.h>

#include "dso/elf/file.h"
#include "dso/resolve/resolver.h"
#include "recorder/process/mapped_file.h"

#define MOST_MENTIONED 5
#define LARGEST_VDSO MIB

struct last_inode {
	uint64_t time, inode, generation;
};

static uint64_t hash_path(const char *path)
{
	return XXH3_64bits(path, strlen(path));
}

bool binaries_scan(struct imported_binaries *binaries, const struct mapping *mapping)
{
	uint64_t path = hash_path(mapping->name);
	struct last_inode *last = map_get_pointer(&binaries->versions, path, mapping->device);

	if (!mapping->inode || (last && last->time > mapping->time))
		return true;
	last = last ?: arena_alloc(&binaries->header->strings.arena, sizeof(*last));
	if (!last)
		return false;
	*last = (struct last_inode){ .time = mapping->time,
				     .inode = mapping->inode,
				     .generation = mapping->generation };
	return map_put_pointer(&binaries->versions, path, mapping->device, last);
}

/* perf lists the build-id of what a path leads to when the recording ends. */
static bool was_replaced(const struct imported_binaries *binaries, const struct mapping *mapping)
{
	const struct last_inode *last =
		map_get_pointer(&binaries->versions, hash_path(mapping->name), mapping->device);

	return last && mapping->inode &&
	       (last->inode != mapping->inode || (last->generation && mapping->generation &&
						  last->generation != mapping->generation));
}

static bool has_changed_since(const struct imported_binaries *binaries,
			      const struct mapping *mapping)
{
	int64_t ended = binaries->header->mtime_ns;
	struct utsname system;
	struct stat status;

	/* Another machine's files are copies here, whose dates say nothing. */
	if (binaries->has_sysroot || uname(&system) != 0 ||
	    !streq(system.nodename, binaries->header->host.name) ||
	    stat(mapping->name, &status) != 0)
		return false;
	/* A file that is moved into place, as a package's are, keeps the date of its making. */
	return timespec_ns(status.st_mtim) > ended ||
	       (timespec_ns(status.st_ctim) > ended && mapping->inode &&
		mapping->inode != status.st_ino);
}

static void describe_file(struct imported_binaries *binaries, const struct mapping *mapping,
			  struct object_record *record)
{
	const struct cookie *listed = perf_header_build_id(binaries->header, mapping->name);
	struct cookie *build_id = &record->identity.cookies.build_id;

	*build_id = mapping->build_id;
	if (build_id->len)
		return;
	if (was_replaced(binaries, mapping) ||
	    (listed ? !listed->len :
		      ends_with(mapping->name, DELETED) || has_changed_since(binaries, mapping)))
		record->flags = OBJECT_UNPROVEN;
	else if (listed)
		*build_id = *listed;
}

/* Takes over `fd`. */
static bool adopt_vdso(struct object *object, int fd, struct arena *arena)
{
	AUTO_CLOSE int image = fd;
	AUTO(elf_file_close) struct elf_file elf = {};
	const struct cookie *wanted = &object->record.identity.cookies.build_id;
	const struct load *loads;
	struct error ignored;

	if (image < 0 || !elf_file_open(&elf, image, &ignored) ||
	    (wanted->len && !cookie_equal(wanted, &elf.build_id)))
		return false;
	loads = arena_copy(arena, elf.loads.at, elf.loads.len * sizeof(*loads));
	if (!loads)
		return false;
	object->record.loads = (struct loads){ .at = loads, .len = elf.loads.len };
	object->record.flags = OBJECT_EMBEDDED;
	object->file.fd = take_fd(&image);
	return true;
}

static int copy_own_vdso(const struct mapping *like)
{
	uint64_t start = getauxval(AT_SYSINFO_EHDR), size = like->range.end - like->range.start;

	if (!start || size > LARGEST_VDSO ||
	    (start > UINT32_MAX) != (like->range.start > UINT32_MAX))
		return -1;
	return mapping_copy_vdso(
		&(struct mapping){ .range = { .start = start, .end = start + size } });
}

static bool has_our_release(const struct host_record *host)
{
	struct utsname system;

	return uname(&system) == 0 && streq(system.release, host->kernel) &&
	       streq(system.machine, host->machine);
}

/* A kernel's release is to its vdso what a path is to a file: with no build-id, a guess. */
static bool find_vdso(struct imported_binaries *binaries, const struct mapping *mapping,
		      struct object *object, struct error *err)
{
	const struct cookie *build_id = &object->record.identity.cookies.build_id;
	const struct cookie *kernel = &binaries->header->kernel_build_id;
	struct arena *arena = &binaries->objects->arena;
	struct cookie running = kernel_build_id("");

	if (build_id->len) {
		if (!adopt_vdso(object, open_regular(perf_cache_path(build_id, "vdso").text),
				arena))
			adopt_vdso(object, copy_own_vdso(mapping), arena);
	} else if (kernel->len && running.len) {
		if (cookie_equal(kernel, &running))
			adopt_vdso(object, copy_own_vdso(mapping), arena);
	} else if (has_our_release(&binaries->header->host) &&
		   adopt_vdso(object, copy_own_vdso(mapping), arena)) {
		binaries->assumed_vdso = object;
	}
	return objects_restate(binaries->objects, object, err);
}

static void describe_vdso(struct imported_binaries *binaries, const struct mapping *mapping,
			  struct object_record *record)
{
	bool is_compat =
		mapping->range.start <= UINT32_MAX && strstr(binaries->header->host.machine, "64");
	const struct cookie *listed =
		perf_header_build_id(binaries->header, is_compat ? "[vdso32]" : "[vdso]");

	record->kind = OBJECT_VDSO;
	record->identity.cookies.build_id = listed ? *listed : mapping->build_id;
}

struct object *binaries_identify(struct imported_binaries *binaries, const struct mapping *mapping,
				 struct error *err)
{
	struct path path = path_printf("%s", mapping->name);
	struct object_record record = { .kind = OBJECT_FILE, .path = path.text };
	const struct cookie *build_id = &record.identity.cookies.build_id;
	bool is_narrow_vdso = false;
	struct object *object;
	uint64_t a, b;

	if (streq(path.text, "[vdso]")) {
		describe_vdso(binaries, mapping, &record);
		is_narrow_vdso = mapping->range.start <= UINT32_MAX;
	} else if (mapping_is_anonymous(mapping) ||
		   (starts_with(path.text, "/memfd:") && !mapping->build_id.len)) {
		record.kind = OBJECT_ANONYMOUS;
		record.path = path.text[0] == '[' ? path.text : "[anon]";
	} else {
		describe_file(binaries, mapping, &record);
		if (ends_with(path.text, DELETED))
			path.text[strlen(path.text) - strlen(DELETED)] = '\0';
	}
	a = hash_path(record.path);
	b = XXH3_64bits_withSeed(build_id->bytes, build_id->len,
				 record.flags << 1 | is_narrow_vdso);
	object = map_get_pointer(&binaries->by_key, a, b);
	if (object)
		return object;
	object = objects_add(binaries->objects, &record, err);
	if (!object || (record.kind == OBJECT_VDSO && !find_vdso(binaries, mapping, object, err)))
		return NULL;
	return map_put_pointer(&binaries->by_key, a, b, object) || fail_memory(err) ? object : NULL;
}

static void mention(struct path_mentions *list, const char *path)
{
	if (list->count++ < MOST_MENTIONED)
		buffer_printf(&list->text, "%s%s", list->text.len ? ", " : "", path_base(path));
	else if (list->count == MOST_MENTIONED + 1)
		buffer_printf(&list->text, " and others");
}

/* Only a search that includes debug files goes as far as debuginfod. */
static bool resolve(struct imported_binaries *binaries, struct object *object, bool with_debug)
{
	AUTO(resolution_free) struct resolution found = {};
	const struct object_record *record = &object->record;
	struct dso_id wanted = { .path = record->path,
				 .identity = record->identity,
				 .unproven = record->flags & OBJECT_UNPROVEN,
				 .machine = binaries->header->host.machine };
	struct error ignored;

	binaries->is_out_of_memory |=
		!resolver_find(binaries->resolver, &wanted, with_debug, &found, &ignored);
	object->file.fd = take_fd(&found.binary.fd);
	if (object->file.fd >= 0 && found.match == MATCH_PATH)
		mention(&binaries->assumed, record->path);
	return object->file.fd >= 0;
}

void binaries_open(struct imported_binaries *binaries, struct object *object)
{
	if (object->record.kind == OBJECT_FILE && !resolve(binaries, object, false) &&
	    !resolve(binaries, object, true))
		mention(&binaries->missing, object->record.path);
}

static const char *object_caveat(const struct imported_binaries *binaries,
				 const struct object *object)
{
	if (object == binaries->assumed_vdso)
		return "perf.data has no build-id for the vdso, so that of a kernel with the same "
		       "release was taken for it";
	if (object->record.kind == OBJECT_VDSO && object->file.fd < 0)
		return "the vdso that ran was not found, so its frames stay addresses";
	if (object_is_generated(object))
		return "generated code stays addresses, as nothing ties a /tmp/perf-PID.map to "
		       "perf.data; 'perf inject --jit' or 'tr record' names it";
	return NULL;
}

bool binaries_write_caveats(const struct imported_binaries *binaries, struct pipeline *pipeline,
			    struct error *err)
{
	struct path assumed = path_printf("stacks were unwound with files that were found by path "
					  "alone, and are wrong if those have changed: %s",
					  buffer_text(&binaries->assumed.text));
	struct path missing = path_printf("stacks end in files that were not found when perf.data "
					  "was converted (--search DIR finds them): %s",
					  buffer_text(&binaries->missing.text));

	if (binaries->is_out_of_memory)
		return fail_memory(err);
	map_each (entry, &binaries->by_key) {
		const struct object *object = entry->value.pointer;
		const char *text = object->is_hit ? object_caveat(binaries, object) : NULL;

		if (text && !pipeline_caveat(pipeline, "", text, err))
			return false;
	}
	return (!binaries->assumed.count || pipeline_caveat(pipeline, "", assumed.text, err)) &&
	       (!binaries->missing.count || pipeline_caveat(pipeline, "", missing.text, err));
}

void binaries_free(struct imported_binaries *binaries)
{
	resolver_free(binaries->resolver);
	map_free(&binaries->by_key);
	map_free(&binaries->versions);
	buffer_free(&binaries->assumed.text);
	buffer_free(&binaries->missing.text);
}
