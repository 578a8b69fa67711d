/*
 * Decodes a kernel tracepoint's payload by the format that the trace carries. libtraceevent does
 * that, and is loaded when the first is met.
 */
#pragma once

#include "format/marks.h"

/*
 * Where the format's own text cannot be made, or not safely, the decoder prints NAME=VALUE for each
 * field; where not even those can be parsed, bytes. NULL if the library is missing. This forks.
 */
struct tracepoint *tracepoint_new(const char *format, const struct stream_record *stream,
				  struct error *err);
void tracepoint_free(struct tracepoint *tracepoint);

/* Appends the text, as the kernel's own trace file would have it, to be read with buffer_text(). */
void tracepoint_text(struct tracepoint *tracepoint, const struct mark *mark, struct buffer *out);
/* Writes `args` and `fields`. `scratch` is overwritten. */
void tracepoint_json(struct tracepoint *tracepoint, const struct mark *mark, struct json *json,
		     struct buffer *scratch);
/* NULL if it has not so many. */
const char *tracepoint_field_name(const struct tracepoint *tracepoint, size_t index);
/* Appends the value of one that it has. */
void tracepoint_field_text(const struct tracepoint *tracepoint, const struct mark *mark,
			   size_t index, struct buffer *out);
