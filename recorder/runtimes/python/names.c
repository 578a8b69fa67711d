#include "recorder/runtimes/python/names.h"

#include <fcntl.h>
#include <xxhash.h>

#include "base/caller.h"
#include "recorder/runtimes/python/scopes.h"

/* Objects last for the whole recording, and a program may make up names of files without end. */
#define MOST_FILES 16384
/* Sites are forgotten once so many others have been used since. */
#define MOST_SITES 65536
#define LARGEST_SOURCE (16 * MIB)
#define OFFSET_BITS 56

struct python_file {
	struct object *object;
	struct python_scopes scopes;
	bool has_scopes;
};

struct python_site {
	uint32_t line, first_line;
	uint32_t written_in; /* a segment, plus 1 */
	char words[];	     /* its function and its file, each with its NUL */
};

static uint64_t text_hash(struct python_text text, uint64_t seed)
{
	return XXH3_64bits_withSeed(text.characters.at, text.characters.left, seed + text.width);
}

static struct object *add_object(struct python_names *names, const char *path,
				 struct identity identity, struct error *err)
{
	struct object_record record = { .kind = OBJECT_ANONYMOUS,
					.flags = OBJECT_EMBEDDED | OBJECT_SCRIPT,
					.path = path,
					.identity = identity };
	struct object *object = objects_add(names->owner->objects, &record, err);

	if (object)
		object->runtime = names->owner;
	return object;
}

static struct object *rest_object(struct python_names *names, struct error *err)
{
	if (!names->rest)
		names->rest = add_object(names, "[python]", (struct identity){}, err);
	return names->rest;
}

/* A program that had a root of its own, and has ended, must not be given our file of that name. */
static int open_source(const struct python_view *view, const char *path)
{
	struct path link = path_printf("/proc/%u/root", view->pid);
	bool is_ours = path_is_same_file(link.text, "/") && !view->has_own_root;
	AUTO_CLOSE int root = is_ours ? -1 : open(link.text, O_PATH | O_DIRECTORY | O_CLOEXEC);
	AUTO_CLOSE int fd = -1;

	if (*path == '/' && (root >= 0 || !view->has_own_root))
		fd = open_regular_in(root, path);
	return fd >= 0 && caller_may_read(fd) ? take_fd(&fd) : -1;
}

/* Makes the path absolute if it leads to a file. Returns that, or -1. */
static int find_source(const struct python_view *view, struct path *path)
{
	const char *name = path->text + (starts_with(path->text, "./") ? 2 : 0);
	struct path now = {}, whole;
	int fd;

	if (*name == '/' || *name == '<')
		return open_source(view, name);
	if (readlink(path_printf("/proc/%u/cwd", view->pid).text, now.text, sizeof(now) - 1) < 0)
		*now.text = '\0';
	whole = path_printf("%s/%s", *now.text ? now.text : view->directory, name);
	fd = open_source(view, whole.text);
	if (fd < 0) {
		whole = path_printf("%s/%s", view->directory, name);
		fd = open_source(view, whole.text);
	}
	if (fd >= 0)
		*path = whole;
	return fd;
}

static bool read_scopes(struct python_file *file, int fd)
{
	size_t size = file->object->record.identity.size;
	AUTO_FREE void *source = NULL;

	file->has_scopes = true;
	if (!size || size > LARGEST_SOURCE)
		return true;
	source = malloc(size);
	return source && (!read_at(fd, source, size, 0) ||
			  python_scopes_read(&file->scopes, cursor_over(source, size)));
}

/* Leaves `*found` NULL if there are too many. */
static bool add_file(struct python_names *names, const struct python_view *view, const char *name,
		     bool needs_scopes, struct python_file **found, struct error *err)
{
	struct path path = path_printf("%s", name);
	AUTO_CLOSE int fd = find_source(view, &path);
	struct identity identity = {};
	struct python_file *file;
	struct stamp stamp;
	uint64_t hash;

	if (fd >= 0 && stamp_take(fd, &stamp))
		identity = (struct identity){ .size = stamp.size, .mtime_ns = stamp.mtime_ns };
	hash = XXH3_64bits_withSeed(path.text, strlen(path.text), identity.size);
	file = map_get_pointer(&names->files, hash, identity.mtime_ns);
	if (!file) {
		struct object *object;

		if (names->files.len == MOST_FILES)
			return true;
		object = add_object(names, path.text, identity, err);
		if (!object)
			return false;
		file = arena_intern(&names->owner->objects->arena, &names->files, hash,
				    identity.mtime_ns, sizeof(*file));
		if (!file)
			return fail_memory(err);
		file->object = object;
	}
	*found = file;
	return !needs_scopes || file->has_scopes || read_scopes(file, fd) || fail_memory(err);
}

static bool find_file(struct python_names *names, struct python_view *view, struct python_text name,
		      bool needs_scopes, struct python_file **file, struct error *err)
{
	uint64_t hash = text_hash(name, 0);

	*file = map_get_pointer(&view->files, hash, 0);
	if (*file || !name.characters.left)
		return true;
	names->text.len = 0;
	python_text_put(&names->text, name);
	if (names->text.failed)
		return fail_memory(err);
	return add_file(names, view, (const char *)names->text.at, needs_scopes, file, err) &&
	       (!*file || view->files.len == MOST_FILES ||
		map_put_pointer(&view->files, hash, 0, *file) || fail_memory(err));
}

static void free_sites(struct map *sites)
{
	map_each (entry, sites)
		free(entry->value.pointer);
	map_free(sites);
}

/* Takes over the site, which may be NULL. */
static struct python_site *keep_site(struct python_names *names, const struct object *object,
				     uint64_t offset, struct python_site *site)
{
	if (names->sites.len == MOST_SITES) {
		free_sites(&names->older_sites);
		names->older_sites = names->sites;
		names->sites = (struct map){};
	}
	if (site && map_put_pointer(&names->sites, object->record.id, offset, site))
		return site;
	free(site);
	return NULL;
}

static struct python_site *find_site(struct python_names *names, const struct object *object,
				     uint64_t offset)
{
	struct python_site *site = map_get_pointer(&names->sites, object->record.id, offset);

	if (site || !(site = map_get_pointer(&names->older_sites, object->record.id, offset)))
		return site;
	map_remove(&names->older_sites, object->record.id, offset);
	return keep_site(names, object, offset, site);
}

static struct python_site *new_site(const char *prefix, const char *function, const char *file,
				    const struct python_frame *frame)
{
	struct python_site *site =
		malloc(sizeof(*site) + strlen(prefix) + strlen(function) + strlen(file) + 2);

	if (!site)
		return NULL;
	*site = (struct python_site){ .line = frame->line, .first_line = frame->first_line };
	stpcpy(stpcpy(stpcpy(site->words, prefix), function) + 1, file);
	return site;
}

static bool write_site(struct python_names *names, const struct object *object, uint64_t offset,
		       struct python_site *site, struct error *err)
{
	struct writer *writer = names->owner->objects->writer;
	struct place place = {
		.function = site->words, .unit = "", .line = site->line, .entry = site->first_line
	};
	struct symbol symbol = { .range = { .start = offset, .end = offset + 1 },
				 .object = object->record.id,
				 .places = &place,
				 .depth = 1 };

	if (site->written_in == writer_segment(writer) + 1)
		return true;
	place.file = site->words + strlen(site->words) + 1;
	if (!writer_symbol(writer, &symbol, err))
		return false;
	site->written_in = writer_segment(writer) + 1;
	return true;
}

static struct python_site *describe(struct buffer *text, const struct python_file *file,
				    const struct python_frame *frame, bool is_qualified)
{
	const char *name, *prefix = "";
	size_t file_at;

	text->len = 0;
	python_text_put(text, frame->name);
	file_at = text->len;
	python_text_put(text, frame->file);
	if (text->failed)
		return NULL;
	name = *text->at ? (const char *)text->at : "[unknown Python function]";
	if (file && !is_qualified)
		prefix = python_scopes_prefix(&file->scopes, name, frame->first_line);
	return new_site(prefix, name,
			file ? file->object->record.path : (const char *)text->at + file_at, frame);
}

bool python_names_frame(struct python_names *names, struct python_view *view,
			const struct python_frame *frame, bool is_qualified,
			struct walked_frame *out, struct error *err)
{
	uint64_t hash = text_hash(frame->name, ((uint64_t)frame->first_line << 35) +
						       ((uint64_t)frame->line << 3));
	struct python_file *file;
	struct python_site *site;
	struct object *object;

	if (!find_file(names, view, frame->file, !is_qualified, &file, err) ||
	    !(object = file ? file->object : rest_object(names, err)))
		return false;
	if (!file)
		hash = text_hash(frame->file, hash);
	*out = (struct walked_frame){ .owner = object,
				      .offset = hash >> (64 - OFFSET_BITS),
				      .exact = true };
	site = find_site(names, object, out->offset) ?:
						       keep_site(names, object, out->offset,
								 describe(&names->text, file, frame, is_qualified));
	return site ? write_site(names, object, out->offset, site, err) : fail_memory(err);
}

bool python_names_remark(struct python_names *names, const char *remark, struct walked_frame *out,
			 struct error *err)
{
	struct python_frame frame = { .name = { .characters = cursor_over(remark, strlen(remark)),
						.width = 1 } };

	return python_names_frame(names, &(struct python_view){}, &frame, true, out, err);
}

bool python_names_restate(struct python_names *names, const struct object *object, uint64_t offset,
			  struct error *err)
{
	struct python_site *site = find_site(names, object, offset);

	return !site || write_site(names, object, offset, site, err);
}

void python_names_free(struct python_names *names)
{
	map_each (entry, &names->files)
		python_scopes_free(&((struct python_file *)entry->value.pointer)->scopes);
	map_free(&names->files);
	free_sites(&names->sites);
	free_sites(&names->older_sites);
	buffer_free(&names->text);
}
