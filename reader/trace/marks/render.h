/* Makes the text of a hit, as printf would have, and gives its values to JSON. */
#pragma once

#include "format/mark_format.h"
#include "format/marks.h"
#include "reader/trace/trace.h"

/* What follows a string that was longer than a marker keeps. */
#define CUT_STRING_SIGN "[...]"

/* A marker's format, taken apart once. */
struct renderer {
	const struct format_piece *pieces;
	size_t piece_count;
	size_t argument_count;
	uint8_t narrow_bits[MARK_MAX_ARGUMENTS]; /* for %hhd and the like; else 0 */
	struct marker_record marker;
	struct tracepoint *tracepoint; /* which does all the work, if there is one */
};

/* What cannot be understood of the format is kept as plain text. `probes` is their stream. */
bool renderer_prepare(struct renderer *renderer, const struct marker_record *marker,
		      const struct stream_record *probes, struct arena *arena, struct error *err);
void renderer_free(struct renderer *renderer);
/* Appends the text, to be read with buffer_text(). */
void renderer_text(const struct renderer *renderer, const struct mark *mark, struct buffer *out);
/* Writes `args`, and `fields` and `counters` where there are any. `scratch` is overwritten. */
void renderer_json(const struct renderer *renderer, const struct mark *mark, struct json *json,
		   struct buffer *scratch);
/* Appends " NAME=VALUE" for each counter. */
void renderer_counters(const struct renderer *renderer, const struct mark *mark,
		       struct buffer *out);

struct field_name {
	char text[128];
};

/* "argN" for an argument that has none. False if there are not so many fields. */
bool renderer_field_name(const struct renderer *renderer, size_t field, struct field_name *name);
/* Appends its value, to be read with buffer_text(). */
void renderer_field_text(const struct renderer *renderer, const struct mark *mark, size_t field,
			 struct buffer *out);

/* Those of a trace's markers, by event. A zeroed set is empty. */
struct renderers {
	struct renderer *at;
	size_t len, cap;
};

/* Prepares it the first time. It lasts until the next call. */
const struct renderer *renderers_get(struct renderers *renderers, struct trace *trace,
				     uint32_t event, struct error *err);
void renderers_free(struct renderers *renderers);

const char *marker_kind_name(enum marker_kind kind);
