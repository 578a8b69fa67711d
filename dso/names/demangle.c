#include "dso/names/demangle.h"

#ifdef HAVE_LIBIBERTY_DEMANGLE_H
#include <libiberty/demangle.h>
#else
#include <demangle.h>
#endif

#include "base/buffer.h"

/*
 * To guard the stack, libiberty refuses names of over 1 KiB, which templates easily reach. It needs
 * some 200 bytes of stack for each byte of the name, so this much is safe on any thread of ours.
 */
#define LONGEST_UNGUARDED (8 * KIB)

static const struct {
	const char *text;
	bool needs_number;
} clone_suffixes[] = {
	{ ".cold", false }, { ".localalias", false }, { ".constprop", true },
	{ ".isra", true },  { ".part", true },	      { ".lto_priv", true },
	{ ".llvm", true },  { ".__uniq", true },      { ".specialized", true },
};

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
		size_t size = strlen(clone_suffixes[i].text);

		if (end > size && (end < len || !clone_suffixes[i].needs_number) &&
		    memcmp(name + end - size, clone_suffixes[i].text, size) == 0)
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

static void append(const char *text, size_t len, void *buffer)
{
	buffer_bytes(buffer, text, len);
}

static bool demangle(const char *name, int options, struct buffer *out)
{
	if (!name_is_mangled(name))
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

static char *spell(const char *linker_name, int options)
{
	const char *tail = ends_with(linker_name, "@plt") ? "@plt" : "";
	AUTO(buffer_free) struct buffer out = { 0 };
	AUTO_FREE char *stem = NULL;

	if (ends_with(linker_name, NAME_VERBATIM))
		return strndup(linker_name, strlen(linker_name) - strlen(NAME_VERBATIM));
	stem = strndup(linker_name, name_stem_length(linker_name));
	if (!stem)
		return NULL;
	buffer_printf(&out, "%s%s", demangle(stem, options, &out) ? "" : stem, tail);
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
