/*
 * Finds the file that a trace means, and its debug files. A file that is known to differ is never
 * used. docs/binaries.md has the rules.
 */
#pragma once

#include <stdatomic.h>

#include "base/buffer.h"
#include "dso/store/store.h"
#include "dso/symbolize/symbolizer.h"

/* What a trace knows of a binary. */
struct dso_id {
	const char *path;
	struct identity identity;
	struct loads loads;
	bool unproven; /* only the build-id can be believed */
	bool was_stored;
	const char *machine; /* that ran it, as uname names it; may be NULL */
	bool trace_is_local; /* we recorded it, so its paths are not another's word */
};

enum match {
	MATCH_NONE,
	MATCH_BUILD_ID,
	MATCH_MTIME,
	MATCH_CONTENT,
	MATCH_PATH,
	MATCH_EMBEDDED,
};

const char *match_name(enum match match);

/* What a bundle files the binary under, besides its content. */
struct key dso_id_key(const struct dso_id *wanted);
/* As in "build-id 0123abcd, 15.6 KiB, modified 2026-01-31 12:00:00.000000000 UTC". */
void dso_id_describe(const struct dso_id *wanted, struct buffer *out);

/* Where perf keeps "elf", "debug", "vdso" or "kallsyms" for a build-id; empty if nowhere. */
struct path perf_cache_path(const struct cookie *build_id, const char *name);

/* An open file that a bundle brought with it. It is looked up as the store's are. */
struct bundled_file {
	int fd;		   /* a ticket of base/parking.h */
	const char *label; /* for people to read; never opened */
	struct cookie content;
	struct strings keys;
};

struct bundled_files {
	struct bundled_file *at;
	size_t len, cap;
};

struct resolve_options {
	struct strings search;
	const char *sysroot;
	bool trust_path; /* when nothing fits, use what is at the recorded path */
	bool verify;	 /* hash every file again, and insist on the content cookie */
	/* What is found goes to others: no note stands in for hashing, and no path for a proof. */
	bool will_share;
};

struct resolver;

/* Borrows its arguments. `bundle` may be NULL. */
struct resolver *resolver_new(const struct resolve_options *options,
			      const struct bundled_files *bundle, const struct listener *listener,
			      struct error *err);
void resolver_free(struct resolver *resolver);
const struct store *resolver_store(const struct resolver *resolver);

struct found_file {
	int fd; /* a ticket of base/parking.h; -1 if none was found */
	const char *path;
	const char *origin;	   /* where it was before it came into the store, or else `path` */
	const struct store *store; /* that holds it, or NULL */
	struct cookie content;	   /* if it is from the store or the bundle */
};

struct resolution {
	struct resolver *resolver;
	struct dso_id wanted;
	enum match match;
	struct found_file binary, debug; /* a debug-only file may be all that there is */
	bool has_dwarf;
	bool has_unproven_names;    /* they may be those of another build with the same code */
	atomic_bool may_be_foreign; /* a bundle or a server may have given some part of it */
	struct loads loads;
	struct buffer trail; /* where it looked and what was wrong, an indented line each */
	struct arena arena;
};

/* Not to find anything is no failure. The result needs resolution_free() in any case. */
bool resolver_find(struct resolver *resolver, const struct dso_id *wanted, bool with_debug,
		   struct resolution *out, struct error *err);
void resolution_free(struct resolution *resolution);

/* The path of the binary, or else of the debug file; NULL if there is neither. */
const char *resolution_path(const struct resolution *resolution);
/* NULL unless there is a separate debug file. */
const char *resolution_debug_path(const struct resolution *resolution);
/* Who chose the paths in its debug information, as dso/store/provenance.h has it. */
uid_t resolution_owner(const struct resolution *resolution);
/* Opens the file, of those that fit, with that index, or gives -1. Any thread may call it. */
int resolution_open_linked(struct resolution *resolution, const struct dwarf_link *link,
			   unsigned index, struct path *path);
/* The files, for a symbolizer that must not outlive them. */
struct dso_files resolution_files(struct resolution *resolution);
