/*
 * The frame of an HTML page. All that comes from a trace goes into one JSON object, which
 * web/data.js describes; the markup and the script are the same on every page.
 */
#pragma once

#include "base/json.h"
#include "reader/profile/profile.h"

struct web_page {
	struct json json; /* the object is open */
	FILE *out;
};

/* Both are false when out of memory. Errors in writing are left in `out`. */
bool web_page_begin(struct web_page *page, FILE *out, const char *kind);
bool web_page_end(struct web_page *page);

/* Long lists of numbers are strings, at five bits a character. */
void packed_uint(struct buffer *packed, uint64_t value);
void packed_sint(struct buffer *packed, int64_t value);
/* Writes the list and empties it. False if it ran out of memory. */
bool json_packed(struct json *json, const char *key, struct buffer *packed);

/* What decides the colour of a frame. web/data.js has the same list. */
enum frame_kind {
	FRAME_OTHER, /* no function: a thread's name, or `[cut]` */
	FRAME_PROGRAM,
	FRAME_LIBRARY,
	FRAME_KERNEL,
	FRAME_JIT,
};

enum frame_kind frame_kind_of(const struct dso *dso);
