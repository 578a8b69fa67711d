/* Places where the kernel can be asked to put a probe, and the patterns that choose among them. */
#pragma once

#include "base/io.h"
#include "base/vec.h"
#include "dso/elf/file.h"

enum probe_kind {
	PROBE_SDT,
	PROBE_UPROBE,
	PROBE_URETPROBE,
	PROBE_KPROBE,
	PROBE_KRETPROBE,
	PROBE_TRACEPOINT, /* the kernel's own, which needs no defining */
};

static inline bool probe_is_kernel(enum probe_kind kind)
{
	return kind >= PROBE_KPROBE;
}

static inline bool probe_is_return(enum probe_kind kind)
{
	return kind == PROBE_URETPROBE || kind == PROBE_KRETPROBE;
}

const char *probe_kind_name(enum probe_kind kind);
/* The MODULE of "[MODULE:]FUNCTION"; empty for the kernel itself. */
struct path probe_module(const char *place);

/* No string is NULL. */
struct probe_site {
	enum probe_kind kind;
	const char *provider, *name;
	/* The file; for the kernel, "[MODULE:]FUNCTION[+OFFSET]" or a tracepoint's name. */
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
/* `words` has spaces between them. */
bool word_is_among(const char *word, const char *words);
/* A name with a glob's characters in it, such as operator[], matches itself too. */
bool probe_glob_matches(const char *glob, const char *name);

/* An ELF file that is looked into for sites. */
struct probed_file {
	int fd;
	struct stat status;
	struct elf_file elf;
};

/* It needs closing whatever the result. The error does not name the path. */
bool probed_file_open(struct probed_file *file, const char *path, struct error *err);
void probed_file_close(struct probed_file *file);
