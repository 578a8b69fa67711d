/* Text that is written with stdio, and kept in memory. A zeroed one is ready to begin. */
#pragma once

#include "base/text.h"

struct memstream {
	FILE *out;
	char *text;
	size_t size;
};

/* Empties it, and gives the stream. NULL when out of memory, as for the next two. */
static inline FILE *memstream_begin(struct memstream *stream)
{
	if (stream->out)
		rewind(stream->out);
	else
		stream->out = open_memstream(&stream->text, &stream->size);
	return stream->out;
}

/* What has been written. It lasts until more is. */
static inline char *memstream_text(struct memstream *stream)
{
	if (!stream->out || fflush(stream->out) != 0 || ferror(stream->out))
		return NULL;
	stream->text[stream->size] = '\0';
	return stream->text;
}

/* Replaces it with what text_put() makes of `text`. */
static inline char *memstream_printable(struct memstream *stream, const char *text)
{
	if (memstream_begin(stream))
		text_put(stream->out, text);
	return memstream_text(stream);
}

static inline void memstream_free(struct memstream *stream)
{
	if (stream->out)
		fclose(stream->out);
	free(stream->text);
}
