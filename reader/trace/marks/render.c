#include "reader/trace/marks/render.h"

#include <inttypes.h>

#include "base/io.h"
#include "reader/trace/marks/tracepoint.h"

/* As for a width that is written in the format itself. */
#define WIDEST 99999
#define UNREADABLE UINT64_MAX

struct format_piece {
	const char *text;
	size_t len;
	struct conversion conversion;
};

const char *marker_kind_name(enum marker_kind kind)
{
	static const char *const names[] = { "mark", "begin", "end", "counter", "tracepoint" };

	return names[kind < ARRAY_SIZE(names) ? kind : MARKER_PLAIN];
}

static bool is_integer(char type)
{
	return type && strchr("iIlL", type);
}

/* A trace is not trusted to have the types that its format needs. */
static bool fits_types(const struct conversion *conversion, const char *types)
{
	int amounts[] = { conversion->width_argument, conversion->precision_argument };
	int count = (int)strlen(types);
	char type;

	for (size_t i = 0; i < ARRAY_SIZE(amounts); i++)
		if (amounts[i] != NO_ARGUMENT &&
		    (amounts[i] >= count || !is_integer(types[amounts[i]])))
			return false;
	if (conversion->argument == NO_ARGUMENT || conversion->argument >= count)
		return conversion->argument == NO_ARGUMENT;
	type = types[conversion->argument];
	if (strchr("eEfFgGaA", conversion->letter))
		return type == TYPE_DOUBLE || type == TYPE_WIDE;
	return conversion->letter == 's' ? type == TYPE_STRING : is_integer(type);
}

static unsigned narrow_bits(const struct conversion *conversion)
{
	if (!strchr("diouxXbB", conversion->letter))
		return 0;
	return conversion->length == LENGTH_CHAR ? 8 : conversion->length == LENGTH_SHORT ? 16 : 0;
}

static bool parse_pieces(struct renderer *renderer, const struct marker_record *marker,
			 struct arena *arena)
{
	struct format_scan scan = { .at = marker->format };
	struct format_piece *pieces;
	size_t most = 1;

	for (const char *at = marker->format; (at = strchr(at, '%')); at++)
		most++;
	pieces = arena_alloc(arena, most * sizeof(*pieces));
	*renderer = (struct renderer){ .pieces = pieces, .marker = *marker };
	for (bool more = pieces; more; renderer->piece_count++) {
		struct format_piece *piece = &pieces[renderer->piece_count];
		struct conversion *conversion = &piece->conversion;
		int last;

		piece->text = scan.at;
		if (!format_next(&scan, &piece->len, conversion) ||
		    !fits_types(conversion, marker->types))
			*piece = (struct format_piece){ .text = piece->text,
							.len = strlen(piece->text) };
		more = conversion->letter;
		last = MAX(conversion->argument,
			   MAX(conversion->width_argument, conversion->precision_argument));
		if (more)
			renderer->argument_count = MAX((int)renderer->argument_count, last + 1);
		if (more && conversion->argument != NO_ARGUMENT)
			renderer->narrow_bits[conversion->argument] = narrow_bits(conversion);
	}
	return pieces;
}

bool renderer_prepare(struct renderer *renderer, const struct marker_record *marker,
		      const struct stream_record *probes, struct arena *arena, struct error *err)
{
	struct marker_record stand_in = { .event = marker->event,
					  .kind = marker->kind,
					  .format = "(its fields)",
					  .types = "",
					  .names = "",
					  .counters = "" };

	if (!parse_pieces(renderer, marker->kind == MARKER_TRACEPOINT ? &stand_in : marker, arena))
		return fail_memory(err);
	return marker->kind != MARKER_TRACEPOINT ||
	       (renderer->tracepoint = tracepoint_new(marker->format, probes, err));
}

void renderer_free(struct renderer *renderer)
{
	tracepoint_free(renderer->tracepoint);
}

static uint64_t narrowed(uint64_t value, unsigned bits, bool is_signed)
{
	if (bits == 64)
		return value;
	return is_signed ? (uint64_t)sign_extend(value, bits) : value & ((UINT64_C(1) << bits) - 1);
}

static unsigned type_bits(char type)
{
	return type == TYPE_INT32 || type == TYPE_UINT32 ? 32 : 64;
}

/* A conversion with its amounts filled in. */
struct format_spec {
	const struct conversion *conversion;
	int width, precision;
};

static int amount(const struct mark *mark, int argument, int otherwise)
{
	int32_t value =
		argument == NO_ARGUMENT ? otherwise : (int32_t)mark->values[argument].integer;

	return MIN(MAX(value, -WIDEST), WIDEST);
}

/* Padding goes before the text that starts at `start`, or after it. */
static void pad(struct buffer *out, size_t start, struct format_spec spec)
{
	size_t len = out->len - start, width = abs(spec.width);

	if (len >= width)
		return;
	buffer_printf(out, "%*s", (int)(width - len), "");
	if (out->failed || spec.width < 0 || strchr(spec.conversion->flags, '-'))
		return;
	memmove(out->at + start + width - len, out->at + start, len);
	memset(out->at + start, ' ', width - len);
}

static void put_string(struct buffer *out, union mark_value value, int precision)
{
	if (value.text.is_null) {
		/* glibc prints none of it rather than a part. */
		buffer_printf(out, "%s", precision < 0 || precision >= 6 ? "(null)" : "");
		return;
	}
	buffer_printf(out, "%.*s%s",
		      precision < 0 ? (int)value.text.len : MIN(precision, (int)value.text.len),
		      value.text.len ? value.text.at : "",
		      value.text.is_cut && (precision < 0 || precision > (int)value.text.len) ?
			      CUT_STRING_SIGN :
			      "");
}

static void put_character(struct buffer *out, uint32_t code, bool is_wide)
{
	unsigned char bytes[4] = { code };
	size_t size = is_wide ? utf8_encode(code, bytes) : 1;

	if (bytes[0])
		buffer_bytes(out, bytes, size);
	else
		buffer_printf(out, "\\x00");
}

#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wformat-nonliteral"
/* The format is made here, of a letter and flags that the parser has checked. */
static void put_number(struct buffer *out, struct format_spec spec, char type,
		       union mark_value value)
{
	const struct conversion *conversion = spec.conversion;
	bool is_signed = conversion->letter == 'd' || conversion->letter == 'i';
	uint64_t integer =
		narrowed(value.integer, narrow_bits(conversion) ?: type_bits(type), is_signed);
	const char *length = type == TYPE_WIDE				   ? "L" :
			     is_integer(type) && conversion->letter != 'p' ? "ll" :
									     "";
	char format[16];

	if ((is_signed || conversion->letter == 'u') && !spec.width && spec.precision < 0 &&
	    !*conversion->flags) {
		buffer_bytes(out, "-", is_signed && (int64_t)integer < 0);
		buffer_decimal(out, is_signed && (int64_t)integer < 0 ? -integer : integer, 1);
		return;
	}
	snprintf(format, sizeof(format), "%%%s*.*%s%c", conversion->flags, length,
		 conversion->letter);
	if (type == TYPE_WIDE)
		buffer_printf(out, format, spec.width, spec.precision, value.wide);
	else if (type == TYPE_DOUBLE)
		buffer_printf(out, format, spec.width, spec.precision, value.real);
	else if (conversion->letter == 'p')
		buffer_printf(out, format, spec.width, spec.precision, (uintptr_t)integer);
	else
		buffer_printf(out, format, spec.width, spec.precision, (unsigned long long)integer);
}
#pragma GCC diagnostic pop

static void put_error(struct buffer *out, const struct renderer *renderer, const struct mark *mark,
		      struct format_spec spec)
{
	size_t field = renderer->argument_count;
	int error = is_integer(mark->types[field]) ? (int)mark->values[field].integer : 0;
	const char *name = strchr(spec.conversion->flags, '#') ? strerrorname_np(error) : NULL;

	buffer_printf(out, "%.*s", spec.precision, name ?: strerror(error));
}

static void put_conversion(struct buffer *out, const struct renderer *renderer,
			   const struct mark *mark, const struct conversion *conversion)
{
	struct format_spec spec = {
		.conversion = conversion,
		.width = amount(mark, conversion->width_argument, MAX(conversion->width, 0)),
		.precision = amount(mark, conversion->precision_argument, conversion->precision)
	};
	size_t start = out->len;

	if (conversion->letter == '%') {
		buffer_bytes(out, "%", 1);
		return;
	}
	if (conversion->letter == 'm')
		put_error(out, renderer, mark, spec);
	else if (conversion->letter == 's')
		put_string(out, mark->values[conversion->argument], spec.precision);
	else if (conversion->letter == 'c')
		put_character(out, mark->values[conversion->argument].integer,
			      conversion->length == LENGTH_LONG);
	else
		put_number(out, spec, mark->types[conversion->argument],
			   mark->values[conversion->argument]);
	pad(out, start, spec);
}

void renderer_text(const struct renderer *renderer, const struct mark *mark, struct buffer *out)
{
	if (renderer->tracepoint) {
		tracepoint_text(renderer->tracepoint, mark, out);
		return;
	}
	for (size_t i = 0; i < renderer->piece_count; i++) {
		const struct format_piece *piece = &renderer->pieces[i];

		buffer_bytes(out, piece->text, piece->len);
		if (piece->conversion.letter)
			put_conversion(out, renderer, mark, &piece->conversion);
	}
	buffer_bytes(out, "", 1);
	out->len -= !out->failed;
}

static void write_value(const struct renderer *renderer, const struct mark *mark, size_t field,
			struct json *json, const char *key, struct buffer *scratch)
{
	union mark_value value = mark->values[field];
	char type = mark->types[field];
	unsigned bits = renderer->narrow_bits[field] ?: type_bits(type);

	if (type == TYPE_STRING) {
		scratch->len = 0;
		put_string(scratch, value, -1);
		json_string(json, key, value.text.is_null ? NULL : buffer_text(scratch));
	} else if (type == TYPE_DOUBLE || type == TYPE_WIDE) {
		json_real(json, key, type == TYPE_WIDE ? (double)value.wide : value.real);
	} else if (type == TYPE_INT32 || type == TYPE_INT64) {
		json_sint(json, key, (int64_t)narrowed(value.integer, bits, true));
	} else {
		json_uint(json, key, narrowed(value.integer, bits, false));
	}
}

/* Takes the next of a list with commas, without the spaces around it. */
static bool next_name(const char **list, char *name, size_t size)
{
	size_t len;

	if (!**list)
		return false;
	*list += strspn(*list, " ");
	len = strcspn(*list, ",");
	snprintf(name, size, "%.*s", (int)strcspn(*list, ", "), *list);
	*list += len + !!(*list)[len];
	return true;
}

/* They are the last fields. */
static size_t first_counter(const struct renderer *renderer)
{
	size_t count = *renderer->marker.counters != '\0', fields = strlen(renderer->marker.types);

	for (const char *at = renderer->marker.counters; *at; at++)
		count += *at == ',';
	return fields - MIN(count, fields);
}

void renderer_json(const struct renderer *renderer, const struct mark *mark, struct json *json,
		   struct buffer *scratch)
{
	const char *names = renderer->marker.names, *counters = renderer->marker.counters;
	char name[128];

	if (renderer->tracepoint) {
		tracepoint_json(renderer->tracepoint, mark, json, scratch);
		return;
	}
	json_array(json, "args");
	for (size_t i = 0; i < renderer->argument_count; i++)
		write_value(renderer, mark, i, json, NULL, scratch);
	json_end_array(json);
	if (*names) {
		json_object(json, "fields");
		for (size_t i = 0;
		     i < renderer->argument_count && next_name(&names, name, sizeof(name)); i++)
			if (*name)
				write_value(renderer, mark, i, json, name, scratch);
		json_end_object(json);
	}
	if (!*counters)
		return;
	json_object(json, "counters");
	for (size_t i = first_counter(renderer);
	     mark->types[i] && next_name(&counters, name, sizeof(name)); i++) {
		if (mark->types[i] != TYPE_UINT64 || mark->values[i].integer == UNREADABLE)
			json_null(json, name);
		else
			json_uint(json, name, mark->values[i].integer);
	}
	json_end_object(json);
}

void renderer_counters(const struct renderer *renderer, const struct mark *mark, struct buffer *out)
{
	const char *counters = renderer->marker.counters;
	char name[128];

	if (!*counters)
		return;
	for (size_t i = first_counter(renderer);
	     mark->types[i] && next_name(&counters, name, sizeof(name)); i++) {
		if (mark->types[i] != TYPE_UINT64 || mark->values[i].integer == UNREADABLE)
			buffer_printf(out, " %s=?", name);
		else
			buffer_printf(out, " %s=%" PRIu64, name, mark->values[i].integer);
	}
}

bool renderer_field_name(const struct renderer *renderer, size_t field, struct field_name *name)
{
	const char *names = renderer->marker.names;

	if (renderer->tracepoint) {
		names = tracepoint_field_name(renderer->tracepoint, field);
		snprintf(name->text, sizeof(name->text), "%s", names ?: "");
		return names;
	}
	for (size_t i = 0; i <= field; i++)
		if (!next_name(&names, name->text, sizeof(name->text)))
			*name->text = '\0';
	if (!*name->text)
		snprintf(name->text, sizeof(name->text), "arg%zu", field + 1);
	return field < renderer->argument_count;
}

/* As the marker's text has it, but without what would pad it. */
void renderer_field_text(const struct renderer *renderer, const struct mark *mark, size_t field,
			 struct buffer *out)
{
	if (renderer->tracepoint) {
		tracepoint_field_text(renderer->tracepoint, mark, field, out);
		return;
	}
	for (size_t i = 0; i < renderer->piece_count; i++) {
		struct conversion conversion = renderer->pieces[i].conversion;

		if (!conversion.letter || conversion.argument != (int)field)
			continue;
		conversion.width = 0;
		conversion.width_argument = NO_ARGUMENT;
		put_conversion(out, renderer, mark, &conversion);
		buffer_printf(out, "%s", "");
		return;
	}
	/* It is a width, or one that a probe could not read. */
	if (is_integer(mark->types[field]))
		buffer_printf(out, "%" PRId64, (int64_t)mark->values[field].integer);
	else
		buffer_printf(out, "?");
}

const struct renderer *renderers_get(struct renderers *renderers, struct trace *trace,
				     uint32_t event, struct error *err)
{
	bool done = (vec_extend(renderers, event + 1) || fail_memory(err)) &&
		    (renderers->at[event].pieces ||
		     renderer_prepare(&renderers->at[event], &trace->events.at[event].marker,
				      &trace->probe_stream, &trace->strings.arena, err));

	return done ? &renderers->at[event] : NULL;
}

void renderers_free(struct renderers *renderers)
{
	vec_each (renderer, renderers)
		renderer_free(renderer);
	vec_free(renderers);
}
