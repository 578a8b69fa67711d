#include "agent/python/lines.h"

/* The first byte of an entry, and the longest number that can follow it. */
#define LONGEST_HEAD 7
#define NO_LINE (-128)

enum location_form {
	FORM_SAME_LINE = 10, /* and the two after it are the next two lines */
	FORM_NO_COLUMNS = 13,
	FORM_LONG = 14,
};

/* Pairs of steps in the bytecode and in lines. 3.9 tells where a line starts, 3.10 its length. */
static size_t feed_pairs(struct line_search *search, const uint8_t *piece, size_t size)
{
	size_t at = 0;

	for (; at + 2 <= size && !search->is_done; at += 2) {
		int step = piece[at + 1] - (piece[at + 1] & 0x80) * 2;

		search->left -= piece[at];
		search->is_done = search->left < 0;
		if (search->minor == 9 ? !search->is_done : step != NO_LINE)
			search->line += step;
	}
	return at;
}

static int64_t signed_varint(const uint8_t *at, size_t size)
{
	uint64_t value = 0;

	for (size_t i = 0; i < MIN(size, LONGEST_HEAD - 1); i++) {
		value |= (uint64_t)(at[i] & 63) << 6 * i;
		if (!(at[i] & 64))
			break;
	}
	return value & 1 ? -(int64_t)(value >> 1) : (int64_t)(value >> 1);
}

/* Only the first byte of an entry has its high bit set, so those are picked from 8 at a time. */
static size_t feed_locations(struct line_search *search, const uint8_t *piece, size_t size,
			     size_t end)
{
	static const uint8_t steps[16] = { [FORM_SAME_LINE + 1] = 1, [FORM_SAME_LINE + 2] = 2 };
	int64_t left = search->left, line = search->line;
	size_t at = 0;

	for (; at < end && left >= 0; at += 8) {
		uint64_t word = 0;

		if (size - at >= 8)
			__builtin_memcpy(&word, piece + at, 8);
		else
			memcpy(&word, piece + at, size - at);
		for (word &= 0x8080808080808080; word && left >= 0; word &= word - 1) {
			size_t entry = at + __builtin_ctzll(word) / 8;
			unsigned form = piece[entry] >> 3 & 15;

			line += steps[form];
			if (form == FORM_NO_COLUMNS || form == FORM_LONG)
				line += signed_varint(piece + entry + 1, size - entry - 1);
			left -= 2 * (piece[entry] & 7) + 2;
		}
	}
	search->left = left;
	search->line = line;
	search->is_done = left < 0;
	return end;
}

size_t line_search_feed(struct line_search *search, const uint8_t *piece, size_t size, bool is_last)
{
	if (search->minor < 11)
		return feed_pairs(search, piece, size);
	return feed_locations(search, piece, size,
			      is_last ? size : (size - MIN(size, LONGEST_HEAD)) / 8 * 8);
}
