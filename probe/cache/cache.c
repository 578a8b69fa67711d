#include "probe/cache/cache.h"

#include "probe/cache/index.h"
#include "probe/cache/providers.h"

#define SYSTEM_CACHE "/var/cache/tr"

/* The cache that all users may read. Its root is empty if it is the same as `own`. */
static struct store system_store(const struct store *own)
{
	struct store store = { .root = path_printf("%s",
						   getenv("TR_SYSTEM_CACHE_DIR") ?: SYSTEM_CACHE) };

	if (streq(store.root.text, own->root.text))
		store.root.text[0] = '\0';
	return store;
}

/* One that is closed to us is as good as none. */
static bool is_open_to_us(const struct store *store)
{
	return access(store_path(store, PROBE_FOLDER, "").text, X_OK) == 0;
}

struct cache_lookup {
	const struct probe_query *query;
	const struct strings *command_files;
	const struct listener *listener;
	struct probe_sites *out;
	size_t first; /* of what this look-up has appended */
	struct error stale;
};

static bool find_markers(const struct cache_lookup *lookup, const struct store *store, bool is_own,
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

static bool add_if_matching(const struct cache_lookup *lookup, struct probe_site site,
			    const char *path, struct probe_sites *found)
{
	site.path = path;
	return !probe_query_matches(lookup->query, &site) || probe_sites_add(found, site);
}

static bool place_probe(struct cache_lookup *lookup, const struct saved_probe *probe,
			struct probe_sites *found)
{
	const struct probe_site *site = &probe->site;
	const char *named = lookup->query->path;
	size_t before = found->len;
	bool lacks_memory = false;

	if (!probe_is_kernel(site->kind) && lookup->command_files)
		vec_each (path, lookup->command_files)
			if (saved_fits(probe, *path, &lacks_memory) &&
			    !add_if_matching(lookup, *site, *path, found))
				return false;
	if (found->len > before)
		return !lacks_memory;
	if (!probe_is_kernel(site->kind) && named && saved_fits(probe, named, &lacks_memory))
		return !lacks_memory && add_if_matching(lookup, *site, named, found);
	if (saved_fits(probe, site->path, &lacks_memory))
		return !lacks_memory && add_if_matching(lookup, *site, site->path, found);
	if (probe_query_matches(lookup->query, site))
		error_set(&lookup->stale, "%s:%s was saved for another build of %s; add it again",
			  site->provider, site->name,
			  probe_is_kernel(site->kind) ? "the kernel or module" : site->path);
	return !lacks_memory;
}

static bool find_saved(struct cache_lookup *lookup, const struct store *store,
		       struct probe_sites *found, struct error *err)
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
static bool merge(const struct cache_lookup *lookup, const struct probe_sites *found)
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

static bool consult(struct cache_lookup *lookup, const struct store *store, bool is_own,
		    struct error *err)
{
	AUTO(probe_sites_free) struct probe_sites found = {};

	if (!is_open_to_us(store))
		return true;
	return find_saved(lookup, store, &found, err) &&
	       find_markers(lookup, store, is_own, &found, err) &&
	       (merge(lookup, &found) || fail_memory(err));
}

bool probe_cache_lookup(const struct probe_cache *cache, const struct probe_query *query,
			const struct strings *command_files, struct probe_sites *out,
			struct error *err)
{
	struct cache_lookup lookup = { .query = query,
				       .command_files = command_files,
				       .listener = cache->listener,
				       .out = out,
				       .first = out->len };
	struct store shared = system_store(&cache->store);

	if (!consult(&lookup, &cache->store, true, err) || !consult(&lookup, &shared, false, err))
		return false;
	if (out->len == lookup.first && lookup.stale.text[0])
		tell_warning(cache->listener, "%s", lookup.stale.text);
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

/* What the user's cache says of a file overrules what the system's does. */
static bool select_shared(struct sdt_index *shared, struct sdt_index *own,
			  const struct probe_query *query, struct probe_sites *out)
{
	vec_each (file, &shared->files) {
		const struct sdt_file *ours =
			file->sites.len ? sdt_index_find(own, file->path) : NULL;

		if (ours && ours->sites.len)
			file->sites.len = 0;
	}
	return sdt_index_select(shared, query, out);
}

bool probe_cache_list_sdt(const struct probe_cache *cache, enum scan_policy policy,
			  const struct probe_query *query, struct probe_sites *out,
			  struct error *err)
{
	AUTO(sdt_index_close) struct sdt_index own = SDT_INDEX_INIT, shared = SDT_INDEX_INIT;
	struct store system = system_store(&cache->store);
	bool scans;

	if (!sdt_index_open(&own, &cache->store, true, cache->listener, err) ||
	    (is_open_to_us(&system) &&
	     (!sdt_index_open(&shared, &system, false, cache->listener, err) ||
	      !sdt_index_refresh(&shared, err))))
		return false;
	scans = policy == SCAN_NOW ||
		(policy == SCAN_FIRST_USE && !own.has_scanned && !shared.has_scanned);
	if ((scans && !sdt_index_want_system(&own, err)) || !sdt_index_refresh(&own, err))
		return false;
	if (scans)
		tell_note(cache->listener, "read %zu of %zu file%s for SDT markers", own.files_read,
			  own.files.len, plural(own.files.len));
	sdt_index_save_or_warn(&own);
	return (sdt_index_select(&own, query, out) && select_shared(&shared, &own, query, out)) ||
	       fail_memory(err);
}

struct path probe_cache_path(const char *path)
{
	struct path real;

	if (realpath(path, real.text))
		return real;
	if (realpath(path_directory(path).text, real.text))
		return path_printf("%s/%s", real.text, path_base(path));
	return path_printf("%s", path);
}

static bool want_anew(struct sdt_index *index, const char *path, bool may_be_gone,
		      struct error *err)
{
	AUTO(probed_file_close) struct probed_file checked = { .fd = -1 };
	struct path real = probe_cache_path(path);
	struct sdt_file *file;

	if (!(may_be_gone && sdt_index_find(index, real.text)) &&
	    !probed_file_open(&checked, path, err))
		return fail_within(err, "%s", path);
	file = sdt_index_want(index, real.text);
	if (!file)
		return fail_memory(err);
	file->version.text[0] = '\0';
	return true;
}

bool probe_cache_read_sdt(const struct probe_cache *cache, const struct strings *paths,
			  bool may_be_gone, struct probe_sites *out, struct error *err)
{
	AUTO(sdt_index_close) struct sdt_index index = SDT_INDEX_INIT;

	if (!sdt_index_open(&index, &cache->store, true, cache->listener, err))
		return false;
	vec_each (file, &index.files)
		file->is_wanted |= !paths->len;
	vec_each (path, paths)
		if (!want_anew(&index, *path, may_be_gone, err))
			return false;
	if (!sdt_index_refresh(&index, err) || !sdt_index_save(&index, err))
		return false;
	vec_each (path, paths) {
		const struct sdt_file *file = sdt_index_find(&index, probe_cache_path(*path).text);

		if (!file || file->is_gone)
			tell_note(cache->listener, "%s is gone, and so are its markers", *path);
		else if (!file->sites.len)
			tell_note(cache->listener, "%s has no SDT markers", *path);
		else
			vec_each (site, &file->sites)
				if (!probe_sites_add(out, *site))
					return fail_memory(err);
	}
	return true;
}

static bool take_matching(struct sdt_index *index, const struct probe_query *query,
			  struct probe_sites *out)
{
	vec_each (file, &index->files) {
		size_t kept = 0;

		vec_each (site, &file->sites) {
			if (!probe_query_matches(query, site))
				file->sites.at[kept++] = *site;
			else if (!probe_sites_add(out, *site))
				return false;
		}
		index->is_changed |= kept < file->sites.len;
		file->sites.len = kept;
	}
	return true;
}

bool probe_cache_delete_sdt(const struct probe_cache *cache, const struct probe_query *query,
			    struct probe_sites *out, struct error *err)
{
	AUTO(sdt_index_close) struct sdt_index index = SDT_INDEX_INIT;

	return sdt_index_open(&index, &cache->store, true, cache->listener, err) &&
	       sdt_index_refresh(&index, err) &&
	       (take_matching(&index, query, out) || fail_memory(err)) &&
	       sdt_index_save(&index, err);
}

bool probe_cache_list_saved(const struct probe_cache *cache, struct saved_probes *own,
			    struct saved_probes *shared, struct error *err)
{
	struct store system = system_store(&cache->store);

	return saved_read(own, &cache->store, cache->listener, err) &&
	       (!is_open_to_us(&system) || saved_read(shared, &system, cache->listener, err));
}

static bool is_replaced(const struct probe_site *old, const struct saved_probes *added)
{
	vec_each (probe, added) {
		const struct probe_site *site = &probe->site;

		if (!streq(old->provider, site->provider) || !streq(old->name, site->name) ||
		    probe_is_kernel(old->kind) != probe_is_kernel(site->kind))
			continue;
		if (probe_is_kernel(site->kind) && !(old->offset && site->offset))
			return true;
		if (cookie_equal(&old->build_id, &site->build_id) && site->build_id.len)
			return true;
		if (!old->build_id.len && streq(old->path, site->path))
			return true;
	}
	return false;
}

bool probe_cache_save(const struct probe_cache *cache, const struct saved_probes *added,
		      struct error *err)
{
	AUTO_CLOSE int lock = table_lock(&cache->store, err);
	AUTO(saved_free) struct saved_probes saved = {};
	size_t kept = 0;

	if (lock < 0 || !saved_read(&saved, &cache->store, cache->listener, err))
		return false;
	vec_each (probe, &saved)
		if (!is_replaced(&probe->site, added))
			saved.at[kept++] = *probe;
	saved.len = kept;
	vec_each (probe, added)
		if (!vec_push(&saved, *probe))
			return fail_memory(err);
	return saved_write(&saved, &cache->store, err);
}

/* A copy of the file names its probes as well as the original does. */
static bool is_meant(const struct saved_probe *probe, struct probe_query query, bool *lacks_memory)
{
	if (query.path && !probe_is_kernel(probe->site.kind) &&
	    saved_fits(probe, query.path, lacks_memory))
		query.path = NULL;
	return probe_query_matches(&query, &probe->site);
}

bool probe_cache_delete_saved(const struct probe_cache *cache, bool of_kernel,
			      const struct probe_query *query, struct probe_sites *out,
			      struct error *err)
{
	AUTO_CLOSE int lock = table_lock(&cache->store, err);
	AUTO(saved_free) struct saved_probes saved = {};
	bool lacks_memory = false;
	size_t kept = 0;

	if (lock < 0 || !saved_read(&saved, &cache->store, cache->listener, err))
		return false;
	vec_each (probe, &saved) {
		if (probe_is_kernel(probe->site.kind) != of_kernel ||
		    !is_meant(probe, *query, &lacks_memory))
			saved.at[kept++] = *probe;
		else if (!probe_sites_add(out, probe->site))
			return fail_memory(err);
	}
	if (lacks_memory)
		return fail_memory(err);
	if (kept == saved.len)
		return true;
	saved.len = kept;
	return saved_write(&saved, &cache->store, err);
}
