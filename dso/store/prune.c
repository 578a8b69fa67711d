/* Lists what is in the store, and removes what must go. */
#include "dso/store/store.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>

#include "base/caller.h"
#include "base/draft.h"
#include "base/path_walk.h"

/* A draft that is being written has a fresh mtime; one this old was left by a process that died. */
#define DRAFT_LIFE_S 600
/* How long the store remembers what it once had. */
#define NOTE_LIFE_S ((time_t)90 * 24 * 3600)

static void close_folder(DIR **folder)
{
	if (*folder)
		closedir(*folder);
}

/* Files are removed from it, so no other user's link may choose it. */
static DIR *open_folder(const char *path)
{
	struct path name;
	AUTO_CLOSE int parent = open_parent(path, &name);
	AUTO_CLOSE int fd = -1;
	DIR *folder;

	if (parent >= 0)
		fd = openat(parent, name.text, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
	folder = fd < 0 ? NULL : fdopendir(fd);
	if (folder)
		take_fd(&fd);
	return folder;
}

static bool is_older(DIR *folder, const char *name, time_t seconds)
{
	struct stat status;

	return fstatat(dirfd(folder), name, &status, AT_SYMLINK_NOFOLLOW) == 0 &&
	       status.st_mtime < time(NULL) - seconds;
}

static int compare_use(const void *left, const void *right)
{
	const struct stored_file *a = left, *b = right;

	return COMPARE(a->used_ns, b->used_ns) ?:
						 memcmp(&a->content, &b->content, sizeof(a->content));
}

bool store_list(const struct store *store, struct stored_files *files, struct error *err)
{
	AS_CALLER_IF(store->is_callers);
	struct path path = store_path(store, "files", "");
	AUTO(close_folder) DIR *folder = open_folder(path.text);

	if (!folder)
		return errno == ENOENT || fail_errno(err, "cannot read %s", path.text);
	for (struct dirent *entry; (entry = readdir(folder));) {
		struct stored_file file;
		struct stat status;

		if (!cookie_parse(entry->d_name, &file.content) ||
		    fstatat(dirfd(folder), entry->d_name, &status, 0) != 0)
			continue;
		file.size = status.st_size;
		file.used_ns = timespec_ns(status.st_mtim);
		if (!vec_push(files, file))
			return fail_memory(err);
	}
	vec_sort(files, compare_use);
	return true;
}

bool store_remove(const struct store *store, const struct cookie *content, struct error *err)
{
	AS_CALLER_IF(store->is_callers);
	static const char *const notes[] = { "origins", "makers" };
	struct path path = store_file(store, content);

	if (unlink(path.text) != 0 && errno != ENOENT)
		return fail_errno(err, "cannot remove %s", path.text);
	/* Its notes now date the removal. */
	for (size_t i = 0; i < ARRAY_SIZE(notes); i++)
		(void)utimensat(AT_FDCWD,
				store_path(store, notes[i], cookie_hex(content).text).text, NULL,
				AT_SYMLINK_NOFOLLOW);
	return true;
}

typedef bool is_stale(const struct store *store, DIR *folder, const char *name);

static void sweep(const struct store *store, const char *name, is_stale *judge)
{
	AUTO(close_folder) DIR *folder = open_folder(store_path(store, name, "").text);

	for (struct dirent *entry; folder && (entry = readdir(folder));)
		if (!streq(entry->d_name, ".") && !streq(entry->d_name, "..") &&
		    judge(store, folder, entry->d_name) &&
		    unlinkat(dirfd(folder), entry->d_name, 0) != 0)
			unlinkat(dirfd(folder), entry->d_name, AT_REMOVEDIR);
}

static bool is_dead_draft(const struct store *store, DIR *folder, const char *name)
{
	(void)store;
	return draft_is_name(name) && is_older(folder, name, DRAFT_LIFE_S);
}

static bool names_no_file(const struct store *store, DIR *folder, const char *name)
{
	(void)folder;
	return access(store_path(store, "files", name).text, F_OK) != 0;
}

static bool is_old_note(const struct store *store, DIR *folder, const char *name)
{
	return is_older(folder, name, NOTE_LIFE_S) && names_no_file(store, folder, name);
}

/* Removing the folder fails, as it should, unless this has emptied it. */
static bool sweep_key(const struct store *store, DIR *folder, const char *name)
{
	bool idle = is_older(folder, name, DRAFT_LIFE_S);

	sweep(store, path_printf("keys/%s", name).text, names_no_file);
	return idle;
}

bool store_prune(const struct store *store, uint64_t limit, bool thorough, struct pruned *pruned,
		 struct error *err)
{
	AS_CALLER_IF(store->is_callers);
	AUTO_VEC struct stored_files files = {};

	*pruned = (struct pruned){};
	if (!store_list(store, &files, err))
		return false;
	vec_each (file, &files)
		pruned->bytes_left += file->size;
	vec_each (file, &files) {
		if (pruned->bytes_left <= limit)
			break;
		if (!store_remove(store, &file->content, err))
			return false;
		pruned->files++;
		pruned->bytes += file->size;
		pruned->bytes_left -= file->size;
	}
	sweep(store, "files", is_dead_draft);
	if (pruned->files || thorough) {
		sweep(store, "keys", sweep_key);
		sweep(store, "seals", names_no_file);
		sweep(store, "makers", is_old_note);
		sweep(store, "origins", is_old_note);
		sweep(store, "seen", is_old_note);
	}
	return true;
}
