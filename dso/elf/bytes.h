/*
 * More readers for a cursor, which the parsers of ELF and DWARF share. Like those, they take a file
 * to be little-endian, as on every architecture that can be recorded.
 */
#pragma once

#include "base/cursor.h"

static inline struct cursor cursor_from(struct cursor whole, uint64_t offset)
{
	cursor_take(&whole, offset);
	return whole;
}

static inline uint16_t cursor_u16(struct cursor *in)
{
	return cursor_little_endian(in, sizeof(uint16_t));
}

static inline uint32_t cursor_u32(struct cursor *in)
{
	return cursor_little_endian(in, sizeof(uint32_t));
}

/* Item `index` of an array of integers, or 0 and an overrun. */
static inline uint64_t cursor_item(struct cursor *array, uint64_t index, size_t size)
{
	struct cursor in = cursor_from(*array, index < array->left ? index * size : UINT64_MAX);
	uint64_t item = cursor_little_endian(&in, size);

	array->overran |= in.overran;
	return item;
}

/* The string at `offset` in a string table; "" if there is none. */
static inline const char *cursor_string_at(struct cursor table, uint64_t offset)
{
	cursor_take(&table, offset);
	return cursor_c_string(&table);
}

/* DWARF's signed LEB128. */
static inline int64_t cursor_sleb(struct cursor *in)
{
	uint64_t value = 0;

	for (unsigned shift = 0; shift < 64; shift += 7) {
		uint8_t byte = cursor_u8(in);

		value |= (uint64_t)(byte & 0x7f) << shift;
		if (byte < 0x80)
			return sign_extend(value, MIN(shift + 7, 64));
	}
	cursor_spoil(in);
	return 0;
}

/* Steps over a DWARF contribution and returns its body. Its length says how wide offsets are. */
static inline struct cursor cursor_contribution(struct cursor *in, size_t *offset_size)
{
	uint64_t length = cursor_u32(in);

	*offset_size = length == UINT32_MAX ? 8 : 4;
	return cursor_take(in, length == UINT32_MAX ? cursor_little_endian(in, 8) : length);
}
