#include "dso/symbolize/demangle.h"

#include "dso/symbolize/libiberty.h"
#include "dso/symbolize/manglings.h"

/* How much of a row the names of folded functions may fill, and how many are shown in any case. */
#define FOLDED_WIDTH 160
#define FEWEST_FOLDED 3
#define RUST_HASH_DIGITS 16

/* All but the first three come only with a number behind them. */
#define UNNUMBERED_SUFFIXES 3
static const char *const clone_suffixes[] = { ".cold",	    ".warm",   ".localalias", ".org",
					      ".constprop", ".isra",   ".part",	      ".lto_priv",
					      ".llvm",	    ".__uniq", ".specialized" };

static size_t without_number(const char *name, size_t len)
{
	size_t at = len;

	while (at && name[at - 1] >= '0' && name[at - 1] <= '9')
		at--;
	return at && at < len && name[at - 1] == '.' ? at - 1 : len;
}

static size_t without_clone_suffix(const char *name, size_t len)
{
	size_t end = without_number(name, len);

	for (size_t i = 0; i < ARRAY_SIZE(clone_suffixes); i++) {
		size_t size = strlen(clone_suffixes[i]);

		if (end > size && (end < len || i < UNNUMBERED_SUFFIXES) &&
		    memcmp(name + end - size, clone_suffixes[i], size) == 0)
			return end - size;
	}
	return len;
}

size_t name_stem_length(const char *linker_name)
{
	size_t len = strcspn(linker_name, "@") ?: strlen(linker_name);

	for (size_t shorter; (shorter = without_clone_suffix(linker_name, len)) < len;)
		len = shorter;
	return len;
}

const char *name_part_suffix(const char *linker_name)
{
	const char *suffixes = linker_name + name_stem_length(linker_name);

	return strstr(suffixes, ".cold") ?: strstr(suffixes, ".warm");
}

static void append(const char *text, size_t len, void *buffer)
{
	buffer_bytes(buffer, text, len);
}

static bool demangle(const char *name, int options, struct buffer *out)
{
	if (demangle_ocaml(name, out) || demangle_d(name, options & DMGL_PARAMS, out) ||
	    demangle_java(name, options & DMGL_PARAMS, out))
		return true;
	if (!name_is_mangled(name) && !starts_with(name, "_GLOBAL_"))
		return false;
	/* Rust's older scheme is also valid C++, so it goes first. */
	if (rust_demangle_callback(name, DMGL_NO_OPTS, append, out))
		return true;
	out->len = 0;
	if (strlen(name) <= LONGEST_UNGUARDED)
		options |= DMGL_NO_RECURSE_LIMIT;
	if (cplus_demangle_v3_callback(name, options, append, out))
		return true;
	out->len = 0;
	return false;
}

/*
 * The demangler drops the mark of a function's second local class of one name: E_0, and E__10_ from
 * the twelfth on. Such letters are that mark if the name reads the same without them. 0 for none.
 */
static unsigned long local_number(const char *name)
{
	AUTO(buffer_free) struct buffer whole = {}, shorter = {}, without = {};

	for (const char *at = name; starts_with(name, "_ZZ") && (at = strstr(at + 1, "E_"));) {
		bool is_long = at[2] == '_';
		const char *digits = at + 2 + is_long;
		size_t len = strspn(digits, "0123456789");

		if (!len || (!whole.len && !demangle(name, DMGL_PARAMS, &whole)))
			continue;
		shorter.len = without.len = 0;
		buffer_printf(&shorter, "%.*s%s", (int)(at + 1 - name), name,
			      digits + (is_long ? len + (digits[len] == '_') : 1));
		if (demangle(buffer_text(&shorter), DMGL_PARAMS, &without) && !whole.failed &&
		    !without.failed && without.len == whole.len &&
		    memcmp(without.at, whole.at, whole.len) == 0)
			return 2 + (is_long ? strtoul(digits, NULL, 10) :
					      (unsigned long)(*digits - '0'));
	}
	return 0;
}

static void spell_one(struct buffer *out, const char *linker_name, int options)
{
	const char *overload = strstr(linker_name, NAME_OVERLOAD);
	unsigned long number;
	bool is_read;
	char *stem;

	if (ends_with(linker_name, NAME_VERBATIM)) {
		buffer_printf(out, "%.*s", (int)(strlen(linker_name) - strlen(NAME_VERBATIM)),
			      linker_name);
		return;
	}
	stem = strndup(linker_name, name_stem_length(linker_name));
	out->failed |= !stem;
	if (!stem)
		return;
	is_read = ends_with(linker_name, NAME_ADA) ?
			  demangle_ada(stem, options & DMGL_PARAMS, out) :
			  demangle(stem, options, out);
	buffer_printf(out, "%s", is_read ? "" : stem);
	if ((number = local_number(stem)))
		buffer_printf(out, "#%lu", number);
	if ((options & DMGL_PARAMS) && overload)
		buffer_printf(out, "%s", overload + 1);
	/* Only the hash tells one such closure from the next. */
	if ((options & DMGL_PARAMS) && name_is_mangled(stem) && strlen(stem) > RUST_HASH_DIGITS &&
	    ends_with(buffer_text(out), NAME_RUST_CLOSURE))
		buffer_printf(out, "#%.8s", stem + strlen(stem) - RUST_HASH_DIGITS - 1);
	if (ends_with(linker_name, "@plt"))
		buffer_printf(out, "@plt");
	free(stem);
}

const char *name_take_folded(const char **rest, struct buffer *out)
{
	const char *name = *rest;
	size_t len = strcspn(name, NAME_SEPARATOR);

	*rest = name[len] ? name + len + 1 : NULL;
	out->len = 0;
	buffer_printf(out, "%.*s", (int)len, name);
	return buffer_text(out);
}

static void spell_folded(struct buffer *out, const char *rest, int options)
{
	AUTO(buffer_free) struct buffer name = {}, one = {}, last = {};
	size_t shown = 0, hidden = 0;

	while (rest) {
		one.len = 0;
		spell_one(&one, name_take_folded(&rest, &name), options);
		out->failed |= name.failed || one.failed || last.failed;
		if (shown && streq(buffer_text(&one), buffer_text(&last)))
			continue;
		if (!(options & DMGL_PARAMS) && shown >= FEWEST_FOLDED &&
		    (hidden || out->len + one.len > FOLDED_WIDTH))
			hidden++;
		else
			buffer_printf(out, "%s%s", shown++ ? " | " : "", buffer_text(&one));
		last.len = 0;
		buffer_printf(&last, "%s", buffer_text(&one));
	}
	if (hidden)
		buffer_printf(out, " | %zu more", hidden);
}

static char *spell(const char *linker_name, int options)
{
	AUTO(buffer_free) struct buffer out = {};

	if (strstr(linker_name, NAME_SEPARATOR))
		spell_folded(&out, linker_name, options);
	else
		spell_one(&out, linker_name, options);
	return out.failed ? NULL : strdup(buffer_text(&out));
}

char *name_plain(const char *linker_name)
{
	return spell(linker_name, DMGL_ANSI);
}

char *name_signature(const char *linker_name)
{
	return spell(linker_name, DMGL_ANSI | DMGL_PARAMS | DMGL_RET_DROP);
}
