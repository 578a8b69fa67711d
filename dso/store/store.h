/*
 * The store: private copies of the files that traces refer to, named by their content. Every change
 * is one rename, link or unlink, so any number of processes may use it, and be killed, at once.
 * docs/binaries.md has the layout.
 */
#pragma once

#include <stdio.h>

#include "base/error.h"
#include "base/identity.h"
#include "base/io.h"
#include "dso/dwarf/links.h"
#include "dso/elf/stamp.h"
#include "dso/store/provenance.h"

/*
 * A key is a name by which a file is asked for when its content cookie is not known. The store and
 * bundles file things under the same keys, and one key may lead to several files. Each of these is
 * followed by a cookie in hexadecimal.
 */
#define KEY_BUILD_ID "build-id-"
#define KEY_DEBUG "debug-" /* the debug file of the binary with that cookie */
#define KEY_PATH "path-"   /* a hash of the path of a binary that has no build-id */
#define KEY_DWO "dwo-"	   /* its id, and then the cookie of its binary */
#define KEY_DWP "dwp-"	   /* the package of the binary with that cookie */

struct key {
	char text[32 + sizeof(struct cookie_text)];
};

/* Empty, and so leading nowhere, if the cookie is absent. */
static inline struct key key_of(const char *kind, const struct cookie *cookie)
{
	struct key key = { .text = "" };

	if (cookie->len)
		snprintf(key.text, sizeof(key.text), "%.31s%s", kind, cookie_hex(cookie).text);
	return key;
}

/* What stands for a binary in the keys of the files that belong to it. */
static inline const struct cookie *key_cookie(const struct cookies *binary)
{
	return binary->content.len ? &binary->content : &binary->build_id;
}

struct key dwarf_link_key(const struct dwarf_link *link, const struct cookies *binary);

#define STORE_DEFAULT_LIMIT (UINT64_C(5) << 30)

struct store {
	struct path root; /* empty if there is nowhere to put one */
	uint64_t limit;
	/* Under sudo it is the caller's, and may be changed only AS_CALLER_IF(is_callers). */
	bool is_callers;
};

/* From TR_CACHE_DIR or HOME, and TR_CACHE_SIZE. Creates nothing. */
bool store_locate(struct store *store, struct error *err);
/* Root's own in place of the caller's, for what the caller may not read. Any other is itself. */
struct store store_for_secrets(const struct store *store);
/* Whichever of the two may hold a copy of the open file. */
struct store store_for_file(const struct store *store, int fd);
/* The path of an entry in one of its folders; empty if there is no store. */
struct path store_path(const struct store *store, const char *folder, const char *name);
struct path store_file(const struct store *store, const struct cookie *content);
/* Creates one of its folders, if need be. */
bool store_prepare(const struct store *store, const char *folder, struct error *err);

/* The cookies of a file that was hashed before and has the same stamp still. */
bool store_recall(const struct store *store, const struct stamp *stamp, struct cookies *cookies);

enum keep_outcome {
	KEEP_PRESENT, /* it was there already, and sound */
	KEEP_ADDED,
	KEEP_CHANGED, /* the file no longer has its stamp */
	KEEP_FAILED,
};

/* Copies the open file in, under its build-id too. `origin` is for people to read. */
enum keep_outcome store_keep(const struct store *store, int fd, const struct stamp *stamp,
			     const char *origin, struct cookies *cookies, struct error *err);
bool store_link(const struct store *store, const struct key *key, const struct cookie *content,
		struct error *err);

struct cookie_list {
	struct cookie *at;
	size_t len, cap;
};

/* Appends the content cookies that the key leads to. False when out of memory. */
bool store_find(const struct store *store, const struct key *key, struct cookie_list *found);
/* Whether this very file is known to be filed under the key. It is not read. */
bool store_has_filed(const struct store *store, const struct key *key, int fd);
/* Who owned a file when it ran here. */
uid_t store_owner(const struct store *store, const struct cookie *content);
void store_set_owner(const struct store *store, const struct cookie *content, uid_t owner);
/* Where a file came from. This outlasts the file, so it also tells that one was removed. */
bool store_origin(const struct store *store, const struct cookie *content, struct path *origin);

/*
 * Whether the open copy still has the bytes that name it. Hashing it leaves a note, which unless
 * `afresh` stands in for reading it while its stamp stays the same. Power cuts and failing disks
 * change no stamp, so the note lasts only for a day, and not past a reboot.
 */
bool store_verify(const struct store *store, const struct cookie *content, int fd, bool afresh);
/* Marks a copy as used just now, and keeps that note valid. */
void store_touch(const struct store *store, const struct cookie *content, int fd);

struct store_input {
	int fd;
	struct stamp stamp;
	const char *path; /* as its process saw it */
	const char *root; /* what to put before that process's paths; "" if they are ours */
	bool has_run;	  /* and was not merely handed to us */
};

/*
 * As store_keep(). A debug file that cannot be kept is a warning. The outcome is KEEP_ADDED if any
 * of the files was added. `store` is what store_for_file() gave for the binary.
 */
enum keep_outcome store_add_binary(const struct store *store, const struct store_input *input,
				   struct cookies *cookies, const struct listener *listener,
				   struct error *err);

struct stored_file {
	struct cookie content;
	uint64_t size;
	int64_t used_ns;
};

struct stored_files {
	struct stored_file *at;
	size_t len, cap;
};

/* Least recently used first. A store that does not exist is empty. */
bool store_list(const struct store *store, struct stored_files *files, struct error *err);
bool store_remove(const struct store *store, const struct cookie *content, struct error *err);

struct pruned {
	uint64_t files, bytes;
	uint64_t bytes_left;
};

/*
 * Removes the least recently used files until the rest fit in `limit`. Stale keys and notes go too
 * if any file did, or if `thorough`.
 */
bool store_prune(const struct store *store, uint64_t limit, bool thorough, struct pruned *pruned,
		 struct error *err);
