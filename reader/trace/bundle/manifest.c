#include "reader/trace/bundle/manifest.h"

#include <inttypes.h>
#include <xxhash.h>

#define MAGIC "tr-bundle "
#define BUNDLE_VERSION 1
#define SEAL "\nseal\t"

static const char *const kinds[] = { "trace", "file", "source" };

static void print_escaped(struct buffer *out, const char *text)
{
	for (const unsigned char *at = (const void *)text; *at; at++)
		buffer_printf(out, *at < ' ' || *at == '%' ? "%%%02x" : "%c", *at);
}

void manifest_print(const struct manifest *manifest, struct buffer *out)
{
	buffer_printf(out, MAGIC "%d\n", BUNDLE_VERSION);
	vec_each (member, &manifest->members) {
		buffer_printf(out, "%s\t%s\t%" PRIu64 "\t%s\t", kinds[member->kind],
			      cookie_hex(&member->content).text, member->size, member->name);
		vec_each (key, &member->keys)
			buffer_printf(out, "%s%s", key == member->keys.at ? "" : ",", *key);
		buffer_printf(out, "\t");
		print_escaped(out, member->origin);
		buffer_printf(out, "\n");
	}
	buffer_printf(out, "%s%016" PRIx64 "\n", &SEAL[1], XXH3_64bits(out->at, out->len));
}

static const char *unescape(char *text)
{
	char *to = text;

	for (const char *from = text; *from; to++) {
		struct cookie byte;

		if (*from == '%' && from[1] &&
		    cookie_parse((char[]){ from[1], from[2], 0 }, &byte)) {
			*to = (char)byte.bytes[0];
			from += 3;
		} else {
			*to = *from++;
		}
	}
	*to = '\0';
	return text;
}

static bool parse_member(struct manifest *manifest, char *line, struct error *err)
{
	struct member member = { .fd = -1 };
	char *fields[6], *end;

	for (size_t i = 0; i < ARRAY_SIZE(fields); i++)
		fields[i] = strsep(&line, "\t");
	while (member.kind < MEMBER_UNKNOWN && !streq(fields[0], kinds[member.kind]))
		member.kind++;
	if (member.kind == MEMBER_UNKNOWN)
		return true;
	if (!fields[5] || !cookie_parse(fields[1], &member.content))
		return fail(err, "a line is malformed");
	member.size = strtoull(fields[2], &end, 10);
	if (end == fields[2] || *end)
		return fail(err, "a size is malformed");
	if (manifest->members.len == MANIFEST_MAX_MEMBERS)
		return fail(err, "it is over the limit of %d members", MANIFEST_MAX_MEMBERS);
	member.name = fields[3];
	member.origin = unescape(fields[5]);
	if (!vec_push(&manifest->members, member))
		return fail_memory(err);
	for (char *keys = *fields[4] ? fields[4] : NULL; keys;)
		if (!vec_push(&vec_last(&manifest->members)->keys, strsep(&keys, ",")))
			return fail_memory(err);
	return true;
}

bool manifest_parse(struct manifest *manifest, char *text, struct error *err)
{
	const char *seal = strstr(text, SEAL), *first;

	manifest->is_damaged = !seal || strtoull(seal + strlen(SEAL), NULL, 16) !=
						XXH3_64bits(text, seal + 1 - text);
	first = strsep(&text, "\n");

	if (!starts_with(first, MAGIC))
		return fail(err, "it is not one of tr's");
	if (strtol(first + strlen(MAGIC), NULL, 10) != BUNDLE_VERSION)
		return fail(err, "it is of a version that this tr does not know; use a newer tr");
	while (text)
		if (!parse_member(manifest, strsep(&text, "\n"), err))
			return false;
	return true;
}

void manifest_free(struct manifest *manifest)
{
	vec_each (member, &manifest->members)
		vec_free(&member->keys);
	vec_free(&manifest->members);
	arena_free(&manifest->arena);
}
