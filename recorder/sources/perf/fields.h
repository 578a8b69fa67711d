/* Numbers and strings of perf's records, in the byte order of the machine that wrote them. */
#pragma once

#include <byteswap.h>

#include "base/cursor.h"

struct fields {
	struct cursor in;
	bool is_swapped;
};

static inline uint64_t fields_u64(struct fields *fields)
{
	uint64_t value = cursor_native_u64(&fields->in);

	return fields->is_swapped ? bswap_64(value) : value;
}

static inline uint32_t fields_u32(struct fields *fields)
{
	uint32_t value = cursor_native_u32(&fields->in);

	return fields->is_swapped ? bswap_32(value) : value;
}

static inline uint16_t fields_u16(struct fields *fields)
{
	uint16_t value;

	cursor_copy(&fields->in, &value, sizeof(value));
	return fields->is_swapped ? bswap_16(value) : value;
}

static inline struct fields fields_take(struct fields *fields, uint64_t size)
{
	return (struct fields){ .in = cursor_take(&fields->in, size),
				.is_swapped = fields->is_swapped };
}

/* A list of that many 64-bit words. */
static inline struct fields fields_words(struct fields *fields, uint64_t count)
{
	return fields_take(fields, MIN(count, UINT32_MAX) * sizeof(uint64_t));
}

/* Reads a word that is there only if `is_present`. */
static inline uint64_t fields_u64_if(struct fields *fields, uint64_t is_present)
{
	return is_present ? fields_u64(fields) : 0;
}

/* A padded length, then the text and a NUL. */
static inline const char *fields_string(struct fields *fields)
{
	struct cursor text = cursor_take(&fields->in, fields_u32(fields));

	return cursor_c_string(&text);
}
