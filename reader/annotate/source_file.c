#include "reader/annotate/source_file.h"

#include "base/io.h"
#include "dso/hash.h"

#define LARGEST_SOURCE (256 * MIB)

struct search {
	struct source_file *file;
	const struct identity *binary;
	int fd; /* of the best so far */
	struct path label;
};

/* Files of /proc and tracefs pass for regular, and some wait for ever. They claim to be empty. */
int source_open(const char *path)
{
	AUTO_CLOSE int fd = open_regular(path);
	struct stat status;

	if (fd < 0 || fstat(fd, &status) != 0 || !status.st_size ||
	    (uint64_t)status.st_size > LARGEST_SOURCE)
		return -1;
	return take_fd(&fd);
}

enum source_state source_judge(int fd, const struct source *source, const struct identity *binary)
{
	struct cookie md5;
	struct stat status;

	if (source->md5.len && hash_md5(fd, &md5))
		return cookie_equal(&md5, &source->md5) ? SOURCE_SAME : SOURCE_CHANGED;
	if (!binary->size || fstat(fd, &status) != 0)
		return SOURCE_UNCHECKED;
	return timespec_ns(status.st_mtim) <= binary->mtime_ns ? SOURCE_OLDER : SOURCE_NEWER;
}

/* Takes the descriptor over. */
static void offer(struct search *search, int offered, const char *label)
{
	AUTO_CLOSE int fd = offered;
	enum source_state state =
		fd < 0 ? SOURCE_MISSING : source_judge(fd, &search->file->source, search->binary);

	if (state <= search->file->state)
		return;
	close_fd(&search->fd);
	search->fd = take_fd(&fd);
	search->label = path_printf("%s", label);
	search->file->state = state;
}

static void offer_path(struct search *search, struct path path)
{
	offer(search, source_open(path.text), path.text);
}

static void offer_bundle(struct search *search, const struct bundle *bundle)
{
	vec_each (source, &bundle->sources)
		if (streq(source->path, search->file->source.path))
			offer(search, bundle_open_source(bundle, source), source->label);
}

/* Of the path's tails only the longest that exists: a shorter one is likely to be a namesake. */
static void offer_directory(struct search *search, const char *directory)
{
	for (const char *tail = search->file->source.path; tail; tail = strchr(tail, '/')) {
		struct path path;
		int fd;

		tail += strspn(tail, "/");
		path = path_printf("%s/%s", directory, tail);
		fd = source_open(path.text);
		if (fd >= 0) {
			offer(search, fd, path.text);
			return;
		}
	}
}

/* As compilers count them, a line ends in LF, CR LF or CR. */
static bool split_lines(struct source_file *file)
{
	char *at = (char *)file->text.at, *end = at + file->text.len;

	*end = '\0';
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

bool source_file_load(struct source_file *file, struct profile *profile,
		      const struct identity *binary, const struct strings *directories)
{
	const char *path = file->source.path, *sysroot = profile->options->resolve.sysroot;
	struct search search = { file, binary, -1 };
	bool done;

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
	done = search.fd < 0 || read_text(file, search.fd);
	close_fd(&search.fd);
	if (done && file->state != SOURCE_MISSING)
		return (file->read_from = pool_string(&profile->trace.strings, search.label.text));
	return done;
}

void source_file_free(struct source_file *file)
{
	buffer_free(&file->text);
	vec_free(&file->lines);
}
