#include "format/symbols.h"

#include "format/record.h"

enum {
	STRING_COUNT,
	STRINGS,
	SYMBOL_COUNT,
	SYMBOLS
};

/* Writes the string's number, adding it to the table if it is new. The empty string is 0. */
static void put_string(struct symbol_encoder *encoder, struct buffer *out, const char *string)
{
	const char *kept = *string ? pool_string(&encoder->strings, string) : "";
	size_t number = map_get(&encoder->numbers, (uintptr_t)kept, 0);

	if (!number && *string) {
		number = encoder->numbers.len + 1;
		out->failed |= !kept || !map_put(&encoder->numbers, (uintptr_t)kept, 0, number);
		string_encode(&encoder->parts[STRINGS], string);
	}
	buffer_uint(out, number);
}

bool symbols_encode(struct symbol_encoder *encoder, const struct symbol *symbol)
{
	AUTO(buffer_free) struct buffer body = {};

	buffer_uint(&body, symbol->object);
	buffer_sint(&body, (int64_t)(symbol->range.start - encoder->previous_start));
	buffer_uint(&body, symbol->range.end - symbol->range.start);
	buffer_uint(&body, symbol->depth);
	for (const struct place *at = symbol->places; at < symbol->places + symbol->depth; at++) {
		put_string(encoder, &body, at->function);
		put_string(encoder, &body, at->unit);
		put_string(encoder, &body, at->file);
		buffer_uint(&body, at->line);
		buffer_uint(&body, at->entry);
	}
	buffer_nest(&encoder->parts[SYMBOLS], &body);
	encoder->previous_start = symbol->range.start;
	encoder->count++;
	return !encoder->parts[SYMBOLS].failed;
}

void symbols_seal(struct symbol_encoder *encoder)
{
	buffer_uint(&encoder->parts[STRING_COUNT], encoder->numbers.len);
	buffer_uint(&encoder->parts[SYMBOL_COUNT], encoder->count);
}

void symbols_clear(struct symbol_encoder *encoder)
{
	for (size_t i = 0; i < ARRAY_SIZE(encoder->parts); i++)
		buffer_free(&encoder->parts[i]);
	pool_free(&encoder->strings);
	map_free(&encoder->numbers);
	*encoder = (struct symbol_encoder){};
}

bool symbols_open(struct symbol_decoder *decoder, struct cursor payload, struct arena *arena,
		  struct error *err)
{
	struct strings strings = { .len = 1 + cursor_count(&payload) };

	strings.at = arena_alloc(arena, strings.len * sizeof(*strings.at));
	if (!strings.at)
		return fail_memory(err);
	strings.at[0] = "";
	for (size_t i = 1; i < strings.len; i++) {
		strings.at[i] = string_decode(&payload, arena);
		if (!strings.at[i])
			return fail_memory(err);
	}
	*decoder = (struct symbol_decoder){ .strings = strings, .arena = arena };
	decoder->left = cursor_count(&payload);
	decoder->in = payload;
	return !payload.overran ||
	       fail(err, "the table of strings is cut short, or one is over the limit of 1 MiB");
}

static const char *get_string(const struct symbol_decoder *decoder, struct cursor *in)
{
	uint64_t number = cursor_uint(in);

	if (number < decoder->strings.len)
		return decoder->strings.at[number];
	cursor_spoil(in);
	return "";
}

static uint32_t get_line(struct cursor *in)
{
	uint64_t line = cursor_uint(in);

	if (line > UINT32_MAX)
		cursor_spoil(in);
	return line;
}

bool symbols_decode(struct symbol_decoder *decoder, struct symbol *symbol, struct error *err)
{
	struct cursor body = cursor_blob(&decoder->in);
	uint64_t object = cursor_uint(&body);
	struct place *places;

	symbol->object = object;
	symbol->range.start = decoder->previous_start += (uint64_t)cursor_sint(&body);
	symbol->range.end = symbol->range.start + cursor_uint(&body);
	symbol->depth = cursor_count(&body);
	symbol->places = places = arena_alloc(decoder->arena, symbol->depth * sizeof(*places));
	if (!places)
		return fail_memory(err);
	for (size_t i = 0; i < symbol->depth; i++) {
		places[i].function = get_string(decoder, &body);
		places[i].unit = get_string(decoder, &body);
		places[i].file = get_string(decoder, &body);
		places[i].line = get_line(&body);
		places[i].entry = cursor_uint(&body);
	}
	decoder->left--;
	if (body.overran || object > MAX_OBJECT_ID || !symbol->depth ||
	    symbol->range.end < symbol->range.start)
		return fail(err, "a symbol is malformed");
	return true;
}
