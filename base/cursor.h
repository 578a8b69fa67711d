/*
 * The bounds-checked reader behind all parsing. A read past the end gives zero and marks the cursor
 * as overrun: read everything, then check once.
 */
#pragma once

#include "base/util.h"

struct cursor {
	const uint8_t *at;
	size_t left;
	bool overran;
};

static inline struct cursor cursor_over(const void *data, size_t size)
{
	return (struct cursor){ .at = data, .left = size, .overran = false };
}

static inline void cursor_spoil(struct cursor *in)
{
	in->overran = true;
	in->left = 0;
}

/* Steps over `size` bytes and returns a cursor on them. */
static inline struct cursor cursor_take(struct cursor *in, uint64_t size)
{
	struct cursor part = { .at = in->at, .left = size, .overran = in->overran };

	if (size > in->left) {
		cursor_spoil(in);
		return *in;
	}
	if (size) {
		in->at += size;
		in->left -= size;
	}
	return part;
}

/* Copies bytes as they are, for data in this machine's byte order. */
static inline void cursor_copy(struct cursor *in, void *out, size_t size)
{
	struct cursor part = cursor_take(in, size);

	if (part.left)
		memcpy(out, part.at, size);
	else
		memset(out, 0, size);
}

static inline uint64_t cursor_native_u64(struct cursor *in)
{
	uint64_t value;

	cursor_copy(in, &value, sizeof(value));
	return value;
}

static inline uint32_t cursor_native_u32(struct cursor *in)
{
	uint32_t value;

	cursor_copy(in, &value, sizeof(value));
	return value;
}

static inline uint64_t cursor_little_endian(struct cursor *in, size_t size)
{
	struct cursor part = cursor_take(in, size);
	uint64_t value = 0;

	for (size_t i = 0; i < part.left; i++)
		value |= (uint64_t)part.at[i] << (8 * i);
	return value;
}

static inline uint8_t cursor_u8(struct cursor *in)
{
	return cursor_little_endian(in, 1);
}

/* LEB128, of at most 64 bits. */
static inline uint64_t cursor_uint(struct cursor *in)
{
	uint64_t value = 0;

	for (unsigned shift = 0; in->left; shift += 7) {
		uint8_t byte = *in->at++;

		in->left--;
		if (shift == 63 && byte > 1)
			break;
		value |= (uint64_t)(byte & 0x7f) << shift;
		if (byte < 0x80)
			return value;
	}
	cursor_spoil(in);
	return 0;
}

static inline int64_t cursor_sint(struct cursor *in)
{
	uint64_t zigzag = cursor_uint(in);

	return (int64_t)((zigzag >> 1) ^ -(zigzag & 1));
}

/* A length, then that many bytes. */
static inline struct cursor cursor_blob(struct cursor *in)
{
	return cursor_take(in, cursor_uint(in));
}

/* The length of a list whose items take at least a byte each. */
static inline size_t cursor_count(struct cursor *in)
{
	uint64_t count = cursor_uint(in);

	if (count <= in->left)
		return count;
	cursor_spoil(in);
	return 0;
}

/* A string that ends in a NUL; "" if it does not. */
static inline const char *cursor_c_string(struct cursor *in)
{
	size_t len = in->left ? strnlen((const char *)in->at, in->left) : 0;
	struct cursor part = cursor_take(in, len + 1);

	return part.left ? (const char *)part.at : "";
}

static inline int64_t sign_extend(uint64_t value, unsigned bits)
{
	uint64_t sign = UINT64_C(1) << (bits - 1);

	return (int64_t)(((value & (sign | (sign - 1))) ^ sign) - sign);
}
