#include "base/buffer.h"

#include <stdio.h>

#define LONGEST_UINT 10

uint8_t *buffer_room(struct buffer *out, size_t size)
{
	if (size > SIZE_MAX - out->len || !vec_reserve(out, out->len + (size ?: 1)))
		out->failed = true;
	return out->failed ? NULL : out->at + out->len;
}

void buffer_vprintf(struct buffer *out, const char *format, va_list args)
{
	char *text;
	int len = vasprintf(&text, format, args);

	if (len < 0) {
		out->failed = true;
		return;
	}
	buffer_bytes(out, text, (size_t)len + 1);
	out->len -= !out->failed;
	free(text);
}

void buffer_printf(struct buffer *out, const char *format, ...)
{
	va_list args;

	va_start(args, format);
	buffer_vprintf(out, format, args);
	va_end(args);
}

const char *buffer_text(const struct buffer *buffer)
{
	if (buffer->failed)
		return "(out of memory)";
	return buffer->len ? (const char *)buffer->at : "";
}

void buffer_free(struct buffer *buffer)
{
	free(buffer->at);
	*buffer = (struct buffer){};
}

void buffer_little_endian(struct buffer *out, uint64_t value, size_t size)
{
	uint8_t bytes[sizeof(value)];

	for (size_t i = 0; i < sizeof(bytes); i++)
		bytes[i] = value >> (8 * i);
	buffer_bytes(out, bytes, size);
}

void buffer_uint(struct buffer *out, uint64_t value)
{
	uint8_t *to = buffer_room(out, LONGEST_UINT);

	if (!to)
		return;
	for (; value >= 0x80; value >>= 7)
		*to++ = value | 0x80;
	*to++ = value;
	out->len = to - out->at;
}

void buffer_sint(struct buffer *out, int64_t value)
{
	buffer_uint(out, ((uint64_t)value << 1) ^ (value < 0 ? UINT64_MAX : 0));
}

void buffer_blob(struct buffer *out, const void *data, size_t size)
{
	buffer_uint(out, size);
	buffer_bytes(out, data, size);
}

void buffer_nest(struct buffer *out, const struct buffer *inner)
{
	buffer_blob(out, inner->at, inner->len);
	out->failed |= inner->failed;
}

void buffer_string(struct buffer *out, const char *string)
{
	buffer_blob(out, string, string ? strlen(string) : 0);
}

static unsigned count_digits(uint64_t value)
{
	unsigned count = 1;

	for (; value >= 100000; value /= 100000)
		count += 5;
	return count + (value >= 10) + (value >= 100) + (value >= 1000) + (value >= 10000);
}

void buffer_decimal(struct buffer *out, uint64_t value, unsigned digits)
{
#define TENS(n) #n "0" #n "1" #n "2" #n "3" #n "4" #n "5" #n "6" #n "7" #n "8" #n "9"
	static const char pairs[] =
		TENS(0) TENS(1) TENS(2) TENS(3) TENS(4) TENS(5) TENS(6) TENS(7) TENS(8) TENS(9);
	unsigned len = MAX(count_digits(value), digits);
	uint8_t *to = len < out->cap - out->len ? out->at + out->len : buffer_room(out, len);

	if (!to)
		return;
	out->len += len;
	/* Two at a time, as each division waits for the one before. */
	for (; len > 1; value /= 100)
		memcpy(to + (len -= 2), pairs + 2 * (value % 100), 2);
	if (len)
		*to = '0' + value;
}
