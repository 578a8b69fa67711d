/* Finds the line of an instruction in a code object's table, which may come in pieces. */
#pragma once

#include "base/util.h"

struct line_search {
	unsigned minor;
	int64_t left; /* bytes of bytecode up to the instruction */
	int64_t line; /* starts as the code's first line */
	bool is_done;
};

/*
 * Returns how many bytes it has used. Unless the piece is the table's last, the rest must be given
 * again. An instruction that has no line of its own gets that of the one before it.
 */
size_t line_search_feed(struct line_search *search, const uint8_t *piece, size_t size,
			bool is_last);
