#include "probe/cache/lookup.h"

#include "probe/cache/index.h"
#include "probe/cache/providers.h"
#include "probe/cache/saved.h"

struct lookup {
	const struct probe_query *query;
	const struct strings *command_files;
	const struct listener *listener;
	struct probe_sites *out;
	size_t first; /* of what this look-up has appended */
	struct error stale;
};

static bool find_markers(const struct lookup *lookup, const struct store *store, bool is_own,
			 struct probe_sites *found, struct error *err)
{
	AUTO(sdt_index_close) struct sdt_index index = SDT_INDEX_INIT;
	bool needs_index;

	if (!providers_look_up(store, is_own, lookup->query, found, &needs_index, err))
		return false;
	if (!needs_index)
		return true;
	if (!sdt_index_open(&index, store, is_own, lookup->listener, err) ||
	    !sdt_index_refresh(&index, err))
		return false;
	if (is_own)
		sdt_index_save_or_warn(&index);
	return sdt_index_select(&index, lookup->query, found) || fail_memory(err);
}

static bool add_if_matching(const struct lookup *lookup, struct probe_site site, const char *path,
			    struct probe_sites *found)
{
	site.path = path;
	return !probe_query_matches(lookup->query, &site) || probe_sites_add(found, site);
}

static bool place_probe(struct lookup *lookup, const struct saved_probe *probe,
			struct probe_sites *found)
{
	const struct probe_site *site = &probe->site;
	const char *named = lookup->query->path;
	size_t before = found->len;

	if (!probe_is_kernel(site->kind) && lookup->command_files)
		vec_each (path, lookup->command_files)
			if (saved_fits(probe, *path) &&
			    !add_if_matching(lookup, *site, *path, found))
				return false;
	if (found->len > before)
		return true;
	if (!probe_is_kernel(site->kind) && named && saved_fits(probe, named))
		return add_if_matching(lookup, *site, named, found);
	if (saved_fits(probe, site->path))
		return add_if_matching(lookup, *site, site->path, found);
	if (probe_query_matches(lookup->query, site))
		error_set(&lookup->stale, "%s:%s was saved for another build of %s; add it again",
			  site->provider, site->name,
			  probe_is_kernel(site->kind) ? "the kernel or module" : site->path);
	return true;
}

static bool find_saved(struct lookup *lookup, const struct store *store, struct probe_sites *found,
		       struct error *err)
{
	AUTO(saved_free) struct saved_probes saved = {};
	struct probe_query anywhere = *lookup->query;

	anywhere.path = NULL;
	if (!saved_read(&saved, store, lookup->listener, err))
		return false;
	vec_each (probe, &saved)
		if (probe_query_matches(&anywhere, &probe->site) &&
		    !place_probe(lookup, probe, found))
			return fail_memory(err);
	return true;
}

/* Appends those whose names, or for markers whose names and files, no earlier cache has given. */
static bool merge(const struct lookup *lookup, const struct probe_sites *found)
{
	struct probe_sites *out = lookup->out;
	size_t end = out->len;

	vec_each (site, found) {
		bool is_hidden = false;

		for (size_t i = lookup->first; i < end && !is_hidden; i++)
			is_hidden = streq(out->at[i].name, site->name) &&
				    streq(out->at[i].provider, site->provider) &&
				    (site->kind != PROBE_SDT || streq(out->at[i].path, site->path));
		if (!is_hidden && !probe_sites_add(out, *site))
			return false;
	}
	return true;
}

static bool consult(struct lookup *lookup, const struct store *store, bool is_own,
		    struct error *err)
{
	AUTO(probe_sites_free) struct probe_sites found = {};

	/* One that is closed to us is as good as none. */
	if (access(store_path(store, PROBE_FOLDER, "").text, X_OK) != 0)
		return true;
	return find_saved(lookup, store, &found, err) &&
	       find_markers(lookup, store, is_own, &found, err) &&
	       (merge(lookup, &found) || fail_memory(err));
}

bool probe_cache_lookup(const struct store *store, const struct probe_query *query,
			const struct strings *command_files, struct probe_sites *out,
			const struct listener *listener, struct error *err)
{
	struct lookup lookup = { .query = query,
				 .command_files = command_files,
				 .listener = listener,
				 .out = out,
				 .first = out->len };
	struct store shared = system_store(store);

	if (!consult(&lookup, store, true, err) || !consult(&lookup, &shared, false, err))
		return false;
	if (out->len == lookup.first && lookup.stale.text[0])
		tell_warning(listener, "%s", lookup.stale.text);
	return true;
}

static bool add_names(const struct store *store, struct arena *arena, struct strings *names)
{
	AUTO(saved_free) struct saved_probes saved = {};
	const struct listener deaf = {};
	struct error ignored; /* the look-up that came before has told of it */

	saved_read(&saved, store, &deaf, &ignored);
	vec_each (probe, &saved) {
		const char *name =
			arena_printf(arena, "%s:%s", probe->site.provider, probe->site.name);

		if (!name || !vec_push(names, name))
			return false;
	}
	return providers_names(store, arena, names);
}

bool probe_cache_names(const struct store *store, struct arena *arena, struct strings *names)
{
	struct store shared = system_store(store);

	return add_names(store, arena, names) && add_names(&shared, arena, names);
}
