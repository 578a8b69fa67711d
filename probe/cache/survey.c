#include "probe/cache/survey.h"

#include <dirent.h>
#include <glob.h>

#define USUAL_DIRECTORIES "/lib:/lib64:/usr/lib:/usr/lib64:/usr/local/lib:/usr/local/lib64"
#define MAX_INCLUDE_DEPTH 8

struct survey {
	struct sdt_index *index;
	struct map seen; /* directories, by device and inode */
};

/* Under its real name, so that a library and the links to it are one file. */
static bool add_entry(struct survey *survey, const char *directory, const struct dirent *entry)
{
	struct path path =
		path_printf("%s/%s", streq(directory, "/") ? "" : directory, entry->d_name);
	struct stat status;
	struct path real;

	if (entry->d_type == DT_REG)
		return sdt_index_want(survey->index, path.text);
	if (stat(path.text, &status) != 0 || !S_ISREG(status.st_mode) ||
	    !realpath(path.text, real.text))
		return true;
	return sdt_index_want(survey->index, real.text);
}

static bool add_directory(struct survey *survey, const char *path)
{
	struct stat status;
	struct path real;
	bool kept;
	DIR *entries;

	if (!realpath(path, real.text) || stat(real.text, &status) != 0 ||
	    map_get(&survey->seen, status.st_dev, status.st_ino) || !(entries = opendir(real.text)))
		return true;
	kept = map_put(&survey->seen, status.st_dev, status.st_ino, 1);
	for (const struct dirent *entry; kept && (entry = readdir(entries));)
		kept = add_entry(survey, real.text, entry);
	closedir(entries);
	return kept;
}

static bool add_list(struct survey *survey, const char *list)
{
	for (size_t len; list && *list; list += len + !!list[len]) {
		len = strcspn(list, ":");
		if (!add_directory(survey, path_printf("%.*s", (int)len, list).text))
			return false;
	}
	return true;
}

/* Files like ld.so.conf: directories, and "include PATTERN..." relative to the file. */
static bool add_configured(struct survey *survey, const char *pattern, unsigned depth);

static bool add_line(struct survey *survey, const char *file, char *line, unsigned depth)
{
	char *rest, *word = strtok_r(strsep(&line, "#"), " \t\r", &rest);

	if (!word || !streq(word, "include"))
		return !word || *word != '/' || add_directory(survey, word);
	while ((word = strtok_r(NULL, " \t\r", &rest))) {
		struct path beside = path_printf("%s/%s", path_directory(file).text, word);

		if (!add_configured(survey, *word == '/' ? word : beside.text, depth + 1))
			return false;
	}
	return true;
}

static bool add_configured(struct survey *survey, const char *pattern, unsigned depth)
{
	glob_t found = {};
	bool kept = depth > MAX_INCLUDE_DEPTH || glob(pattern, 0, NULL, &found) != GLOB_NOSPACE;

	for (size_t i = 0; kept && i < found.gl_pathc; i++) {
		AUTO(buffer_free) struct buffer text = {};

		if (!read_file(found.gl_pathv[i], &text))
			kept = !text.failed;
		else
			for (char *rest = (char *)text.at; kept && rest;)
				kept = add_line(survey, found.gl_pathv[i], strsep(&rest, "\n"),
						depth);
	}
	globfree(&found);
	return kept;
}

static bool add_libraries(struct survey *survey)
{
	const char *chosen = getenv("TR_SDT_PATH");

	if (chosen)
		return add_list(survey, chosen);
	return add_list(survey, getenv("LD_LIBRARY_PATH")) &&
	       add_configured(survey, "/etc/ld.so.conf", 0) && add_list(survey, USUAL_DIRECTORIES);
}

bool survey_system(struct sdt_index *index, struct error *err)
{
	struct survey survey = { .index = index };
	bool kept;

	vec_each (file, &index->files)
		file->is_wanted = true;
	kept = add_list(&survey, getenv("PATH")) && add_libraries(&survey);
	map_free(&survey.seen);
	index->is_changed |= !index->has_surveyed;
	index->has_surveyed = true;
	return kept || fail_memory(err);
}
