#include "probe/cache/providers.h"

#include <fnmatch.h>

#include "probe/scan.h"

#define RECENT "recent"
#define RECENT_MARKERS 1024

static int compare_names(const void *left, const void *right)
{
	const struct probe_site *const *a = left, *const *b = right;

	return strcmp((*a)->provider, (*b)->provider) ?: strcmp((*a)->name, (*b)->name);
}

void providers_put(struct buffer *out, const char *version, const struct probe_sites *sites)
{
	VEC(const void *) sorted = {};
	const struct probe_site *last = NULL;

	vec_each (site, sites)
		out->failed |= !vec_push(&sorted, site);
	vec_sort(&sorted, compare_names);
	vec_each (each, &sorted) {
		const struct probe_site *site = *each;
		bool is_first = !last || !streq(last->provider, site->provider);

		if (is_first) {
			buffer_printf(out, "%sprovider", last ? "\n" : "");
			put_field(out, site->provider);
			put_field(out, site->path);
			put_field(out, version);
		}
		if (is_first || !streq(last->name, site->name))
			put_field(out, site->name);
		last = site;
	}
	if (last)
		buffer_printf(out, "\n");
	vec_free(&sorted);
}

/* A marker, and a file that has it. The strings are a table's. */
struct lead {
	const char *provider, *name, *path, *version;
};

struct leads {
	struct lead *at;
	size_t len, cap;
};

struct search {
	const struct store *store;
	const struct probe_query *query;
	struct table map, recent;
	struct version map_version;
	struct leads used, found;
	struct probe_sites sites;
	bool needs_index;
};

static void search_free(struct search *search)
{
	table_free(&search->map);
	table_free(&search->recent);
	vec_free(&search->used);
	vec_free(&search->found);
	probe_sites_free(&search->sites);
}

static bool is_literal(const char *glob)
{
	return !strpbrk(glob, "*?[\\");
}

static bool matches(const char *glob, const char *text)
{
	return streq(glob, text) || (!is_literal(glob) && fnmatch(glob, text, 0) == 0);
}

/* The list holds only for the map that it was drawn from: a later one may have more files. */
static bool read_recent(struct search *search, struct error *err)
{
	const struct probe_query *query = search->query;
	size_t len;
	char *line;

	if (!table_read(&search->recent, search->store, RECENT, true, err))
		return false;
	line = search->recent.state == TABLE_SOUND ? table_line(&search->recent, &len) : NULL;
	if (!line || !streq(take_field(&line), "map") ||
	    !streq(take_field(&line), search->map_version.text))
		return true;
	while ((line = table_line(&search->recent, &len))) {
		struct lead lead;

		if (!streq(take_field(&line), "used"))
			continue;
		lead.provider = take_field(&line);
		lead.name = take_field(&line);
		lead.path = take_field(&line);
		lead.version = take_field(&line);
		if (!vec_push(&search->used, lead) ||
		    (streq(query->provider, lead.provider) && streq(query->name, lead.name) &&
		     !vec_push(&search->found, lead)))
			return fail_memory(err);
	}
	return true;
}

static bool add_leads(struct search *search, struct lead lead, char *names)
{
	const char *glob = search->query->name;
	bool is_plain = is_literal(glob) && !strpbrk(glob, "\t\n");

	if (is_plain && !strstr(names, glob))
		return true;
	while (*names) {
		lead.name = take_field(&names);
		if (matches(glob, lead.name) && !vec_push(&search->found, lead))
			return false;
	}
	return true;
}

static bool read_map(struct search *search, struct error *err)
{
	size_t len;

	if (!table_read(&search->map, search->store, PROVIDERS, true, err))
		return false;
	search->needs_index = search->map.state != TABLE_SOUND;
	for (char *line; !search->needs_index && (line = table_line(&search->map, &len));) {
		struct lead lead;

		if (!streq(take_field(&line), "provider"))
			continue;
		lead.provider = take_field(&line);
		if (!matches(search->query->provider, lead.provider))
			continue;
		lead.path = take_field(&line);
		lead.version = take_field(&line);
		/* Even if it lacked the name: a new build may have it. */
		search->needs_index = !version_holds(lead.version, lead.path);
		if (!add_leads(search, lead, line))
			return fail_memory(err);
	}
	return true;
}

static int compare_leads(const void *left, const void *right)
{
	const struct lead *a = left, *b = right;

	return strcmp(a->provider, b->provider) ?: strcmp(a->name, b->name);
}

/* `leads` are sorted, and of one file. A note with no lead was deleted from the cache. */
static bool follow(struct search *search, const struct lead *leads, size_t count)
{
	AUTO_CLOSE int fd = open_regular(leads->path);
	AUTO(elf_file_close) struct elf_file file = {};
	AUTO(probe_sites_free) struct probe_sites notes = {};
	struct error ignored;
	struct stat status;

	if (fd < 0 || fstat(fd, &status) != 0 || !streq(leads->version, version_of(&status).text) ||
	    !elf_file_open(&file, fd, &ignored)) {
		search->needs_index = true;
		return true;
	}
	if (!scan_sdt(&file, leads->path, search->query, &notes))
		return false;
	vec_each (site, &notes) {
		struct lead key = { .provider = site->provider, .name = site->name };

		if (bsearch(&key, leads, count, sizeof(key), compare_leads) &&
		    !probe_sites_add(&search->sites, *site))
			return false;
	}
	return true;
}

static bool follow_all(struct search *search)
{
	const struct leads *found = &search->found;

	for (size_t first = 0, end = 0; first < found->len && !search->needs_index; first = end) {
		while (end < found->len && streq(found->at[end].path, found->at[first].path))
			end++;
		if (!follow(search, found->at + first, end - first))
			return false;
	}
	return true;
}

static void put_lead(struct buffer *out, const struct lead *lead)
{
	buffer_printf(out, "used");
	put_field(out, lead->provider);
	put_field(out, lead->name);
	put_field(out, lead->path);
	put_field(out, lead->version);
	buffer_printf(out, "\n");
}

/* It takes no lock and may fail: all that can be lost is a short cut. */
static void write_recent(struct search *search)
{
	const struct leads *parts[] = { &search->found, &search->used }, *found = parts[0];
	AUTO(buffer_free) struct buffer out = {};
	const struct lead *last = NULL;
	struct error ignored;
	size_t markers = 0;

	vec_sort(&search->found, compare_leads);
	if (!found->len || (search->used.len && !compare_leads(search->used.at, found->at) &&
			    !compare_leads(found->at, vec_last(found))))
		return;
	table_begin(&out, RECENT);
	buffer_printf(&out, "map\t%s\n", search->map_version.text);
	for (size_t i = 0; i < ARRAY_SIZE(parts); i++) {
		vec_each (lead, parts[i]) {
			if (i && bsearch(lead, found->at, found->len, sizeof(*lead), compare_leads))
				continue;
			markers += !last || compare_leads(last, lead);
			last = lead;
			if (markers <= RECENT_MARKERS)
				put_lead(&out, lead);
		}
	}
	if (store_prepare(search->store, PROBE_FOLDER, &ignored))
		table_write(&out, search->store, RECENT, true, &ignored);
}

bool providers_look_up(const struct store *store, bool is_own, const struct probe_query *query,
		       struct probe_sites *out, bool *needs_index, struct error *err)
{
	AUTO(search_free) struct search search = { .store = store, .query = query };
	struct stat status;

	if (stat(store_path(store, PROBE_FOLDER, PROVIDERS).text, &status) != 0) {
		*needs_index = access(store_path(store, PROBE_FOLDER, "markers").text, F_OK) == 0;
		return true;
	}
	search.map_version = version_of(&status);
	if ((is_own && !read_recent(&search, err)) ||
	    (!search.found.len && !read_map(&search, err)))
		return false;
	if (!follow_all(&search))
		return fail_memory(err);
	*needs_index = search.needs_index;
	if (search.needs_index)
		return true;
	if (is_own)
		write_recent(&search);
	vec_each (site, &search.sites)
		if (!probe_sites_add(out, *site))
			return fail_memory(err);
	return true;
}

bool providers_names(const struct store *store, struct arena *arena, struct strings *names)
{
	AUTO(table_free) struct table map = {};
	struct error ignored;
	size_t len;

	if (!table_read(&map, store, PROVIDERS, true, &ignored) || map.state != TABLE_SOUND)
		return !map.bytes.failed;
	for (char *line; (line = table_line(&map, &len));) {
		const char *type = take_field(&line), *provider = take_field(&line), *name;

		take_field(&line); /* the path */
		take_field(&line); /* its version */
		while (streq(type, "provider") && *line)
			if (!(name = arena_printf(arena, "%s:%s", provider, take_field(&line))) ||
			    !vec_push(names, name))
				return false;
	}
	return true;
}
