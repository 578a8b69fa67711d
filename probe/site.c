#include "probe/site.h"

#include <fnmatch.h>

#include "base/io.h"

bool probe_sites_add(struct probe_sites *sites, struct probe_site site)
{
	const char **strings[] = { &site.provider, &site.name, &site.path, &site.arguments };

	for (size_t i = 0; i < ARRAY_SIZE(strings); i++)
		if (!(*strings[i] = pool_string(&sites->strings, *strings[i])))
			return false;
	return vec_push(sites, site);
}

void probe_sites_free(struct probe_sites *sites)
{
	vec_free(sites);
	pool_free(&sites->strings);
}

bool probe_query_parse(struct probe_query *query, const char *text, struct arena *arena,
		       struct error *err)
{
	char *name = arena_string(arena, text), *mark;
	struct path real;

	*query = (struct probe_query){ .provider = "*", .name = name };
	if (!name)
		return fail_memory(err);
	if ((mark = strrchr(name, '#'))) {
		*mark++ = '\0';
		if (!cookie_parse(mark, &query->build_id))
			return fail(err,
				    "'%s' is not a build-id: that is an even number of hex digits",
				    mark);
	}
	if ((mark = strchr(name, '@'))) {
		*mark++ = '\0';
		query->path = realpath(mark, real.text) ? arena_string(arena, real.text) : mark;
		if (!query->path)
			return fail_memory(err);
	}
	if ((mark = strchr(name, ':'))) {
		*mark++ = '\0';
		query->provider = name;
		query->name = mark;
	}
	return (*query->provider && *query->name) ||
	       fail(err, "'%s' is not [PROVIDER:]NAME[@PATH][#BUILDID]", text);
}

static bool matches(const char *glob, const char *text)
{
	return streq(glob, text) || fnmatch(glob, text, 0) == 0;
}

bool probe_query_matches(const struct probe_query *query, const struct probe_site *site)
{
	return matches(query->provider, site->provider) && matches(query->name, site->name) &&
	       (!query->path || matches(query->path, site->path) ||
		matches(query->path, path_base(site->path))) &&
	       query->build_id.len <= site->build_id.len &&
	       memcmp(query->build_id.bytes, site->build_id.bytes, query->build_id.len) == 0;
}
