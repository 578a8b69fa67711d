/* What tells one version of a file from another. Traces carry it, and files are held against it. */
#pragma once

#include "base/util.h"

/* Longer build-ids are known by their first COOKIE_MAX bytes. */
#define COOKIE_MAX 64

/* A short string of bytes that names some content. It is absent when `len` is 0. */
struct cookie {
	uint8_t len;
	uint8_t bytes[COOKIE_MAX];
};

struct cookies {
	struct cookie build_id;
	struct cookie content; /* a hash of the whole file */
	struct cookie code;    /* a hash of its executable sections, which stripping leaves alone */
	struct cookie names;   /* a hash of its symbol table's functions */
};

struct identity {
	uint64_t size;
	int64_t mtime_ns; /* known only if the size is */
	struct cookies cookies;
};

/* An executable PT_LOAD: where a part of a file lies among the file's own addresses. */
struct load {
	uint64_t offset, address, size;
};

struct loads {
	const struct load *at;
	size_t len;
};

struct cookie_text {
	char text[2 * COOKIE_MAX + 1];
};

struct cookie cookie_from(const void *bytes, size_t len);
bool cookie_equal(const struct cookie *a, const struct cookie *b);
/* Both are present, and they differ. */
bool cookie_contradicts(const struct cookie *a, const struct cookie *b);
struct cookie_text cookie_hex(const struct cookie *cookie);
/* False unless `hex` is a whole number of bytes in hexadecimal, at least one. */
bool cookie_parse(const char *hex, struct cookie *out);

/* Both are false if no load covers the place. */
bool loads_address(struct loads loads, uint64_t offset, uint64_t *address);
bool loads_offset(struct loads loads, uint64_t address, uint64_t *offset);
