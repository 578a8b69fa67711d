/* The places where a file may be, as lists of candidates in the order in which to try them. */
#pragma once

#include "dso/dwarf/debug_files.h"
#include "dso/resolve/resolver.h"

/* An ELF file under a directory that the user named. */
struct searched_file {
	const char *path;
	uint64_t size;
	struct cookie build_id;
};

struct search_path {
	const struct bundled_files *bundle; /* or NULL */
	struct map bundle_index;
	struct store store;
	struct store secrets; /* root's own, if that one is the caller's */
	VEC(struct searched_file) searched;
	struct arena arena;
	const char *sysroot; /* or NULL */
};

struct candidate {
	const char *path;
	int fd;			/* borrowed; -1 if `path` is to be opened */
	struct cookie content;	/* what the store or the bundle says that it holds */
	bool is_filed_as_debug; /* they say that it is this binary's debug file */
	bool is_at_recorded_path;
	bool is_long_shot;	   /* not worth a mention if it is not there */
	const struct store *store; /* that holds it, or NULL */
};

/* Running out of memory is sticky. */
struct candidates {
	VEC(struct candidate) list;
	struct path_list paths;
};

/* It borrows its arguments, and needs freeing even after failure. */
bool search_path_init(struct search_path *places, const struct resolve_options *options,
		      const struct bundled_files *bundle, struct error *err);
void search_path_free(struct search_path *places);

void candidates_free(struct candidates *candidates);
void candidates_add_path(struct candidates *out, const char *path);
void candidates_for_binary(struct candidates *out, const struct search_path *places,
			   const struct dso_id *wanted);
/* For the debug file of a binary that has been found, and has these cookies. */
void candidates_for_debug(struct candidates *out, const struct search_path *places,
			  const struct cookies *binary);
/* By the name in .gnu_debuglink. */
void candidates_for_debuglink(struct candidates *out, const struct search_path *places,
			      const struct dso_id *wanted, const char *link);
void candidates_for_linked(struct candidates *out, const struct search_path *places,
			   const struct dso_id *wanted, const struct cookie *filed_as,
			   const char *debug_path, const struct dwarf_link *link);
/* A descriptor of the caller's own, or -1 with errno set. */
int candidate_open(const struct candidate *candidate);
