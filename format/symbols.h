/* The payload of a symbols chunk: names that the trace carries itself, for ranges of objects. */
#pragma once

#include "base/arena.h"
#include "base/buffer.h"
#include "base/cursor.h"
#include "base/error.h"
#include "base/place.h"
#include "base/range.h"

struct symbol {
	struct range range; /* of offsets */
	uint32_t object;
	const struct place *places; /* the function, then what is inlined there, inward */
	size_t depth;
};

struct symbol_encoder {
	struct buffer parts[4]; /* the count of strings, the strings, and the same for symbols */
	struct pool strings;
	struct map numbers; /* of the strings */
	size_t count;
	uint64_t previous_start;
};

/* False when out of memory. */
bool symbols_encode(struct symbol_encoder *encoder, const struct symbol *symbol);
/* Fills in the counts, after which `parts` is the payload. */
void symbols_seal(struct symbol_encoder *encoder);
/* Leaves the encoder empty, and ready for use. */
void symbols_clear(struct symbol_encoder *encoder);

struct symbol_decoder {
	struct cursor in;
	struct strings strings;
	struct arena *arena;
	size_t left;
	uint64_t previous_start;
};

/* Symbols point into `arena`. */
bool symbols_open(struct symbol_decoder *decoder, struct cursor payload, struct arena *arena,
		  struct error *err);
/* Takes the next of the symbols `left`. */
bool symbols_decode(struct symbol_decoder *decoder, struct symbol *symbol, struct error *err);
