#include "probe/cache/upkeep.h"

#include <errno.h>

#include "dso/elf/file.h"
#include "probe/cache/survey.h"

static bool is_open_to_us(const struct store *store)
{
	return access(store_path(store, PROBE_FOLDER, "").text, X_OK) == 0;
}

/* What the user's cache says of a file overrules what the system's does. */
static bool select_shared(struct sdt_index *shared, struct sdt_index *own,
			  const struct probe_query *query, struct probe_sites *out)
{
	vec_each (file, &shared->files) {
		const struct indexed_file *ours =
			file->sites.len ? sdt_index_find(own, file->path) : NULL;

		if (ours && ours->sites.len)
			file->sites.len = 0;
	}
	return sdt_index_select(shared, query, out);
}

bool markers_gather(const struct probe_cache *cache, enum scan_policy policy,
		    const struct probe_query *query, struct probe_sites *out, struct error *err)
{
	AUTO(sdt_index_close) struct sdt_index own = SDT_INDEX_INIT, shared = SDT_INDEX_INIT;
	struct store system = system_store(&cache->store);
	bool surveys;

	if (!sdt_index_open(&own, &cache->store, true, cache->listener, err) ||
	    (is_open_to_us(&system) &&
	     (!sdt_index_open(&shared, &system, false, cache->listener, err) ||
	      !sdt_index_refresh(&shared, err))))
		return false;
	surveys = policy == SCAN_NOW ||
		  (policy == SCAN_FIRST_USE && !own.has_surveyed && !shared.has_surveyed);
	if ((surveys && !survey_system(&own, err)) || !sdt_index_refresh(&own, err))
		return false;
	if (surveys)
		tell_note(cache->listener, "read %zu of %zu file%s for SDT markers", own.files_read,
			  own.files.len, plural(own.files.len));
	sdt_index_save_or_warn(&own);
	return (sdt_index_select(&own, query, out) && select_shared(&shared, &own, query, out)) ||
	       fail_memory(err);
}

static bool check_elf(const char *path, struct error *err)
{
	AUTO_CLOSE int fd = open_regular(path);
	AUTO(elf_file_close) struct elf_file file = {};

	if (fd < 0)
		return fail(err, "%s", errno == EINVAL ? "not a regular file" : strerror(errno));
	return elf_file_open(&file, fd, err);
}

/* A file that is gone can still be named by the directory that it was in. */
static struct path real_path(const char *path)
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
	struct path real = real_path(path);
	struct indexed_file *file;

	if (!(may_be_gone && sdt_index_find(index, real.text)) && !check_elf(path, err))
		return fail_within(err, "%s", path);
	file = sdt_index_want(index, real.text);
	if (!file)
		return fail_memory(err);
	file->version.text[0] = '\0';
	return true;
}

static bool read_anew(const struct probe_cache *cache, const struct strings *paths,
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
		const struct indexed_file *file = sdt_index_find(&index, real_path(*path).text);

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

bool markers_add(const struct probe_cache *cache, const struct strings *paths,
		 struct probe_sites *out, struct error *err)
{
	return read_anew(cache, paths, false, out, err);
}

bool markers_update(const struct probe_cache *cache, const struct strings *paths,
		    struct probe_sites *out, struct error *err)
{
	return read_anew(cache, paths, true, out, err);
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

bool markers_delete(const struct probe_cache *cache, const struct probe_query *query,
		    struct probe_sites *out, struct error *err)
{
	AUTO(sdt_index_close) struct sdt_index index = SDT_INDEX_INIT;

	return sdt_index_open(&index, &cache->store, true, cache->listener, err) &&
	       sdt_index_refresh(&index, err) &&
	       (take_matching(&index, query, out) || fail_memory(err)) &&
	       sdt_index_save(&index, err);
}

bool probes_gather(const struct probe_cache *cache, struct saved_probes *own,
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

bool probes_save(const struct probe_cache *cache, const struct saved_probes *added,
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
static bool is_meant(const struct saved_probe *probe, struct probe_query query)
{
	if (query.path && !probe_is_kernel(probe->site.kind) && saved_fits(probe, query.path))
		query.path = NULL;
	return probe_query_matches(&query, &probe->site);
}

bool probes_delete(const struct probe_cache *cache, bool of_kernel, const struct probe_query *query,
		   struct probe_sites *out, struct error *err)
{
	AUTO_CLOSE int lock = table_lock(&cache->store, err);
	AUTO(saved_free) struct saved_probes saved = {};
	size_t kept = 0;

	if (lock < 0 || !saved_read(&saved, &cache->store, cache->listener, err))
		return false;
	vec_each (probe, &saved) {
		if (probe_is_kernel(probe->site.kind) != of_kernel || !is_meant(probe, *query))
			saved.at[kept++] = *probe;
		else if (!probe_sites_add(out, probe->site))
			return fail_memory(err);
	}
	if (kept == saved.len)
		return true;
	saved.len = kept;
	return saved_write(&saved, &cache->store, err);
}
