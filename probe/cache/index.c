#include "probe/cache/index.h"

#include <dirent.h>
#include <glob.h>
#include <stdatomic.h>
#include <stdio.h>

#include "base/parallel.h"
#include "probe/cache/providers.h"
#include "probe/scan.h"

#define MARKERS "markers"
#define PROGRESS_STEP 64
#define USUAL_DIRECTORIES "/lib:/lib64:/usr/lib:/usr/lib64:/usr/local/lib:/usr/local/lib64"
#define MAX_INCLUDE_DEPTH 8

struct sdt_file *sdt_index_find(struct sdt_index *index, const char *path)
{
	vec_each (file, &index->files)
		if (streq(file->path, path))
			return file;
	return NULL;
}

struct sdt_file *sdt_index_want(struct sdt_index *index, const char *path)
{
	const char *kept = pool_string(&index->paths, path);
	size_t number = map_get(&index->by_path, (uintptr_t)kept, 0);

	if (!number) {
		number = index->files.len + 1;
		if (!kept || !vec_push(&index->files, (struct sdt_file){ .path = kept }) ||
		    !map_put(&index->by_path, (uintptr_t)kept, 0, number))
			return NULL;
	}
	index->files.at[number - 1].is_wanted = true;
	return &index->files.at[number - 1];
}

static bool load_site(struct sdt_file *file, struct probe_site site, char *line)
{
	site.provider = table_take_field(&line);
	site.name = table_take_field(&line);
	site.address = table_take_number(&line);
	site.offset = table_take_number(&line);
	site.semaphore = table_take_number(&line);
	site.arguments = table_take_field(&line);
	file->is_wanted = true;
	return vec_push(&file->sites, site);
}

static bool load(struct sdt_index *index)
{
	struct sdt_file *file = NULL;
	struct probe_site site = { .kind = PROBE_SDT };

	for (char *line; (line = table_line(&index->table));) {
		const char *type = table_take_field(&line);

		if (streq(type, "file")) {
			if (!(file = sdt_index_want(index, table_take_field(&line))))
				return false;
			file->is_wanted = false;
			snprintf(file->version.text, sizeof(file->version), "%s",
				 table_take_field(&line));
			site.path = file->path;
			if (!cookie_parse(table_take_field(&line), &site.build_id))
				site.build_id.len = 0;
		} else if (streq(type, "site") && file && !load_site(file, site, line)) {
			return false;
		}
		index->has_scanned |= streq(type, "surveyed");
	}
	return true;
}

/* Files that were added by hand are in no directory that a scan would look at. */
static bool salvage(struct sdt_index *index, struct cache_table *table)
{
	for (char *line; (line = table_line(table));) {
		const char *type = table_take_field(&line);

		if (streq(type, "provider"))
			table_take_field(&line);
		else if (!streq(type, "file"))
			continue;
		if (*line == '/' && !sdt_index_want(index, table_take_field(&line)))
			return false;
	}
	return true;
}

bool sdt_index_open(struct sdt_index *index, const struct store *store, bool is_own,
		    const struct listener *listener, struct error *err)
{
	AUTO(table_free) struct cache_table providers = {};

	*index = (struct sdt_index){ .store = store, .listener = listener, .lock = -1 };
	if (is_own)
		index->lock = table_lock(store, &index->why_unlocked);
	if (!table_read(&index->table, store, MARKERS, true, err) ||
	    !table_read(&providers, store, PROVIDERS, true, err))
		return false;
	index->is_changed = index->table.state != providers.state;
	if (index->table.state == TABLE_SOUND)
		return load(index) || fail_memory(err);
	if (index->table.state != TABLE_MISSING) {
		tell_note(
			listener, "%s is damaged or of a later version; %s", index->table.path.text,
			is_own ? "it is being rebuilt" : "the files that it names are read again");
		index->is_changed = true;
	}
	return (salvage(index, &index->table) && salvage(index, &providers)) || fail_memory(err);
}

void sdt_index_close(struct sdt_index *index)
{
	vec_each (file, &index->files)
		probe_sites_free(&file->sites);
	vec_free(&index->files);
	pool_free(&index->paths);
	map_free(&index->by_path);
	map_free(&index->directories);
	table_free(&index->table);
	close_fd(&index->lock);
}

/* Under its real name, so that a library and the links to it are one file. */
static bool add_entry(struct sdt_index *index, const char *directory, const struct dirent *entry)
{
	struct path path =
		path_printf("%s/%s", streq(directory, "/") ? "" : directory, entry->d_name);
	struct stat status;
	struct path real;

	if (entry->d_type == DT_REG)
		return sdt_index_want(index, path.text);
	if (stat(path.text, &status) != 0 || !S_ISREG(status.st_mode) ||
	    !realpath(path.text, real.text))
		return true;
	return sdt_index_want(index, real.text);
}

static bool add_directory(struct sdt_index *index, const char *path)
{
	struct stat status;
	struct path real;
	bool kept;
	DIR *entries;

	if (!realpath(path, real.text) || stat(real.text, &status) != 0 ||
	    map_get(&index->directories, status.st_dev, status.st_ino) ||
	    !(entries = opendir(real.text)))
		return true;
	kept = map_put(&index->directories, status.st_dev, status.st_ino, 1);
	for (const struct dirent *entry; kept && (entry = readdir(entries));)
		kept = add_entry(index, real.text, entry);
	closedir(entries);
	return kept;
}

static bool add_list(struct sdt_index *index, const char *list)
{
	for (size_t len; list && *list; list += len + !!list[len]) {
		len = strcspn(list, ":");
		if (!add_directory(index, path_printf("%.*s", (int)len, list).text))
			return false;
	}
	return true;
}

/* Files like ld.so.conf: directories, and "include PATTERN..." relative to the file. */
static bool add_configured(struct sdt_index *index, const char *pattern, unsigned depth);

static bool add_line(struct sdt_index *index, const char *file, char *line, unsigned depth)
{
	char *rest, *word = strtok_r(strsep(&line, "#"), " \t\r", &rest);

	if (!word || !streq(word, "include"))
		return !word || *word != '/' || add_directory(index, word);
	while ((word = strtok_r(NULL, " \t\r", &rest))) {
		struct path beside = path_printf("%s/%s", path_directory(file).text, word);

		if (!add_configured(index, *word == '/' ? word : beside.text, depth + 1))
			return false;
	}
	return true;
}

static bool add_configured(struct sdt_index *index, const char *pattern, unsigned depth)
{
	glob_t found = {};
	bool kept = depth > MAX_INCLUDE_DEPTH || glob(pattern, 0, NULL, &found) != GLOB_NOSPACE;

	for (size_t i = 0; kept && i < found.gl_pathc; i++) {
		AUTO(buffer_free) struct buffer text = {};

		if (!read_file(found.gl_pathv[i], &text))
			kept = !text.failed;
		else
			for (char *rest = (char *)text.at; kept && rest;)
				kept = add_line(index, found.gl_pathv[i], strsep(&rest, "\n"),
						depth);
	}
	globfree(&found);
	return kept;
}

static bool add_libraries(struct sdt_index *index)
{
	const char *chosen = getenv("TR_SDT_PATH");

	if (chosen)
		return add_list(index, chosen);
	return add_list(index, getenv("LD_LIBRARY_PATH")) &&
	       add_configured(index, "/etc/ld.so.conf", 0) && add_list(index, USUAL_DIRECTORIES);
}

bool sdt_index_want_system(struct sdt_index *index, struct error *err)
{
	vec_each (file, &index->files)
		file->is_wanted = true;
	index->is_changed |= !index->has_scanned;
	index->has_scanned = true;
	return (add_list(index, getenv("PATH")) && add_libraries(index)) || fail_memory(err);
}

struct sdt_refresh {
	struct sdt_index *index;
	atomic_size_t read, dropped;
	atomic_bool failed;
};

/* The version stays empty, so that the file is read again, unless what we read is sure to last. */
static bool read_markers(struct sdt_file *file)
{
	AUTO_CLOSE int fd = open_regular(file->path);
	AUTO(elf_file_close) struct elf_file elf = {};
	struct error why;
	struct stat status;
	struct stamp stamp;
	bool is_settled;

	if (fd < 0 || !stamp_take(fd, &stamp) || fstat(fd, &status) != 0)
		return true;
	is_settled = stamp_is_settled(&stamp);
	if (elf_file_open(&elf, fd, &why) ?
		    elf_file_has_code(&elf) && !scan_sdt(&elf, file->path, NULL, &file->sites) :
		    why.is_memory)
		return false;
	if (is_settled && stamp_holds(fd, &stamp))
		file->version = file_version_of(&status);
	return true;
}

static void refresh_file(void *context, size_t number)
{
	struct sdt_refresh *refresh = context;
	struct sdt_index *index = refresh->index;
	struct sdt_file *file = &index->files.at[number];
	struct stat status;

	if (!file->is_wanted)
		return;
	file->is_wanted = false;
	file->is_gone = stat(file->path, &status) != 0 || !S_ISREG(status.st_mode);
	if (!file->is_gone && streq(file->version.text, file_version_of(&status).text))
		return;
	probe_sites_free(&file->sites);
	file->sites = (struct probe_sites){};
	file->version.text[0] = '\0';
	if (file->is_gone) {
		refresh->dropped++;
		return;
	}
	if (!read_markers(file))
		refresh->failed = true;
	if (++refresh->read % PROGRESS_STEP == 0)
		tell_progress(index->listener, "looking for SDT markers: file %zu of %zu",
			      number + 1, index->files.len);
}

bool sdt_index_refresh(struct sdt_index *index, struct error *err)
{
	struct sdt_refresh refresh = { .index = index };

	parallel_for(index->files.len, refresh_file, &refresh);
	if (refresh.read >= PROGRESS_STEP)
		tell_progress_done(index->listener);
	index->files_read += refresh.read;
	index->is_changed |= refresh.read || refresh.dropped;
	return !refresh.failed || fail_memory(err);
}

static void put_file(struct buffer *out, const struct sdt_file *file)
{
	buffer_printf(out, "file");
	table_put_field(out, file->path);
	table_put_field(out, file->version.text);
	table_put_field(out, file->sites.len ? cookie_hex(&file->sites.at->build_id).text : "");
	vec_each (site, &file->sites) {
		buffer_printf(out, "\nsite");
		table_put_field(out, site->provider);
		table_put_field(out, site->name);
		table_put_number(out, site->address);
		table_put_number(out, site->offset);
		table_put_number(out, site->semaphore);
		table_put_field(out, site->arguments);
	}
	buffer_printf(out, "\n");
}

bool sdt_index_save(struct sdt_index *index, struct error *err)
{
	AUTO(buffer_free) struct buffer markers = {}, providers = {};

	if (!index->is_changed)
		return true;
	if (index->lock < 0)
		return fail(err, "%s", index->why_unlocked.text);
	table_begin(&markers, MARKERS);
	table_begin(&providers, PROVIDERS);
	if (index->has_scanned)
		buffer_printf(&markers, "surveyed\n");
	vec_each (file, &index->files) {
		if (file->is_gone)
			continue;
		put_file(&markers, file);
		providers_put(&providers, file->version.text, &file->sites);
	}
	/* If we are killed between the two, a missing map is noticed; an old one would not be. */
	table_remove(index->store, PROVIDERS);
	index->is_changed = !table_write(&markers, index->store, MARKERS, true, err) ||
			    !table_write(&providers, index->store, PROVIDERS, true, err);
	return !index->is_changed;
}

void sdt_index_save_or_warn(struct sdt_index *index)
{
	struct error err;

	if (!sdt_index_save(index, &err))
		tell_warning(index->listener, "the cache of markers is not updated: %s", err.text);
}

bool sdt_index_select(const struct sdt_index *index, const struct probe_query *query,
		      struct probe_sites *out)
{
	vec_each (file, &index->files)
		vec_each (site, &file->sites)
			if (probe_query_matches(query, site) && !probe_sites_add(out, *site))
				return false;
	return true;
}
