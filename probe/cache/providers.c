#include "probe/cache/providers.h"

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
			table_put_field(out, site->provider);
			table_put_field(out, site->path);
			table_put_field(out, version);
		}
		if (is_first || !streq(last->name, site->name))
			table_put_field(out, site->name);
		last = site;
	}
	if (last)
		buffer_printf(out, "\n");
	vec_free(&sorted);
}

/* A marker, and a file that has it. The strings are a table's. */
struct sdt_location {
	const char *provider, *name, *path, *version;
};

struct sdt_locations {
	struct sdt_location *at;
	size_t len, cap;
};

struct provider_search {
	const struct store *store;
	const struct probe_query *query;
	struct cache_table map, recent;
	struct file_version map_version;
	struct sdt_locations used, found;
	struct probe_sites *out;
	bool needs_index;
};

static void search_free(struct provider_search *search)
{
	table_free(&search->map);
	table_free(&search->recent);
	vec_free(&search->used);
	vec_free(&search->found);
}

/* The list holds only for the map that it was drawn from: a later one may have more files. */
static bool read_recent(struct provider_search *search, struct error *err)
{
	const struct probe_query *query = search->query;
	char *line;

	if (!table_read(&search->recent, search->store, RECENT, true, err))
		return false;
	line = search->recent.state == TABLE_SOUND ? table_line(&search->recent) : NULL;
	if (!line || !streq(table_take_field(&line), "map") ||
	    !streq(table_take_field(&line), search->map_version.text))
		return true;
	while ((line = table_line(&search->recent))) {
		struct sdt_location location;

		if (!streq(table_take_field(&line), "used"))
			continue;
		location.provider = table_take_field(&line);
		location.name = table_take_field(&line);
		location.path = table_take_field(&line);
		location.version = table_take_field(&line);
		if (!vec_push(&search->used, location) ||
		    (streq(query->provider, location.provider) &&
		     streq(query->name, location.name) && !vec_push(&search->found, location)))
			return fail_memory(err);
	}
	return true;
}

static bool add_locations(struct provider_search *search, struct sdt_location location, char *names)
{
	const char *glob = search->query->name;

	/* A name that is no glob, and has no escapes in the table, can be looked for as it is. */
	if (!strpbrk(glob, "*?[\\\t\n") && !strstr(names, glob))
		return true;
	while (*names) {
		location.name = table_take_field(&names);
		if (probe_glob_matches(glob, location.name) && !vec_push(&search->found, location))
			return false;
	}
	return true;
}

static bool read_map(struct provider_search *search, struct error *err)
{
	if (!table_read(&search->map, search->store, PROVIDERS, true, err))
		return false;
	search->needs_index = search->map.state != TABLE_SOUND;
	for (char *line; !search->needs_index && (line = table_line(&search->map));) {
		struct sdt_location location;

		if (!streq(table_take_field(&line), "provider"))
			continue;
		location.provider = table_take_field(&line);
		if (!probe_glob_matches(search->query->provider, location.provider))
			continue;
		location.path = table_take_field(&line);
		location.version = table_take_field(&line);
		/* Even if it lacked the name: a new build may have it. */
		search->needs_index = !file_version_holds(location.version, location.path);
		if (!add_locations(search, location, line))
			return fail_memory(err);
	}
	return true;
}

static int compare_locations(const void *left, const void *right)
{
	const struct sdt_location *a = left, *b = right;

	return strcmp(a->provider, b->provider) ?: strcmp(a->name, b->name);
}

/* `locations` are sorted, and of one file. A note with no location was deleted from the cache. */
static bool read_notes(struct provider_search *search, const struct sdt_location *locations,
		       size_t count)
{
	AUTO(probed_file_close) struct probed_file file;
	AUTO(probe_sites_free) struct probe_sites notes = {};
	struct error ignored;

	if (!probed_file_open(&file, locations->path, &ignored) ||
	    !streq(locations->version, file_version_of(&file.status).text)) {
		search->needs_index = true;
		return true;
	}
	if (!scan_sdt(&file.elf, locations->path, search->query, &notes))
		return false;
	vec_each (site, &notes) {
		struct sdt_location key = { .provider = site->provider, .name = site->name };

		if (bsearch(&key, locations, count, sizeof(key), compare_locations) &&
		    !probe_sites_add(search->out, *site))
			return false;
	}
	return true;
}

static bool read_all_notes(struct provider_search *search)
{
	const struct sdt_locations *found = &search->found;

	for (size_t first = 0, end = 0; first < found->len && !search->needs_index; first = end) {
		while (end < found->len && streq(found->at[end].path, found->at[first].path))
			end++;
		if (!read_notes(search, found->at + first, end - first))
			return false;
	}
	return true;
}

static void put_location(struct buffer *out, const struct sdt_location *location)
{
	buffer_printf(out, "used");
	table_put_field(out, location->provider);
	table_put_field(out, location->name);
	table_put_field(out, location->path);
	table_put_field(out, location->version);
	buffer_printf(out, "\n");
}

/* It takes no lock and may fail: all that can be lost is a short cut. */
static void write_recent(struct provider_search *search)
{
	const struct sdt_locations *parts[] = { &search->found, &search->used }, *found = parts[0];
	AUTO(buffer_free) struct buffer out = {};
	const struct sdt_location *last = NULL;
	struct error ignored;
	size_t markers = 0;

	vec_sort(&search->found, compare_locations);
	if (!found->len || (search->used.len && !compare_locations(search->used.at, found->at) &&
			    !compare_locations(found->at, vec_last(found))))
		return;
	table_begin(&out, RECENT);
	buffer_printf(&out, "map\t%s\n", search->map_version.text);
	for (size_t i = 0; i < ARRAY_SIZE(parts); i++) {
		vec_each (location, parts[i]) {
			if (i && bsearch(location, found->at, found->len, sizeof(*location),
					 compare_locations))
				continue;
			markers += !last || compare_locations(last, location);
			last = location;
			if (markers <= RECENT_MARKERS)
				put_location(&out, location);
		}
	}
	if (store_prepare(search->store, PROBE_FOLDER, &ignored))
		table_write(&out, search->store, RECENT, true, &ignored);
}

bool providers_look_up(const struct store *store, bool is_own, const struct probe_query *query,
		       struct probe_sites *out, bool *needs_index, struct error *err)
{
	AUTO(search_free)
	struct provider_search search = { .store = store, .query = query, .out = out };
	size_t before = out->len;
	struct stat status;

	if (stat(store_path(store, PROBE_FOLDER, PROVIDERS).text, &status) != 0) {
		*needs_index = access(store_path(store, PROBE_FOLDER, "markers").text, F_OK) == 0;
		return true;
	}
	search.map_version = file_version_of(&status);
	if ((is_own && !read_recent(&search, err)) ||
	    (!search.found.len && !read_map(&search, err)))
		return false;
	if (!read_all_notes(&search))
		return fail_memory(err);
	*needs_index = search.needs_index;
	if (search.needs_index)
		out->len = before;
	else if (is_own)
		write_recent(&search);
	return true;
}

bool providers_names(const struct store *store, struct arena *arena, struct strings *names)
{
	AUTO(table_free) struct cache_table map = {};
	struct error ignored;

	if (!table_read(&map, store, PROVIDERS, true, &ignored) || map.state != TABLE_SOUND)
		return !map.bytes.failed;
	for (char *line; (line = table_line(&map));) {
		const char *type = table_take_field(&line), *provider = table_take_field(&line),
			   *name;

		table_take_field(&line); /* the path */
		table_take_field(&line); /* its version */
		while (streq(type, "provider") && *line)
			if (!(name = arena_printf(arena, "%s:%s", provider,
						  table_take_field(&line))) ||
			    !vec_push(names, name))
				return false;
	}
	return true;
}
