#include "reader/bundle/sources.h"

#include "base/units.h"
#include "reader/annotate/source_file.h"
#include "reader/binaries.h"

#define KEY_CHANGED "changed"
#define KEY_NEWER "newer"

struct collector {
	struct packer *packer;
	const struct profile *profile;
	const struct binary *binary;
	struct pool paths;
	struct map seen;
	const char *first_missing;
	size_t missing;
};

static void collector_free(struct collector *collector)
{
	pool_free(&collector->paths);
	map_free(&collector->seen);
}

/* What is doubtful about the file, as a key of the manifest. */
static const char *judge(const struct collector *collector, const struct source *source, int fd)
{
	const struct object_record *binary = &collector->binary->record;
	const struct listener *listener = collector->profile->trace.listener;

	switch (source_judge(fd, source, &binary->identity)) {
	case SOURCE_CHANGED:
		tell_warning(listener, "%s fails its checksum: it has changed since %s was built",
			     source->path, binary->path);
		return KEY_CHANGED;
	case SOURCE_NEWER:
		tell_warning(listener, "%s is newer than %s, so its lines may have moved",
			     source->path, binary->path);
		return KEY_NEWER;
	default:
		return "";
	}
}

/* A relative path is relative to a build directory that is not known, and surely not to ours. */
static int open_source(const char *sysroot, const char *path)
{
	int fd = -1;

	if (path[0] != '/')
		return -1;
	if (sysroot)
		fd = source_open(path_printf("%s%s", sysroot, path).text);
	return fd >= 0 ? fd : source_open(path);
}

static bool add_source(struct collector *collector, const struct source *source, struct error *err)
{
	const char *path = pool_string(&collector->paths, source->path);
	AUTO_CLOSE int fd = -1;

	if (path && map_get(&collector->seen, (uintptr_t)path, 0))
		return true;
	if (!path || !map_put(&collector->seen, (uintptr_t)path, 0, 1))
		return fail_memory(err);
	fd = open_source(collector->profile->options->resolve.sysroot, path);
	if (fd >= 0)
		return packer_add(collector->packer, MEMBER_SOURCE, fd, path,
				  judge(collector, source, fd), err);
	if (!collector->missing++)
		collector->first_missing = path;
	return true;
}

static bool collect(struct collector *collector, struct namer *namer, struct error *err)
{
	struct sources sources = { 0 };
	bool done = true;

	vec_each (index, &collector->binary->sites) {
		done = done &&
		       namer_sources(namer, site_address(&collector->profile->sites.at[*index]),
				     &sources, err);
		vec_each (source, &sources)
			done = done && add_source(collector, source, err);
	}
	vec_free(&sources);
	return done;
}

static bool add_sources_of(struct packer *packer, const struct profile *profile,
			   struct binary *binary, struct error *err)
{
	static const struct listener nobody; /* the naming has said all that this would */
	AUTO(collector_free) struct collector collector = { packer, profile, binary };
	struct namer_files files = resolution_namer_files(&binary->resolution);
	struct namer *namer = namer_open(&files, NAME_INLINES, &nobody, err);
	bool done = namer && collect(&collector, namer, err);

	if (namer)
		namer_close(namer);
	if (collector.missing)
		tell_warning(profile->trace.listener, "%s: %s source file%s not found, such as %s",
			     binary->record.path, say_count(collector.missing).text,
			     plural(collector.missing), collector.first_missing);
	return done;
}

bool packer_add_sources(struct packer *packer, struct profile *profile, struct error *err)
{
	vec_each (binary, &profile->trace.binaries)
		if ((*binary)->sites.len && resolution_path(&(*binary)->resolution) &&
		    !add_sources_of(packer, profile, *binary, err))
			return false;
	return true;
}
