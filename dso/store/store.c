#include "dso/store/store.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <pwd.h>

#include "base/caller.h"
#include "base/draft.h"
#include "base/path_walk.h"
#include "base/units.h"
#include "dso/elf/hash.h"
#include <inttypes.h>

/* How long a note in seals/, that a copy was verified, is believed. */
#define VERIFIED_FOR_S (24 * 3600)

/* sudo may leave HOME alone, and our folders in it would lock its owner out of the store. */
static const char *own_home(void)
{
	const char *home = getenv("HOME");
	const struct passwd *user;
	struct stat status;

	if (!home || (!getenv("SUDO_UID") && !caller_get()) || stat(home, &status) != 0 ||
	    status.st_uid == geteuid())
		return home;
	user = getpwuid(geteuid());
	return user ? user->pw_dir : NULL;
}

static struct path root_in(const char *home)
{
	return home && *home ? path_printf("%s/.debug/tr", home) : (struct path){ .text = "" };
}

bool store_locate(struct store *store, struct error *err)
{
	const char *directory = getenv("TR_CACHE_DIR");
	const char *limit = getenv("TR_CACHE_SIZE");
	const struct caller *caller = caller_get();

	*store = (struct store){ .limit = STORE_DEFAULT_LIMIT };
	if (directory && *directory) {
		store->root = path_printf("%s", directory);
		store->is_callers = caller_has_hand_in(directory);
	} else {
		store->is_callers = caller && caller->home.text[0];
		store->root = root_in(store->is_callers ? caller->home.text : own_home());
	}
	if (limit && *limit && !parse_size(limit, &store->limit))
		return fail(err, "TR_CACHE_SIZE is '%s', which is not a size such as 500M or 10G",
			    limit);
	return true;
}

struct store store_for_secrets(const struct store *store)
{
	return store->is_callers ?
		       (struct store){ .root = root_in(own_home()), .limit = store->limit } :
		       *store;
}

struct store store_for_file(const struct store *store, int fd)
{
	return !store->is_callers || caller_may_read(fd) ? *store : store_for_secrets(store);
}

static uid_t store_uid(const struct store *store)
{
	return store->is_callers ? caller_get()->uid : geteuid();
}

struct path store_path(const struct store *store, const char *folder, const char *name)
{
	if (!store->root.text[0])
		return store->root;
	return path_printf("%s/%s%s%s", store->root.text, folder, *name ? "/" : "", name);
}

struct path store_file(const struct store *store, const struct cookie *content)
{
	return store_path(store, "files", cookie_hex(content).text);
}

static bool is_not_foreign(const struct store *store, const char *path, struct error *err)
{
	struct path name;
	AUTO_CLOSE int parent = open_parent(path, &name);
	struct stat status;

	if (parent < 0 && errno == EPERM)
		return fail(err, "%s is behind another user's symbolic link", path);
	return stat(path, &status) != 0 || status.st_uid == store_uid(store) ||
	       fail(err, "%s belongs to another user", path);
}

bool store_prepare(const struct store *store, const char *folder, struct error *err)
{
	AS_CALLER_IF(store->is_callers);
	struct path path = store_path(store, folder, "");

	if (!store->root.text[0])
		return fail(err, "neither HOME nor TR_CACHE_DIR is set");
	/* Whoever owns the files owns the store. Its root may be a directory that all can write. */
	if (!is_not_foreign(store, store_path(store, "files", "").text, err))
		return false;
	if (!make_private_directories(path.text))
		return fail_errno(err, "cannot create %s", path.text);
	return is_not_foreign(store, path.text, err);
}

/* Short texts are kept as symbolic links, which appear whole or not at all. */
static bool read_link(const struct path *path, struct path *text)
{
	ssize_t len = readlink(path->text, text->text, sizeof(text->text) - 1);

	text->text[MAX(len, 0)] = '\0';
	return len > 0;
}

/* A note is a short text in one of the store's folders. Another user's is not believed. */
static bool read_note(const struct store *store, const char *folder, const struct cookie *name,
		      struct path *text)
{
	struct path path = store_path(store, folder, cookie_hex(name).text);
	struct stat status;

	return lstat(path.text, &status) == 0 && status.st_uid == store_uid(store) &&
	       read_link(&path, text);
}

/* With no `text`, it removes the note. A failure only costs the note. */
static void write_note(const struct store *store, const char *folder, const struct cookie *name,
		       const char *text)
{
	AS_CALLER_IF(store->is_callers);
	struct path path = store_path(store, folder, cookie_hex(name).text), old;
	struct error ignored;

	if ((!text && !read_link(&path, &old)) || !store_prepare(store, folder, &ignored))
		return;
	unlink(path.text);
	if (text)
		(void)!symlink(text, path.text);
}

static struct path verified_note(const struct stamp *stamp, int64_t hashed_at)
{
	struct cookie version = hash_bytes(stamp, sizeof(*stamp));

	return path_printf("%" PRId64 ",%.8s,%.16s", hashed_at, boot_id().text,
			   cookie_hex(&version).text);
}

/* When this very version of the copy was found sound, or 0 if no valid note tells. */
static int64_t verified_at(const struct store *store, const struct cookie *content,
			   const struct stamp *stamp)
{
	int64_t hashed_at, now = time(NULL);
	struct path note;

	if (!read_note(store, "seals", content, &note))
		return 0;
	hashed_at = strtoll(note.text, NULL, 10);
	if (hashed_at > now || hashed_at < now - VERIFIED_FOR_S)
		return 0;
	return streq(note.text, verified_note(stamp, hashed_at).text) ? hashed_at : 0;
}

bool store_verify(const struct store *store, const struct cookie *content, int fd, bool afresh)
{
	struct cookie found;
	struct stamp stamp;
	bool is_settled;

	if (!stamp_take(fd, &stamp))
		return false;
	if (!afresh && verified_at(store, content, &stamp))
		return true;
	is_settled = stamp_is_settled(&stamp);
	if (!hash_content(fd, &found) || !cookie_equal(&found, content)) {
		write_note(store, "seals", content, NULL);
		return false;
	}
	if (is_settled)
		write_note(store, "seals", content, verified_note(&stamp, time(NULL)).text);
	return true;
}

/* The mtime is set a tick back, so that a write changes it however soon it follows. */
static void touch(const struct store *store, const struct cookie *content, int fd, bool is_new)
{
	AS_CALLER_IF(store->is_callers);
	struct timespec used;
	struct stamp stamp;
	int64_t hashed_at;
	uint64_t ns;

	if (!stamp_take(fd, &stamp))
		return;
	hashed_at = is_new ? time(NULL) : verified_at(store, content, &stamp);
	ns = clock_ns(CLOCK_REALTIME) - stamp_tick_ns(&stamp);
	used = (struct timespec){ .tv_sec = (time_t)(ns / NS_PER_SECOND),
				  .tv_nsec = (long)(ns % NS_PER_SECOND) };
	if (futimens(fd, (struct timespec[]){ used, used }) == 0 && hashed_at &&
	    stamp_take(fd, &stamp))
		write_note(store, "seals", content, verified_note(&stamp, hashed_at).text);
}

void store_touch(const struct store *store, const struct cookie *content, int fd)
{
	touch(store, content, fd, false);
}

static struct cookie seen_name(struct stamp stamp)
{
	stamp.links = 0;
	return hash_bytes(&stamp, sizeof(stamp));
}

bool store_recall(const struct store *store, const struct stamp *stamp, struct cookies *cookies)
{
	struct cookie *fields[] = { &cookies->content, &cookies->code, &cookies->names,
				    &cookies->build_id };
	struct cookie name = seen_name(*stamp);
	struct path note;
	char *rest = note.text;

	*cookies = (struct cookies){};
	if (!read_note(store, "seen", &name, &note))
		return false;
	for (size_t i = 0; i < ARRAY_SIZE(fields); i++) {
		const char *hex = strsep(&rest, ",");

		if (!hex || (*hex && !cookie_parse(hex, fields[i])))
			return false;
	}
	return cookies->content.len;
}

static void remember(const struct store *store, const struct stamp *stamp,
		     const struct cookies *cookies)
{
	struct cookie name = seen_name(*stamp);

	write_note(store, "seen", &name,
		   path_printf("%s,%s,%s,%s", cookie_hex(&cookies->content).text,
			       cookie_hex(&cookies->code).text, cookie_hex(&cookies->names).text,
			       cookie_hex(&cookies->build_id).text)
			   .text);
}

/* Whether there is a sound copy, which then counts as used. */
static bool renew(const struct store *store, const struct cookie *content)
{
	AUTO_CLOSE int fd = open_regular(store_file(store, content).text);

	if (fd < 0 || !store_verify(store, content, fd, false))
		return false;
	store_touch(store, content, fd);
	return true;
}

/* Hashes the copy, not the original: whatever happens to that, the name fits the bytes. */
static enum keep_outcome publish(const struct store *store, struct draft *draft,
				 struct cookies *cookies)
{
	if (!hash_file(draft->fd, cookies))
		return KEEP_FAILED;
	if (renew(store, &cookies->content))
		return KEEP_PRESENT;
	if (!draft_publish(draft, store_file(store, &cookies->content).text))
		return KEEP_FAILED;
	touch(store, &cookies->content, draft->fd, true);
	return KEEP_ADDED;
}

static enum keep_outcome add(const struct store *store, int fd, const struct stamp *stamp,
			     struct cookies *cookies, struct error *err)
{
	AUTO(draft_close) struct draft draft = DRAFT_INIT;
	struct path folder = store_path(store, "files", "");
	enum keep_outcome outcome = KEEP_FAILED;

	if (stamp->size > store->limit) {
		error_set(err, "it is larger than the store's limit of %s (TR_CACHE_SIZE)",
			  say_size(store->limit).text);
		return KEEP_FAILED;
	}
	if (!store_prepare(store, "files", err))
		return KEEP_FAILED;
	if (draft_open(&draft, folder.text) && copy_file(fd, draft.fd, stamp->size))
		outcome = stamp_holds(fd, stamp) ? publish(store, &draft, cookies) : KEEP_CHANGED;
	if (outcome == KEEP_FAILED)
		error_set_errno(err, "cannot write in %s", folder.text);
	return outcome;
}

enum keep_outcome store_keep(const struct store *store, int fd, const struct stamp *stamp,
			     const char *origin, struct cookies *cookies, struct error *err)
{
	AS_CALLER_IF(store->is_callers);
	bool settled = stamp_is_settled(stamp);
	enum keep_outcome outcome;
	struct key key;

	if (store_recall(store, stamp, cookies) && renew(store, &cookies->content))
		return KEEP_PRESENT;
	outcome = add(store, fd, stamp, cookies, err);
	if (outcome > KEEP_ADDED)
		return outcome;
	key = key_of(KEY_BUILD_ID, &cookies->build_id);
	if (!store_link(store, &key, &cookies->content, err))
		return KEEP_FAILED;
	write_note(store, "origins", &cookies->content, origin);
	if (settled)
		remember(store, stamp, cookies);
	return outcome;
}

bool store_link(const struct store *store, const struct key *key, const struct cookie *content,
		struct error *err)
{
	AS_CALLER_IF(store->is_callers);
	struct path folder = path_printf("keys/%s", key->text);
	struct path path = store_path(store, folder.text, cookie_hex(content).text);

	if (!key->text[0])
		return true;
	if (!store_prepare(store, folder.text, err))
		return false;
	if (symlink(path_printf("../../files/%s", cookie_hex(content).text).text, path.text) != 0 &&
	    errno != EEXIST)
		return fail_errno(err, "cannot create %s", path.text);
	return true;
}

bool store_has_filed(const struct store *store, const struct key *key, int fd)
{
	struct cookies cookies;
	struct stamp stamp;

	return stamp_take(fd, &stamp) && store_recall(store, &stamp, &cookies) &&
	       access(store_path(store, path_printf("keys/%s", key->text).text,
				 cookie_hex(&cookies.content).text)
			      .text,
		      F_OK) == 0;
}

bool store_find(const struct store *store, const struct key *key, struct cookie_list *found)
{
	DIR *folder = key->text[0] ? opendir(store_path(store, "keys", key->text).text) : NULL;
	struct cookie content;
	bool kept = true;

	if (!folder)
		return true;
	for (struct dirent *entry; kept && (entry = readdir(folder));)
		if (cookie_parse(entry->d_name, &content))
			kept = vec_push(found, content);
	closedir(folder);
	return kept;
}

bool store_origin(const struct store *store, const struct cookie *content, struct path *origin)
{
	struct path path = store_path(store, "origins", cookie_hex(content).text);

	return read_link(&path, origin);
}

uid_t store_owner(const struct store *store, const struct cookie *content)
{
	struct path path = store_path(store, "makers", cookie_hex(content).text), note;
	struct stat status;

	if (read_link(&path, &note))
		return strtoul(note.text, NULL, 10);
	/* Most are of whoever owns the store, and have no note. */
	return stat(store_path(store, "files", "").text, &status) == 0 ? status.st_uid :
									 OWNER_UNKNOWN;
}

void store_set_owner(const struct store *store, const struct cookie *content, uid_t owner)
{
	write_note(store, "makers", content,
		   owner_is_trusted(owner) ? NULL : path_printf("%u", owner).text);
}
