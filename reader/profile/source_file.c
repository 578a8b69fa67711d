#include "reader/profile/source_file.h"

#include "base/io.h"
#include "dso/elf/hash.h"
#include "reader/profile/binaries.h"

#define BYTE_ORDER_MARK "\xef\xbb\xbf"
#define LARGEST_SOURCE (256 * MIB)

struct source_search {
	struct source_file *file;
	const struct trace *trace;
	const struct dso *dso;
	uid_t owner;
	const struct strings *directories;
	const char *sysroot; /* or NULL */
	int fd;		     /* of the best so far */
	struct path label;
};

/* Files of /proc and tracefs pass for regular, and some wait for ever. They claim to be empty. */
static int source_open(const char *path)
{
	AUTO_CLOSE int fd = open_regular(path);
	struct stat status;

	if (fd < 0 || fstat(fd, &status) != 0 || !status.st_size ||
	    (uint64_t)status.st_size > LARGEST_SOURCE)
		return -1;
	return take_fd(&fd);
}

static enum source_state source_judge(int fd, const struct dwarf_source *source,
				      const struct identity *binary)
{
	struct cookie md5;
	struct stat status;

	if (source->md5.len && hash_md5(fd, &md5))
		return cookie_equal(&md5, &source->md5) ? SOURCE_SAME : SOURCE_CHANGED;
	if (!binary->size || fstat(fd, &status) != 0)
		return SOURCE_UNCHECKED;
	return timespec_ns(status.st_mtim) <= binary->mtime_ns ? SOURCE_OLDER : SOURCE_NEWER;
}

static enum source_state script_judge(const struct stat *status, const struct identity *ran)
{
	if (ran->size && ran->size != (uint64_t)status->st_size)
		return SOURCE_CHANGED;
	if (!ran->size || timespec_ns(status->st_mtim) < ran->mtime_ns)
		return SOURCE_UNCHECKED;
	return timespec_ns(status->st_mtim) == ran->mtime_ns ? SOURCE_SAME : SOURCE_NEWER;
}

/* All versions of a script are one dso, so the text must be right for each. */
static enum source_state judge(const struct source_search *search, int fd)
{
	enum source_state worst = SOURCE_SAME;
	struct stat status;

	if (!search->file->is_script)
		return source_judge(fd, &search->file->source,
				    &search->dso->binary->record.identity);
	if (fstat(fd, &status) != 0)
		return SOURCE_MISSING;
	vec_each (binary, &search->trace->binaries)
		if ((*binary)->dso == search->dso)
			worst = MIN(worst, script_judge(&status, &(*binary)->record.identity));
	return worst;
}

/* By where the file really is, since its path may have ".." in it, or lead through a link. */
static bool may_be_read(const struct source_search *search, int fd)
{
	vec_each (directory, search->directories)
		if (file_is_under(fd, *directory))
			return true;
	return owner_may_name(search->owner, fd) ||
	       (search->sysroot && file_is_under(fd, search->sysroot));
}

/* Takes the descriptor over. */
static void offer(struct source_search *search, int offered, const char *label, bool is_local)
{
	AUTO_CLOSE int fd = offered;
	enum source_state state = fd < 0 ? SOURCE_MISSING : judge(search, fd);
	/* Whoever made a trace may know a file's size and mtime without being able to read it. */
	bool is_proven = state == SOURCE_SAME && !search->file->is_script;

	if (fd >= 0 && is_local && !is_proven && !may_be_read(search, fd)) {
		state = SOURCE_WITHHELD;
		close_fd(&fd);
	}
	if (state <= search->file->state)
		return;
	close_fd(&search->fd);
	search->fd = take_fd(&fd);
	search->label = path_printf("%s", label);
	search->file->state = state;
}

static void offer_path(struct source_search *search, struct path path)
{
	offer(search, source_open(path.text), path.text, true);
}

static void offer_bundle(struct source_search *search, const struct bundle *bundle)
{
	vec_each (source, &bundle->sources)
		if (streq(source->path, search->file->source.path))
			offer(search, bundle_open_source(bundle, source), source->label, false);
}

/* Of the path's tails only the longest that exists: a shorter one is likely to be a namesake. */
static void offer_directory(struct source_search *search, const char *directory)
{
	for (const char *tail = search->file->source.path; tail; tail = strchr(tail, '/')) {
		struct path path;
		int fd;

		tail += strspn(tail, "/");
		path = path_printf("%s/%s", directory, tail);
		fd = source_open(path.text);
		if (fd >= 0) {
			offer(search, fd, path.text, true);
			return;
		}
	}
}

/* As compilers count them, a line ends in LF, CR LF or CR. */
static bool split_lines(struct source_file *file)
{
	char *at = (char *)file->text.at, *end = at + file->text.len;

	*end = '\0';
	if (starts_with(at, BYTE_ORDER_MARK))
		at += strlen(BYTE_ORDER_MARK);
	while (at < end) {
		if (!vec_push(&file->lines, at))
			return false;
		for (; at < end && *at != '\n' && *at != '\r'; at++)
			if (!*at)
				*at = ' ';
		if (at[0] == '\r' && at[1] == '\n')
			*at++ = '\0';
		*at++ = '\0';
	}
	return true;
}

static bool read_text(struct source_file *file, int fd)
{
	struct stat status;

	if (fstat(fd, &status) != 0 || (uint64_t)status.st_size > LARGEST_SOURCE) {
		file->state = SOURCE_MISSING;
		return true;
	}
	if (!buffer_room(&file->text, status.st_size + 1))
		return false;
	if (read_at(fd, file->text.at, status.st_size, 0))
		file->text.len = status.st_size;
	else
		file->state = SOURCE_MISSING;
	return split_lines(file);
}

bool source_file_open(struct source_file *file, struct profile *profile, const struct dso *dso,
		      const struct strings *directories, int *fd)
{
	const char *path = file->source.path, *sysroot = profile->options->resolve.sysroot;
	struct source_search search = { .file = file,
					.trace = &profile->trace,
					.dso = dso,
					.owner = dso_owner(profile, dso),
					.directories = directories,
					.sysroot = sysroot,
					.fd = -1 };

	file->is_script = dso_is_script(dso);
	offer_bundle(&search, &profile->trace.input.bundle);
	vec_each (bundle, &profile->trace.input.emptied)
		offer_bundle(&search, bundle);
	vec_each (directory, directories)
		offer_directory(&search, *directory);
	/* A relative path is relative to a build directory that is not known. */
	if (path[0] == '/' && sysroot)
		offer_path(&search, path_printf("%s%s", sysroot, path));
	if (path[0] == '/')
		offer_path(&search, path_printf("%s", path));
	*fd = search.fd;
	if (search.fd < 0)
		return true;
	file->read_from = pool_string(&profile->trace.strings, search.label.text);
	return file->read_from;
}

bool source_file_load(struct source_file *file, struct profile *profile, const struct dso *dso,
		      const struct strings *directories)
{
	AUTO_CLOSE int fd = -1;

	if (!source_file_open(file, profile, dso, directories, &fd) ||
	    (fd >= 0 && !read_text(file, fd)))
		return false;
	if (file->state == SOURCE_MISSING)
		file->read_from = NULL;
	return true;
}

void source_file_free(struct source_file *file)
{
	buffer_free(&file->text);
	vec_free(&file->lines);
}
