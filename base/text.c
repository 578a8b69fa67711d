#include "base/text.h"

#include "base/buffer.h"

#define ESCAPE_WIDTH 4

static inline bool is_plain(char byte)
{
	return (uint8_t)(byte - ' ') < 0x7f - ' ';
}

/* Surrogates; what XML forbids; and what breaks a line or turns the text around. */
static bool is_harmful(uint32_t code)
{
	return (code >= 0xd800 && code <= 0xdfff) || code == 0xfffe || code == 0xffff ||
	       (code >= 0x2028 && code <= 0x202e) || (code >= 0x2066 && code <= 0x2069);
}

/* The length of the UTF-8 character at `text`, or 0 if it is malformed or a control character. */
static size_t printable_length(const char *text)
{
	static const uint32_t least[] = { [2] = 0xa0, [3] = 0x800, [4] = 0x10000 };
	const uint8_t *bytes = (const uint8_t *)text;
	uint32_t code;
	size_t len;

	if (bytes[0] < 0x80)
		return is_plain(*text);
	if (bytes[0] < 0xc0 || bytes[0] >= 0xf8)
		return 0;
	len = 2 + (bytes[0] >= 0xe0) + (bytes[0] >= 0xf0);
	code = bytes[0] & (0x7f >> len);
	for (size_t i = 1; i < len; i++) {
		if ((bytes[i] & 0xc0) != 0x80)
			return 0;
		code = code << 6 | (bytes[i] & 0x3f);
	}
	return code >= least[len] && code <= 0x10ffff && !is_harmful(code) ? len : 0;
}

/* Passes over plain ASCII, eight bytes at a time. */
static const char *skip_plain_words(const char *at, const char *stop)
{
	const uint64_t each = 0x0101010101010101;

	for (uint64_t word; stop - at >= (ptrdiff_t)sizeof(word); at += sizeof(word)) {
		memcpy(&word, at, sizeof(word));
		/* A byte below the space borrows into its top bit, and DEL carries into it. */
		if ((word | (word - ' ' * each) | (word + each)) & 0x80 * each)
			break;
	}
	return at;
}

/* Writes the text, leaving unprintable bytes and those in `special` to `escape`. */
static void put_escaped(FILE *out, const char *text, const char *special,
			void (*escape)(FILE *out, uint8_t byte))
{
	const char *stop = text + (*special ? strcspn(text, special) : strlen(text));

	while (*text) {
		const char *end = text;

		if (stop < text)
			stop = text + strcspn(text, special);
		end = skip_plain_words(end, stop);
		for (size_t len; end < stop && (len = is_plain(*end) ? 1 : printable_length(end));)
			end += len;
		fwrite(text, 1, end - text, out);
		if (*end)
			escape(out, *end++);
		text = end;
	}
}

static void escape_hex(FILE *out, uint8_t byte)
{
	fprintf(out, "\\x%02x", byte);
}

void text_put(FILE *out, const char *text)
{
	put_escaped(out, text, "", escape_hex);
}

void text_put_line(FILE *out, const char *text)
{
	text_put(out, text);
	fputc('\n', out);
}

void text_put_without(FILE *out, const char *text, const char *also)
{
	put_escaped(out, text, also, escape_hex);
}

size_t text_width(const char *text)
{
	size_t width = 0;

	while (*text) {
		size_t len = printable_length(text);

		width += len ? 1 : ESCAPE_WIDTH;
		text += len ?: 1;
	}
	return width;
}

void text_put_padded(FILE *out, const char *text, size_t width)
{
	text_put(out, text);
	for (size_t used = text_width(text); used < width; used++)
		fputc(' ', out);
}

static void escape_csv(FILE *out, uint8_t byte)
{
	if (byte == '"')
		fputs("\"\"", out);
	else
		escape_hex(out, byte);
}

void text_put_csv(FILE *out, const char *text)
{
	const char *quote = strpbrk(text, ",;\"") ? "\"" : "";

	fputs(quote, out);
	if (*text && strchr("=+-@", *text))
		fputc('\'', out);
	put_escaped(out, text, "\"", escape_csv);
	fputs(quote, out);
}

static void escape_json(FILE *out, uint8_t byte)
{
	if (byte == '"' || byte == '\\')
		fprintf(out, "\\%c", byte);
	else
		fprintf(out, byte < 0x80 ? "\\u%04x" : "\\\\x%02x", byte);
}

void text_put_json(FILE *out, const char *text)
{
	fputc('"', out);
	put_escaped(out, text, "\"\\", escape_json);
	fputc('"', out);
}

static void escape_shell(FILE *out, uint8_t byte)
{
	if (byte == '\'')
		fputs("'\\''", out);
	else
		escape_hex(out, byte);
}

void text_put_shell(FILE *out, const char *text)
{
	const char *quote = !*text || strpbrk(text, " \t\n!\"#$&'()*;<>?[\\]`{|}~") ? "'" : "";

	fputs(quote, out);
	put_escaped(out, text, "'", escape_shell);
	fputs(quote, out);
}

void text_put_message(FILE *out, const char *prefix, const char *text)
{
	AUTO(buffer_free) struct buffer copy = {};

	buffer_bytes(&copy, text, strlen(text) + 1);
	fputs(prefix, out);
	for (char *line = copy.failed ? NULL : (char *)copy.at, *end; line;
	     line = end ? end + 1 : NULL) {
		end = strstr(line, "\n  ");
		if (end)
			*end = '\0';
		text_put_line(out, line);
	}
	if (copy.failed)
		fputs("out of memory\n", out);
}
