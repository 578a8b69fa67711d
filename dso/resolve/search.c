#include "dso/resolve/search.h"

#include <dirent.h>

#include "base/io.h"
#include "dso/elf/file.h"

static bool add_file(struct search_index *index, const char *path)
{
	AUTO_CLOSE int fd = open_regular(path);
	AUTO(elf_file_close) struct elf_file elf = {};
	struct indexed_file file;
	struct error ignored;
	struct stat status;

	if (fd < 0 || fstat(fd, &status) != 0 || !elf_file_open(&elf, fd, &ignored))
		return true;
	file = (struct indexed_file){ .path = arena_string(&index->arena, path),
				      .size = status.st_size,
				      .build_id = elf.build_id };
	return file.path && vec_push(&index->files, file);
}

static int is_child(const struct dirent *entry)
{
	return !streq(entry->d_name, ".") && !streq(entry->d_name, "..");
}

/* Links to files are followed. Links to directories are not, as they may form a loop. */
static bool add_entry(struct search_index *index, const char *parent, const char *name,
		      struct strings *pending)
{
	struct path path = path_printf("%s%s%s", parent, ends_with(parent, "/") ? "" : "/", name);
	struct stat status;
	const char *kept;

	if (lstat(path.text, &status) != 0 || !S_ISDIR(status.st_mode))
		return add_file(index, path.text);
	kept = arena_string(&index->arena, path.text);
	return kept && vec_push(pending, kept);
}

static bool add_directory(struct search_index *index, const char *path, struct strings *pending)
{
	struct dirent **entries = NULL;
	int count = scandir(path, &entries, is_child, alphasort);
	bool kept = true;

	for (int i = 0; i < count; i++) {
		kept = kept && add_entry(index, path, entries[i]->d_name, pending);
		free(entries[i]);
	}
	free(entries);
	return kept;
}

bool search_index_add(struct search_index *index, const char *path, struct error *err)
{
	AUTO(strings_free) struct strings pending = {};
	struct stat status;

	if (stat(path, &status) != 0 || access(path, R_OK) != 0)
		return fail_errno(err, "cannot search %s", path);
	if (!S_ISDIR(status.st_mode))
		return add_file(index, path) || fail_memory(err);
	if (!vec_push(&pending, path))
		return fail_memory(err);
	for (size_t i = 0; i < pending.len; i++)
		if (!add_directory(index, pending.at[i], &pending))
			return fail_memory(err);
	return true;
}

void search_index_free(struct search_index *index)
{
	vec_free(&index->files);
	arena_free(&index->arena);
}
