#include "dso/symbolize/manglings.h"

#include "dso/symbolize/libiberty.h"

#define DIGITS "0123456789"

static bool is_capital(char letter)
{
	return letter >= 'A' && letter <= 'Z';
}

/* The character that two hexadecimal digits stand for; 0 for none, and for one that cannot print.
 */
static int escaped(const char *digits)
{
	long value = strspn(digits, DIGITS "abcdef") < 2 ?
			     0 :
			     strtol((char[]){ digits[0], digits[1], '\0' }, NULL, 16);

	return value < ' ' || value == 0x7f ? 0 : (int)value;
}

/*
 * Modules begin with a capital. What ends one is "__" up to OCaml 5.0, and then '.' or, on some
 * systems, '$'. Other characters are $xx, or in that last form $$xx.
 */
bool demangle_ocaml(const char *name, struct buffer *out)
{
	bool in_module = true, has_path = false, ends_with_dollar = false;
	size_t start = out->len;

	if (!starts_with(name, "caml") || !is_capital(name[strlen("caml")]))
		return false;
	for (const char *at = name + strlen("caml"); *at;) {
		const char *digits = at + 1 + (ends_with_dollar && at[0] == '$' && at[1] == '$');
		size_t separator = 0;

		if (starts_with(at, "__") && (in_module || is_capital(at[2])))
			separator = 2;
		else if (in_module && (*at == '.' || (*at == '$' && !starts_with(at, "$27"))))
			separator = 1;
		if (separator && at[separator]) {
			ends_with_dollar |= *at == '$';
			at += separator;
			in_module = is_capital(*at);
			has_path = true;
			buffer_printf(out, ".");
		} else if (*at == '$' && escaped(digits)) {
			buffer_printf(out, "%c", escaped(digits));
			at = digits + 2;
		} else {
			buffer_printf(out, "%c", *at++);
		}
	}
	if (!has_path)
		out->len = start;
	return has_path;
}

/* Parentheses hold parameters, unless a '!' makes them a template's. Qualifiers may follow those.
 */
static void put_without_parameters(const char *text, struct buffer *out)
{
	for (const char *at = text; *at;) {
		size_t len = strcspn(at, "(");
		bool is_template = len && at[len - 1] == '!';
		const char *end = at + len;

		for (int depth = 0; *end && (end == at + len || depth); end++)
			depth += (*end == '(') - (*end == ')');
		buffer_printf(out, "%.*s", (int)(is_template ? (size_t)(end - at) : len), at);
		at = is_template ? end : end + strcspn(end, ".");
	}
}

bool demangle_d(const char *name, bool is_full, struct buffer *out)
{
	AUTO_FREE char *text =
		starts_with(name, "_D") && strlen(name) <= LONGEST_UNGUARDED ?
			libiberty_demangle(dlang_demangle, name, DMGL_DLANG, &out->failed) :
			NULL;

	/* What reads as a variable's name is not that of a function of D. */
	if (!text || (!strchr(text, '(') && !streq(name, "_Dmain")))
		return false;
	if (is_full)
		buffer_printf(out, "%s", text);
	else
		put_without_parameters(text, out);
	return true;
}

/* These two give what follows the descriptor, or NULL if it is none. */
static const char *put_java_class(const char *at, struct buffer *out)
{
	size_t len = strcspn(at, "; ()");

	if (*at != 'L' || len < 2 || at[len] != ';')
		return NULL;
	for (size_t i = 1; i < len; i++)
		buffer_printf(out, "%c", at[i] == '/' ? '.' : at[i]);
	return at + len + 1;
}

static const char *put_java_type(const char *at, struct buffer *out)
{
	static const char letters[] = "BCDFIJSVZ";
	static const char *const names[] = { "byte", "char",  "double", "float",  "int",
					     "long", "short", "void",	"boolean" };
	size_t dimensions = strspn(at, "[");
	const char *letter = memchr(letters, at[dimensions], ARRAY_SIZE(names));

	if (letter)
		buffer_printf(out, "%s", names[letter - letters]);
	at = letter ? at + dimensions + 1 : put_java_class(at + dimensions, out);
	while (dimensions--)
		buffer_printf(out, "[]");
	return at;
}

/* Appends the parameters. The type of the result must end the name. */
static bool put_java_parameters(const char *at, struct buffer *out)
{
	size_t len;

	buffer_printf(out, "(");
	for (const char *comma = ""; at && *at != ')'; comma = ", ") {
		buffer_printf(out, "%s", comma);
		at = put_java_type(at, out);
	}
	buffer_printf(out, ")");
	len = out->len;
	at = at ? put_java_type(at + 1, out) : NULL;
	out->len = len;
	return at && !*at;
}

bool demangle_java(const char *name, bool is_full, struct buffer *out)
{
	size_t start = out->len, len, plain;
	const char *method = put_java_class(name, out);

	if (!method)
		return false;
	method += starts_with(method, "::") ? 2 : *method == '.';
	len = strcspn(method, "(; ");
	buffer_printf(out, ".%.*s", (int)len, method);
	plain = out->len;
	if (!len ||
	    (method[len] && (method[len] != '(' || !put_java_parameters(method + len + 1, out)))) {
		out->len = start;
		return false;
	}
	out->len = is_full ? out->len : plain;
	return true;
}

/* Cuts off a mark and the number behind it, if the name ends so, and gives that number. */
static const char *take_number(char *name, const char *mark)
{
	size_t len = strlen(name), at = len, size = strlen(mark);

	while (at && strchr(DIGITS, name[at - 1]))
		at--;
	if (at == len || at <= size || memcmp(name + at - size, mark, size) != 0)
		return NULL;
	name[at - size] = '\0';
	return name + at;
}

/* libiberty's buffer has room for one stream attribute, and only at the end. */
static bool has_inner_attribute(const char *name)
{
	for (const char *at = name; (at = strchr(at, 'S')); at++)
		if (at[1] && at[2] == '_')
			return true;
	return false;
}

bool demangle_ada(const char *name, bool is_full, struct buffer *out)
{
	char *stem = strdup(name), *text;
	const char *overload;
	bool is_read;

	out->failed |= !stem;
	if (!stem)
		return false;
	take_number(stem, "."); /* of a nested subprogram */
	overload = take_number(stem, "__");
	text = has_inner_attribute(stem) ?
		       NULL :
		       libiberty_demangle(ada_demangle, stem, DMGL_GNAT, &out->failed);
	/* What it cannot read, it gives back in angle brackets. */
	is_read = text && text[0] != '<';
	if (is_read)
		buffer_printf(out, "%s", text);
	if (is_read && is_full && overload)
		buffer_printf(out, "#%s", overload);
	free(text);
	free(stem);
	return is_read;
}
