#include "dso/resolve/candidates.h"

#include "base/io.h"
#include "base/parking.h"
#include "dso/elf/embedded.h"
#include "dso/elf/file.h"
#include "dso/store/store.h"
#include <dirent.h>
#include <errno.h>
#include <xxhash.h>

static bool add_file(struct search_path *places, const char *path)
{
	AUTO_CLOSE int fd = open_regular(path);
	AUTO(elf_file_close) struct elf_file elf = {};
	struct searched_file file;
	struct error ignored;
	struct stat status;

	if (fd < 0 || fstat(fd, &status) != 0 || !elf_file_open(&elf, fd, &ignored))
		return true;
	file = (struct searched_file){ .path = arena_string(&places->arena, path),
				       .size = status.st_size,
				       .build_id = elf.build_id };
	return file.path && vec_push(&places->searched, file);
}

static int is_child(const struct dirent *entry)
{
	return !streq(entry->d_name, ".") && !streq(entry->d_name, "..");
}

/* Links to files are followed. Links to directories are not, as they may form a loop. */
static bool add_entry(struct search_path *places, const char *parent, const char *name,
		      struct strings *pending)
{
	struct path path = path_printf("%s%s%s", parent, ends_with(parent, "/") ? "" : "/", name);
	struct stat status;
	const char *kept;

	if (lstat(path.text, &status) != 0 || !S_ISDIR(status.st_mode))
		return add_file(places, path.text);
	kept = arena_string(&places->arena, path.text);
	return kept && vec_push(pending, kept);
}

static bool add_directory(struct search_path *places, const char *path, struct strings *pending)
{
	struct dirent **entries = NULL;
	int count = scandir(path, &entries, is_child, alphasort);
	bool kept = true;

	for (int i = 0; i < count; i++) {
		kept = kept && add_entry(places, path, entries[i]->d_name, pending);
		free(entries[i]);
	}
	free(entries);
	return kept;
}

/* Adds a directory's whole tree, or a single file. */
static bool add_tree(struct search_path *places, const char *path, struct error *err)
{
	AUTO_VEC struct strings pending = {};
	struct stat status;

	if (stat(path, &status) != 0 || access(path, R_OK) != 0)
		return fail_errno(err, "cannot search %s", path);
	if (!S_ISDIR(status.st_mode))
		return add_file(places, path) || fail_memory(err);
	if (!vec_push(&pending, path))
		return fail_memory(err);
	for (size_t i = 0; i < pending.len; i++)
		if (!add_directory(places, pending.at[i], &pending))
			return fail_memory(err);
	return true;
}

static uint64_t hash_of_content(const struct cookie *content)
{
	return XXH3_64bits_withSeed(content->bytes, content->len, 1);
}

/* The index goes by a hash and a number from 1. The number 0 holds how many there are. */
static bool index_add(struct map *index, uint64_t hash, const struct bundled_file *file)
{
	uint64_t number = map_get(index, hash, 0) + 1;

	return map_put(index, hash, 0, number) && map_put_pointer(index, hash, number, file);
}

static bool index_bundle(const struct bundled_files *bundle, struct map *index)
{
	vec_each (file, bundle) {
		if (file->content.len && !index_add(index, hash_of_content(&file->content), file))
			return false;
		vec_each (key, &file->keys)
			if (**key && !index_add(index, XXH3_64bits(*key, strlen(*key)), file))
				return false;
	}
	return true;
}

bool search_path_init(struct search_path *places, const struct resolve_options *options,
		      const struct bundled_files *bundle, struct error *err)
{
	*places = (struct search_path){ .bundle = bundle, .sysroot = options->sysroot };
	if (!store_locate(&places->store, err))
		return false;
	places->secrets = store_for_secrets(&places->store);
	if (bundle && !index_bundle(bundle, &places->bundle_index))
		return fail_memory(err);
	if (options->sysroot && access(options->sysroot, X_OK) != 0)
		return fail_errno(err, "cannot use the sysroot %s", options->sysroot);
	vec_each (directory, &options->search)
		if (!add_tree(places, *directory, err))
			return false;
	return true;
}

void search_path_free(struct search_path *places)
{
	vec_free(&places->searched);
	arena_free(&places->arena);
	map_free(&places->bundle_index);
}

void candidates_free(struct candidates *candidates)
{
	vec_free(&candidates->list);
	path_list_free(&candidates->paths);
}

int candidate_open(const struct candidate *candidate)
{
	int fd = candidate->fd >= 0 ? parked_open(candidate->fd) : open_regular(candidate->path);

	return fd < 0 && errno == ENOENT && candidate->is_at_recorded_path ?
		       embedded_open(candidate->path) :
		       fd;
}

/* Makes a candidate like `model` of each path that has been added since the last time. */
static void adopt_paths(struct candidates *out, struct candidate model)
{
	while (out->list.len < out->paths.paths.len && !out->paths.failed) {
		model.path = out->paths.paths.at[out->list.len];
		out->paths.failed = !vec_push(&out->list, model);
	}
}

static void add(struct candidates *out, const char *path, struct candidate model)
{
	if (path[0])
		path_list_add(&out->paths, "%s", path);
	adopt_paths(out, model);
}

static const struct candidate plain = { .fd = -1 }, long_shot = { .fd = -1, .is_long_shot = true };

void candidates_add_path(struct candidates *out, const char *path)
{
	add(out, path, plain);
}

static void add_bundled(struct candidates *out, const struct search_path *places, uint64_t hash,
			bool as_debug)
{
	const struct bundled_file *file;

	for (size_t i = 1; (file = map_get_pointer(&places->bundle_index, hash, i)); i++)
		add(out, file->label,
		    (struct candidate){ .fd = file->fd,
					.content = file->content,
					.is_filed_as_debug = as_debug });
}

static void add_stored(struct candidates *out, const struct store *store,
		       const struct cookie *content, bool as_debug)
{
	add(out, store_file(store, content).text,
	    (struct candidate){ .fd = -1,
				.content = *content,
				.is_filed_as_debug = as_debug,
				.is_long_shot = true,
				.store = store });
}

static void add_by_content(struct candidates *out, const struct search_path *places,
			   const struct cookie *content)
{
	add_bundled(out, places, hash_of_content(content), false);
	if (content->len)
		add_stored(out, &places->store, content, false);
	if (content->len && places->store.is_callers)
		add_stored(out, &places->secrets, content, false);
}

static void add_filed(struct candidates *out, const struct store *store, const struct key *key,
		      bool as_debug)
{
	AUTO_VEC struct cookie_list stored = {};

	out->paths.failed |= !store_find(store, key, &stored);
	vec_each (content, &stored)
		add_stored(out, store, content, as_debug);
}

static void add_by_key(struct candidates *out, const struct search_path *places, struct key key)
{
	bool as_debug = starts_with(key.text, KEY_DEBUG);

	add_bundled(out, places, XXH3_64bits(key.text, strlen(key.text)), as_debug);
	add_filed(out, &places->store, &key, as_debug);
	if (places->store.is_callers)
		add_filed(out, &places->secrets, &key, as_debug);
}

/* A file may be known by its name, its build-id or its size. */
static void add_searched(struct candidates *out, const struct search_path *places, const char *name,
			 const struct cookie *build_id, uint64_t size)
{
	vec_each (file, &places->searched)
		if (streq(path_base(file->path), name) || file->size == size ||
		    (build_id && cookie_equal(&file->build_id, build_id)))
			add(out, file->path, plain);
}

struct path perf_cache_path(const struct cookie *build_id, const char *name)
{
	struct cookie_text hex = cookie_hex(build_id);
	const char *home = getenv("HOME");

	if (!home || build_id->len < 2)
		return (struct path){ .text = "" };
	return path_printf("%s/.debug/.build-id/%.2s/%s/%s", home, hex.text, hex.text + 2, name);
}

static void add_perf_cache(struct candidates *out, const struct cookie *build_id)
{
	add(out, perf_cache_path(build_id, "elf").text, plain);
	add(out, perf_cache_path(build_id, "debug").text, long_shot);
}

static void add_system_debug(struct candidates *out, const struct search_path *places,
			     const struct cookie *build_id)
{
	if (places->sysroot)
		debug_path_by_build_id(&out->paths, places->sysroot, SYSTEM_DEBUG_DIRECTORY,
				       build_id);
	debug_path_by_build_id(&out->paths, "", SYSTEM_DEBUG_DIRECTORY, build_id);
	adopt_paths(out, plain);
}

static bool seems_untouched(const struct dso_id *wanted)
{
	struct stat status;

	return wanted->identity.size && stat(wanted->path, &status) == 0 &&
	       timespec_ns(status.st_mtim) == wanted->identity.mtime_ns;
}

void candidates_for_binary(struct candidates *out, const struct search_path *places,
			   const struct dso_id *wanted)
{
	const struct candidate recorded = { .fd = -1, .is_at_recorded_path = true };
	const struct cookies *cookies = &wanted->identity.cookies;
	const struct cookie *build_id = &cookies->build_id;

	/* A copy cannot match by mtime, which is the stronger key. */
	if (!build_id->len && !places->bundle && seems_untouched(wanted))
		add(out, wanted->path, recorded);
	add_by_content(out, places, &cookies->content);
	add_by_key(out, places, key_of(KEY_DEBUG, key_cookie(cookies)));
	add_by_key(out, places, dso_id_key(wanted));
	/* With only a path to go by, the machine's own file would hide the sysroot's. */
	if (places->sysroot)
		add(out, path_printf("%s%s", places->sysroot, wanted->path).text, recorded);
	add(out, wanted->path, recorded);
	add_searched(out, places, path_base(wanted->path), build_id,
		     build_id->len ? 0 : wanted->identity.size);
	add_perf_cache(out, build_id);
	add_system_debug(out, places, build_id);
	if (build_id->len)
		add(out, path_printf("%s.debug", wanted->path).text, long_shot);
}

void candidates_for_debug(struct candidates *out, const struct search_path *places,
			  const struct cookies *binary)
{
	add_by_key(out, places, key_of(KEY_DEBUG, &binary->content));
	add_system_debug(out, places, &binary->build_id);
}

void candidates_for_debuglink(struct candidates *out, const struct search_path *places,
			      const struct dso_id *wanted, const char *link)
{
	const char *roots[] = { "", places->sysroot };

	for (size_t i = 0; i < ARRAY_SIZE(roots) && roots[i]; i++)
		debug_paths_of_link(&out->paths, roots[i], wanted->path, link);
	adopt_paths(out, long_shot);
	add_searched(out, places, link, NULL, 0);
}

void candidates_for_linked(struct candidates *out, const struct search_path *places,
			   const struct dso_id *wanted, const struct cookie *filed_as,
			   const char *debug_path, const struct dwarf_link *link)
{
	const struct cookie *build_id = link->kind == DWARF_LINK_ALT ? &link->id : NULL;
	struct path name = link->kind == DWARF_LINK_DWP ?
				   path_printf("%s.dwp", path_base(wanted->path)) :
				   path_printf("%s", path_base(link->name));

	add_by_key(out, places, dwarf_link_key(link, &wanted->identity.cookies));
	add_by_key(out, places, dwarf_link_key(link, &(struct cookies){ .content = *filed_as }));
	dwarf_link_paths(&out->paths, "", wanted->path, debug_path, link);
	if (places->sysroot)
		dwarf_link_paths(&out->paths, places->sysroot, wanted->path, wanted->path, link);
	adopt_paths(out, plain);
	add_searched(out, places, name.text, build_id, 0);
	if (build_id)
		add_system_debug(out, places, build_id);
}
