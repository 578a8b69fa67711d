#include "reader/views/info/cache.h"

#include <errno.h>

#include "base/caller.h"
#include "base/json.h"
#include "base/text.h"
#include "base/units.h"

#define FEWEST_DIGITS 8

struct description {
	struct path path, origin;
	struct cookie_text content, build_id;
};

static void describe(const struct cache *cache, const struct cookie *content,
		     struct description *out)
{
	AS_CALLER_IF(cache->store.is_callers);
	AUTO_CLOSE int fd = open_regular(store_file(&cache->store, content).text);
	AUTO(elf_file_close) struct elf_file file = {};
	struct error why;

	if (!elf_file_open(&file, fd, &why) && why.is_memory)
		tell_warning(cache->listener, "a build-id is left out: %s", why.text);
	out->path = store_file(&cache->store, content);
	store_origin(&cache->store, content, &out->origin);
	out->content = cookie_hex(content);
	out->build_id = cookie_hex(&file.build_id);
}

static void write_line(const struct cache *cache, const char *verb, const struct stored_file *file)
{
	struct description about;

	describe(cache, &file->content, &about);
	fprintf(cache->out, "%s%-40s  %.12s  %10s  ", verb,
		*about.build_id.text ? about.build_id.text : "-", about.content.text,
		say_size(file->size).text);
	text_put_line(cache->out, about.origin.text);
}

static void write_json(const struct cache *cache, const struct stored_files *files, uint64_t size)
{
	struct json json = { .out = cache->out, .line_depth = 2 };

	json_object(&json, NULL);
	json_string(&json, "directory", cache->store.root.text);
	json_uint(&json, "size", size);
	json_uint(&json, "limit", cache->store.limit);
	json_array(&json, "files");
	vec_each (file, files) {
		struct description about;

		describe(cache, &file->content, &about);
		json_object(&json, NULL);
		json_optional(&json, "build_id", about.build_id.text);
		json_string(&json, "content", about.content.text);
		json_uint(&json, "size", file->size);
		json_sint(&json, "used_ns", file->used_ns);
		json_optional(&json, "path", about.origin.text);
		json_string(&json, "stored_path", about.path.text);
		json_end_object(&json);
	}
	json_end_array(&json);
	json_end_object(&json);
}

bool cache_list(const struct cache *cache, bool as_json, struct error *err)
{
	AUTO_VEC struct stored_files files = {};
	uint64_t size = 0;

	if (!store_list(&cache->store, &files, err))
		return false;
	vec_each (file, &files)
		size += file->size;
	if (as_json) {
		write_json(cache, &files, size);
		return true;
	}
	fprintf(cache->out, "# %zu file%s, %s of at most %s, in ", files.len, plural(files.len),
		say_size(size).text, say_size(cache->store.limit).text);
	text_put(cache->out, cache->store.root.text);
	fputs(files.len ? "; build-id, hash, size and origin, the longest unused first\n" : "\n",
	      cache->out);
	vec_each (file, &files)
		write_line(cache, "", file);
	return true;
}

bool cache_add(const struct cache *cache, const char *path, struct error *err)
{
	AUTO_CLOSE int fd = open_regular(path);
	AUTO(elf_file_close) struct elf_file file = {};
	struct path real;
	struct store_input input = { .fd = fd, .path = real.text, .root = "" };
	struct cache chosen = *cache;
	enum keep_outcome outcome;
	struct cookies cookies;
	struct pruned pruned;

	if (fd < 0 || !stamp_take(fd, &input.stamp) || !realpath(path, real.text))
		return fail(err, "%s: %s", path,
			    errno == EINVAL ? "not a regular file" : strerror(errno));
	if (!elf_file_open(&file, fd, err))
		return fail_within(err, "%s", path);
	chosen.store = store_for_file(&cache->store, fd);
	outcome = store_add_binary(&chosen.store, &input, &cookies, cache->listener, err);
	if (outcome == KEEP_CHANGED)
		return fail(err, "%s changed while it was being copied", path);
	if (outcome == KEEP_FAILED)
		return fail_within(err, "cannot keep a copy of %s", path);
	write_line(&chosen, outcome == KEEP_ADDED ? "added    " : "present  ",
		   &(struct stored_file){ .content = cookies.content, .size = input.stamp.size });
	return store_prune(&chosen.store, chosen.store.limit, false, &pruned, err);
}

static bool is_named(const struct description *about, const char *name)
{
	struct path real;

	if (strlen(name) >= FEWEST_DIGITS &&
	    (starts_with(about->build_id.text, name) || starts_with(about->content.text, name)))
		return true;
	if (!*name)
		return false;
	/* The file itself may be gone, but its directory still tells what a relative path meant. */
	return streq(about->origin.text, name) ||
	       (realpath(name, real.text) && streq(about->origin.text, real.text)) ||
	       (realpath(path_directory(name).text, real.text) &&
		streq(about->origin.text, path_printf("%s/%s", real.text, path_base(name)).text));
}

bool cache_delete(const struct cache *cache, const char *name, struct error *err)
{
	AUTO_VEC struct stored_files files = {};
	bool any = false;

	if (!store_list(&cache->store, &files, err))
		return false;
	vec_each (file, &files) {
		struct description about;

		describe(cache, &file->content, &about);
		if (!is_named(&about, name))
			continue;
		write_line(cache, "removing  ", file);
		if (!store_remove(&cache->store, &file->content, err))
			return false;
		any = true;
	}
	return any || fail(err, "the store has nothing with the build-id, hash or path '%s'", name);
}

bool cache_prune(const struct cache *cache, uint64_t limit, struct error *err)
{
	struct pruned pruned;

	if (!store_prune(&cache->store, limit, true, &pruned, err))
		return false;
	fprintf(cache->out, "removed %s (%s); %s left\n", say_counted(pruned.files, "file").text,
		say_size(pruned.bytes).text, say_size(pruned.bytes_left).text);
	return true;
}

bool cache_verify(const struct cache *cache, size_t *damaged, struct error *err)
{
	AS_CALLER_IF(cache->store.is_callers);
	AUTO_VEC struct stored_files files = {};

	if (!store_list(&cache->store, &files, err))
		return false;
	vec_each (file, &files) {
		struct path path = store_file(&cache->store, &file->content);
		AUTO_CLOSE int fd = open_regular(path.text);

		if (fd < 0 && errno == ENOENT) /* pruned by another process */
			continue;
		if (fd < 0)
			return fail_errno(err, "cannot read %s", path.text);
		if (store_verify(&cache->store, &file->content, fd, true))
			continue;
		++*damaged;
		write_line(cache, "damaged, so removing  ", file);
		if (!store_remove(&cache->store, &file->content, err))
			return false;
	}
	fprintf(cache->out, "%zu file%s checked, %zu damaged\n", files.len, plural(files.len),
		*damaged);
	return true;
}
