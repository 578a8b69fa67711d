/* Places where the kernel can be asked to put a probe, and the patterns that choose among them. */
#pragma once

#include "base/arena.h"
#include "base/error.h"
#include "base/identity.h"
#include "base/vec.h"

enum probe_kind {
	PROBE_SDT,
	PROBE_UPROBE,
	PROBE_URETPROBE,
	PROBE_KPROBE,
	PROBE_KRETPROBE,
};

/* No string is NULL. */
struct probe_site {
	enum probe_kind kind;
	const char *provider, *name;
	/* The file; for the kernel, "[MODULE:]FUNCTION[+OFFSET]". */
	const char *path;
	struct cookie build_id;
	uint64_t address;	    /* among the file's own addresses */
	uint64_t offset, semaphore; /* in the file; the second is 0 if there is none */
	/* An SDT note's operands; for other kinds, tracefs's "NAME=OPERAND[:TYPE] ...". */
	const char *arguments;
};

/* A zeroed one is empty. */
struct probe_sites {
	struct probe_site *at;
	size_t len, cap;
	struct pool strings;
};

/* Copies its strings. False when out of memory. */
bool probe_sites_add(struct probe_sites *sites, struct probe_site site);
void probe_sites_free(struct probe_sites *sites);

struct probe_query {
	const char *provider, *name; /* globs */
	const char *path;	     /* a glob for the path or its base name; NULL for any */
	struct cookie build_id;	     /* or its first bytes; absent for any */
};

/* "[PROVIDER:]NAME[@PATH][#BUILDID]". A PATH that exists is made absolute. */
bool probe_query_parse(struct probe_query *query, const char *text, struct arena *arena,
		       struct error *err);
bool probe_query_matches(const struct probe_query *query, const struct probe_site *site);
