#include "probe/site.h"

#include <errno.h>
#include <fnmatch.h>

const char *probe_kind_name(enum probe_kind kind)
{
	static const char *const names[] = { "sdt",    "uprobe",    "uretprobe",
					     "kprobe", "kretprobe", "tracepoint" };

	return names[kind];
}

struct path probe_module(const char *place)
{
	return path_printf("%.*s", (int)((strchr(place, ':') ?: place) - place), place);
}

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

bool word_is_among(const char *word, const char *words)
{
	return *word && strstr(path_printf(" %s ", words).text, path_printf(" %s ", word).text);
}

bool probe_glob_matches(const char *glob, const char *name)
{
	return streq(glob, name) || (strpbrk(glob, "*?[\\") && fnmatch(glob, name, 0) == 0);
}

bool probe_query_matches(const struct probe_query *query, const struct probe_site *site)
{
	return probe_glob_matches(query->provider, site->provider) &&
	       probe_glob_matches(query->name, site->name) &&
	       (!query->path || probe_glob_matches(query->path, site->path) ||
		probe_glob_matches(query->path, path_base(site->path))) &&
	       query->build_id.len <= site->build_id.len &&
	       memcmp(query->build_id.bytes, site->build_id.bytes, query->build_id.len) == 0;
}

bool probed_file_open(struct probed_file *file, const char *path, struct error *err)
{
	*file = (struct probed_file){ .fd = open_regular(path) };
	if (file->fd < 0 || fstat(file->fd, &file->status) != 0)
		return fail(err, "%s", errno == EINVAL ? "not a regular file" : strerror(errno));
	return elf_file_open(&file->elf, file->fd, err);
}

void probed_file_close(struct probed_file *file)
{
	elf_file_close(&file->elf);
	close_fd(&file->fd);
}
