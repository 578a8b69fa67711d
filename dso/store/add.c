/* Adds a binary to the store together with the debug files that belong to it. */
#include "dso/store/store.h"

#include <fcntl.h>

#include "base/caller.h"
#include "dso/dwarf/debug_files.h"

struct store_addition {
	const struct store *store;
	const struct store_input *input;
	const struct cookies *cookies;
	const struct listener *listener;
	const char
		*debug_path; /* of the file whose linked files are being added, without the root */
	int root;	     /* the process's root directory; -1 if it is ours */
	bool added;
};

struct key dwarf_link_key(const struct dwarf_link *link, const struct cookies *binary)
{
	if (link->kind == DWARF_LINK_ALT)
		return key_of(KEY_BUILD_ID, &link->id);
	if (link->kind == DWARF_LINK_DWP)
		return key_of(KEY_DWP, key_cookie(binary));
	/* clang gives two builds of a file the same id if only their code differs. */
	return key_of(path_printf(KEY_DWO "%.16s-", cookie_hex(&link->id).text).text,
		      key_cookie(binary));
}

static const char *without_root(const struct store_addition *addition, const char *path)
{
	return path + strlen(addition->input->root);
}

static int open_named(const struct store_addition *addition, const char *path)
{
	return open_regular_in(addition->root, without_root(addition, path));
}

/* A binary's owner chooses the names in it and the links beside it, but lacks our rights. */
static bool is_within_reach(const struct store_addition *addition, int fd, const char *path)
{
	struct stat binary, found, reached;
	AUTO_CLOSE int again = -1;

	if (fstat(addition->input->fd, &binary) != 0 || fstat(fd, &found) != 0)
		return false;
	if (binary.st_uid == 0 || binary.st_uid == geteuid() || binary.st_uid == found.st_uid)
		return true;
	if (geteuid() != 0)
		return found.st_uid != geteuid();
	again = open_regular_as(&binary, addition->root, path);
	return again >= 0 && fstat(again, &reached) == 0 && reached.st_dev == found.st_dev &&
	       reached.st_ino == found.st_ino;
}

static enum keep_outcome keep(const struct store *store, const struct store_input *file,
			      struct cookies *cookies, struct error *err)
{
	enum keep_outcome outcome =
		store_keep(store, file->fd, &file->stamp, file->path, cookies, err);

	if (outcome <= KEEP_ADDED && file->has_run)
		store_set_owner(store, &cookies->content, owner_of_file(file->fd));
	else if (outcome == KEEP_ADDED)
		store_set_owner(store, &cookies->content, OWNER_UNKNOWN);
	return outcome;
}

static bool keep_under(struct store_addition *addition, int fd, const char *path, struct key key)
{
	struct store store = store_for_file(addition->store, fd);
	enum keep_outcome outcome = KEEP_CHANGED;
	struct cookies cookies;
	struct store_input file = { .fd = fd, .has_run = addition->input->has_run };
	struct error err;

	/* The package manager keeps this machine's own debug files, and can fetch them again. */
	if (starts_with(path, SYSTEM_DEBUG_DIRECTORY "/"))
		return true;
	file.path = path = without_root(addition, path);
	if (!is_within_reach(addition, fd, path)) {
		tell_warning(
			addition->listener,
			"keeping no copy of %s: it may be private, and the %s that asks for it is another user's",
			path, addition->input->path);
		return false;
	}
	if (stamp_take(fd, &file.stamp))
		outcome = keep(&store, &file, &cookies, &err);
	if (outcome == KEEP_CHANGED)
		error_set(&err, "it changed while it was being copied");
	addition->added |= outcome == KEEP_ADDED;
	if (outcome <= KEEP_ADDED && store_link(&store, &key, &cookies.content, &err))
		return true;
	tell_warning(addition->listener, "cannot keep a copy of %s: %s", path, err.text);
	return false;
}

static bool add_linked(void *context, const struct dwarf_link *link)
{
	AUTO(path_list_free) struct path_list list = {};
	struct store_addition *addition = context;

	dwarf_link_paths(&list, addition->input->root, addition->input->path, addition->debug_path,
			 link);
	vec_each (path, &list.paths) {
		AUTO_CLOSE int fd = open_named(addition, *path);

		if (fd >= 0 && dwarf_link_matches(link, fd))
			return keep_under(addition, fd, *path,
					  dwarf_link_key(link, addition->cookies));
	}
	return true;
}

static bool add_debug_file(struct store_addition *addition, const struct elf_file *binary,
			   const char *path)
{
	AUTO_CLOSE int fd = open_named(addition, path);
	AUTO(elf_file_close) struct elf_file debug = {};
	struct key key = key_of(KEY_DEBUG, key_cookie(addition->cookies));
	struct error ignored;

	if (fd < 0 || !elf_file_open(&debug, fd, &ignored) ||
	    streq(without_root(addition, path), addition->input->path))
		return false;
	/* The checks read the whole file, which a warm store must not cost. */
	if (!store_has_filed(addition->store, &key, fd) &&
	    (!debug_file_fits(binary, fd, &debug) || debug_file_is_stale(binary, path, fd, &debug)))
		return false;
	addition->debug_path = without_root(addition, path);
	if (keep_under(addition, fd, path, key))
		dwarf_links_each(&debug, add_linked, addition);
	return true;
}

static void add_debug_files(struct store_addition *addition)
{
	const struct store_input *input = addition->input;
	AUTO(elf_file_close) struct elf_file binary = {};
	AUTO(path_list_free) struct path_list list = {};
	struct error ignored;
	const char *link;

	if (!elf_file_open(&binary, input->fd, &ignored))
		return;
	if (elf_file_has_dwarf(&binary)) {
		dwarf_links_each(&binary, add_linked, addition);
		return;
	}
	link = debug_link(&binary);
	if (link)
		debug_paths_beside(&list, input->root, input->path, link);
	/* A container's system files go when it does. */
	if (input->root[0])
		debug_path_by_build_id(&list, input->root, SYSTEM_DEBUG_DIRECTORY,
				       &binary.build_id);
	vec_each (path, &list.paths)
		if (add_debug_file(addition, &binary, *path))
			return;
}

enum keep_outcome store_add_binary(const struct store *store, const struct store_input *input,
				   struct cookies *cookies, const struct listener *listener,
				   struct error *err)
{
	AUTO_CLOSE int root = input->root[0] ? open(input->root, O_PATH | O_CLOEXEC) : -1;
	struct store_addition addition = { .store = store,
					   .input = input,
					   .cookies = cookies,
					   .listener = listener,
					   .debug_path = input->path,
					   .root = root };
	enum keep_outcome outcome = keep(store, input, cookies, err);

	if (outcome > KEEP_ADDED || (input->root[0] && root < 0))
		return outcome;
	add_debug_files(&addition);
	return addition.added ? KEEP_ADDED : outcome;
}
