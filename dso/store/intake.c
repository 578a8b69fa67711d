#include "dso/store/store.h"

#include <fcntl.h>

#include "base/caller.h"
#include "dso/dwarf/debug_files.h"

struct taking {
	const struct store *store;
	const struct store_input *input;
	const struct cookies *cookies;
	const struct listener *listener;
	const char
		*debug_path; /* of the file whose linked files are being taken, without the root */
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

static const char *without_root(const struct taking *taking, const char *path)
{
	return path + strlen(taking->input->root);
}

static int open_named(const struct taking *taking, const char *path)
{
	return open_regular_in(taking->root, without_root(taking, path));
}

/* A binary's owner chooses the names in it and the links beside it, but lacks our rights. */
static bool is_within_reach(const struct taking *taking, int fd, const char *path)
{
	struct stat binary, found, reached;
	AUTO_CLOSE int again = -1;

	if (fstat(taking->input->fd, &binary) != 0 || fstat(fd, &found) != 0)
		return false;
	if (binary.st_uid == 0 || binary.st_uid == geteuid() || binary.st_uid == found.st_uid)
		return true;
	if (geteuid() != 0)
		return found.st_uid != geteuid();
	again = open_regular_as(&binary, taking->root, path);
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

static bool keep_under(struct taking *taking, int fd, const char *path, struct key key)
{
	struct store store = store_for_file(taking->store, fd);
	enum keep_outcome outcome = KEEP_CHANGED;
	struct cookies cookies;
	struct store_input file = { .fd = fd, .has_run = taking->input->has_run };
	struct error err;

	/* The package manager keeps this machine's own debug files, and can fetch them again. */
	if (starts_with(path, SYSTEM_DEBUG_DIRECTORY "/"))
		return true;
	file.path = path = without_root(taking, path);
	if (!is_within_reach(taking, fd, path)) {
		tell_warning(
			taking->listener,
			"keeping no copy of %s: it may be private, and the %s that asks for it is another user's",
			path, taking->input->path);
		return false;
	}
	if (stamp_take(fd, &file.stamp))
		outcome = keep(&store, &file, &cookies, &err);
	if (outcome == KEEP_CHANGED)
		error_set(&err, "it changed while it was being copied");
	taking->added |= outcome == KEEP_ADDED;
	if (outcome <= KEEP_ADDED && store_link(&store, &key, &cookies.content, &err))
		return true;
	tell_warning(taking->listener, "cannot keep a copy of %s: %s", path, err.text);
	return false;
}

static bool take_linked(void *context, const struct dwarf_link *link)
{
	AUTO(path_list_free) struct path_list list = {};
	struct taking *taking = context;

	dwarf_link_paths(&list, taking->input->root, taking->input->path, taking->debug_path, link);
	vec_each (path, &list.paths) {
		AUTO_CLOSE int fd = open_named(taking, *path);

		if (fd >= 0 && dwarf_link_matches(link, fd))
			return keep_under(taking, fd, *path, dwarf_link_key(link, taking->cookies));
	}
	return true;
}

static bool take_debug_file(struct taking *taking, const struct elf_file *binary, const char *path)
{
	AUTO_CLOSE int fd = open_named(taking, path);
	AUTO(elf_file_close) struct elf_file debug = {};
	struct key key = key_of(KEY_DEBUG, key_cookie(taking->cookies));
	struct error ignored;

	if (fd < 0 || !elf_file_open(&debug, fd, &ignored) ||
	    streq(without_root(taking, path), taking->input->path))
		return false;
	/* The checks read the whole file, which a warm store must not cost. */
	if (!store_has_filed(taking->store, &key, fd) &&
	    (!debug_file_fits(binary, fd, &debug) || debug_file_is_stale(binary, path, fd, &debug)))
		return false;
	taking->debug_path = without_root(taking, path);
	if (keep_under(taking, fd, path, key))
		dwarf_links_each(&debug, take_linked, taking);
	return true;
}

static void take_debug_files(struct taking *taking)
{
	const struct store_input *input = taking->input;
	AUTO(elf_file_close) struct elf_file binary = {};
	AUTO(path_list_free) struct path_list list = {};
	struct error ignored;
	const char *link;
	uint32_t crc;

	if (!elf_file_open(&binary, input->fd, &ignored))
		return;
	if (elf_file_has_dwarf(&binary)) {
		dwarf_links_each(&binary, take_linked, taking);
		return;
	}
	link = debug_link(&binary, &crc);
	if (link)
		debug_paths_beside(&list, input->root, input->path, link);
	/* A container's system files go when it does. */
	if (input->root[0])
		debug_path_by_build_id(&list, input->root, SYSTEM_DEBUG_DIRECTORY,
				       &binary.build_id);
	vec_each (path, &list.paths)
		if (take_debug_file(taking, &binary, *path))
			return;
}

enum keep_outcome store_add_binary(const struct store *store, const struct store_input *input,
				   struct cookies *cookies, const struct listener *listener,
				   struct error *err)
{
	AUTO_CLOSE int root = input->root[0] ? open(input->root, O_PATH | O_CLOEXEC) : -1;
	struct taking taking = { .store = store,
				 .input = input,
				 .cookies = cookies,
				 .listener = listener,
				 .debug_path = input->path,
				 .root = root };
	enum keep_outcome outcome = keep(store, input, cookies, err);

	if (outcome > KEEP_ADDED || (input->root[0] && root < 0))
		return outcome;
	take_debug_files(&taking);
	return taking.added ? KEEP_ADDED : outcome;
}
