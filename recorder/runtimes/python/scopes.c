#include "recorder/runtimes/python/scopes.h"

#include <ctype.h>

#define TAB_STOP 8
/* A hostile file could make names grow with the square of its size. */
#define LONGEST_PREFIX 4096

struct scanner {
	struct cursor in;
	uint32_t line;
};

static int peek(const struct scanner *scanner, size_t ahead)
{
	return ahead < scanner->in.left ? scanner->in.at[ahead] : -1;
}

static int next(struct scanner *scanner)
{
	int byte = cursor_u8(&scanner->in);

	if (byte == '\r' && peek(scanner, 0) == '\n')
		cursor_u8(&scanner->in);
	if (byte == '\r')
		byte = '\n';
	scanner->line += byte == '\n';
	return byte;
}

static bool take_pair(struct scanner *scanner, int quote)
{
	return peek(scanner, 0) == quote && peek(scanner, 1) == quote &&
	       cursor_take(&scanner->in, 2).left;
}

static void skip_string(struct scanner *scanner, int quote)
{
	bool is_triple = take_pair(scanner, quote);

	while (scanner->in.left) {
		int byte = next(scanner);

		if (byte == '\\')
			next(scanner);
		else if (byte == quote && (!is_triple || take_pair(scanner, quote)))
			return;
	}
}

/* Goes to the end of a logical line, which brackets, strings and backslashes prolong. */
static void skip_statement(struct scanner *scanner)
{
	for (long depth = 0; scanner->in.left;) {
		int byte = next(scanner);

		if (byte == '#')
			while (scanner->in.left && (byte = next(scanner)) != '\n')
				continue;
		if (byte == '\n' && depth <= 0)
			return;
		if (byte == '\\')
			next(scanner);
		else if (byte == '"' || byte == '\'')
			skip_string(scanner, byte);
		depth += (byte == '(' || byte == '[' || byte == '{') -
			 (byte == ')' || byte == ']' || byte == '}');
	}
}

static size_t take_spaces(struct scanner *scanner)
{
	size_t column = 0;

	for (int byte; (byte = peek(scanner, 0)) == ' ' || byte == '\t' || byte == '\f';
	     next(scanner))
		column = byte == '\f' ? 0 :
			 byte == ' '  ? column + 1 :
					(column / TAB_STOP + 1) * TAB_STOP;
	return column;
}

static struct cursor take_word(struct scanner *scanner)
{
	size_t len = 0;

	take_spaces(scanner);
	for (int byte; (byte = peek(scanner, len)) >= 0x80 || byte == '_' || isalnum(byte);)
		len++;
	return cursor_take(&scanner->in, len);
}

static bool word_is(struct cursor word, const char *text)
{
	return word.left == strlen(text) && memcmp(word.at, text, word.left) == 0;
}

static const char *prefix_within(const struct python_scopes *scopes, size_t number)
{
	return number ? scopes->all.at[number - 1].prefix : "";
}

/* Reads one statement, and adds a scope like `scope` if it opens one. */
static bool read_statement(struct python_scopes *scopes, struct scanner *scanner,
			   struct python_scope scope)
{
	const char *outer = prefix_within(scopes, scope.parent);
	struct cursor word = take_word(scanner), name = {};

	if (word_is(word, "async"))
		word = take_word(scanner);
	if (word_is(word, "def") || word_is(word, "class"))
		name = take_word(scanner);
	skip_statement(scanner);
	if (!name.left)
		return true;
	scope.body_line = scanner->line;
	scope.last_line = UINT32_MAX;
	scope.name = arena_text(&scopes->arena, (const char *)name.at, name.left);
	if (!scope.name)
		return false;
	scope.prefix = strlen(outer) + name.left > LONGEST_PREFIX ?
			       "" :
			       arena_printf(&scopes->arena, "%s%s.%s", outer, scope.name,
					    word_is(word, "def") ? "<locals>." : "");
	return scope.prefix && vec_push(&scopes->all, scope);
}

bool python_scopes_read(struct python_scopes *scopes, struct cursor source)
{
	struct scanner scanner = { .in = source, .line = 1 };
	uint32_t decorated_at = 0;
	size_t open = 0;

	if (source.left >= 3 && memcmp(source.at, "\xef\xbb\xbf", 3) == 0)
		cursor_take(&scanner.in, 3);
	while (scanner.in.left) {
		struct python_scope scope = { .indent = take_spaces(&scanner),
					      .first_line = decorated_at ?: scanner.line };
		size_t count = scopes->all.len;
		int first = peek(&scanner, 0);

		if (first == '#' || first == '\n' || first == '\r') {
			skip_statement(&scanner);
			continue;
		}
		for (; open && scopes->all.at[open - 1].indent >= scope.indent;
		     open = scopes->all.at[open - 1].parent)
			scopes->all.at[open - 1].last_line = scanner.line - 1;
		decorated_at = first == '@' ? scope.first_line : 0;
		scope.parent = open;
		if (!read_statement(scopes, &scanner, scope))
			return false;
		if (scopes->all.len > count)
			open = scopes->all.len;
	}
	return true;
}

const char *python_scopes_prefix(const struct python_scopes *scopes, const char *name,
				 uint32_t first_line)
{
	const char *prefix = "";

	if (streq(name, "<module>"))
		return "";
	vec_each (scope, &scopes->all) {
		if (scope->first_line > first_line)
			break;
		if (scope->first_line == first_line && streq(scope->name, name))
			return prefix_within(scopes, scope->parent);
		/* A lambda or a comprehension. In a header it could be inside or outside. */
		if (*name == '<' && first_line <= scope->last_line)
			prefix = first_line >= scope->body_line ? scope->prefix : "";
	}
	return prefix;
}

void python_scopes_free(struct python_scopes *scopes)
{
	vec_free(&scopes->all);
	arena_free(&scopes->arena);
}
