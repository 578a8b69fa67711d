/*
 * A growing array of bytes, with the container's primitive encodings. Running out of memory is
 * sticky: write everything, then check `failed` once.
 */
#pragma once

#include <stdarg.h>

#include "base/vec.h"

struct buffer {
	uint8_t *at;
	size_t len, cap;
	bool failed;
};

/* Makes room for `size` more bytes and returns their place, leaving `len` to the caller. */
uint8_t *buffer_room(struct buffer *out, size_t size);

static inline void buffer_bytes(struct buffer *out, const void *data, size_t size)
{
	uint8_t *to = size < out->cap - out->len ? out->at + out->len : buffer_room(out, size);

	if (!to || !size)
		return;
	memcpy(to, data, size);
	out->len += size;
}

/* Appends text, and keeps a NUL behind it that `len` does not count. */
void buffer_printf(struct buffer *out, const char *format, ...) PRINTF(2, 3);
void buffer_vprintf(struct buffer *out, const char *format, va_list args) PRINTF(2, 0);
/* What buffer_printf has written. */
const char *buffer_text(const struct buffer *buffer);
/* In decimal, with zeros in front up to that many digits. It is much quicker than printf. */
void buffer_decimal(struct buffer *out, uint64_t value, unsigned digits);
void buffer_free(struct buffer *buffer);

void buffer_little_endian(struct buffer *out, uint64_t value, size_t size);
/* LEB128. */
void buffer_uint(struct buffer *out, uint64_t value);
/* Zigzag, then LEB128. */
void buffer_sint(struct buffer *out, int64_t value);
/* A length, then the bytes. */
void buffer_blob(struct buffer *out, const void *data, size_t size);
/* A blob that holds what `inner` holds. */
void buffer_nest(struct buffer *out, const struct buffer *inner);
/* NULL is written as the empty string. */
void buffer_string(struct buffer *out, const char *string);
