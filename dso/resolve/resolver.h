/*
 * Finds the file that a trace means, and its debug files. A file that is known to differ is never
 * used. docs/binaries.md has the rules.
 */
#pragma once

#include <stdatomic.h>

#include "dso/resolve/wanted.h"
#include "dso/store/shelf.h"
#include "dso/symbolize/symbolizer.h"

struct resolve_options {
	struct strings search;
	const char *sysroot;
	bool trust_path; /* when nothing fits, use what is at the recorded path */
	bool verify;	 /* hash every file again, and insist on the content cookie */
	/* What is found goes to others: no seal stands in for hashing, and no path for a proof. */
	bool will_share;
};

struct resolver;

/* Borrows its arguments. `bundle` may be NULL. */
struct resolver *resolver_new(const struct resolve_options *options, const struct shelf *bundle,
			      const struct listener *listener, struct error *err);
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
	struct wanted wanted;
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
bool resolver_find(struct resolver *resolver, const struct wanted *wanted, bool with_debug,
		   struct resolution *out, struct error *err);
void resolution_free(struct resolution *resolution);

/* The path of the binary, or else of the debug file; NULL if there is neither. */
const char *resolution_path(const struct resolution *resolution);
/* NULL unless there is a separate debug file. */
const char *resolution_debug_path(const struct resolution *resolution);
/* Who chose the paths in its debug information, as dso/store/provenance.h has it. */
uid_t resolution_maker(const struct resolution *resolution);
/* Opens the file, of those that fit, with that index, or gives -1. Any thread may call it. */
int resolution_open_companion(struct resolution *resolution, const struct companion *companion,
			      unsigned index, struct path *path);
/* The files, for a symbolizer that must not outlive them. */
struct symbolizer_files resolution_symbolizer_files(struct resolution *resolution);
