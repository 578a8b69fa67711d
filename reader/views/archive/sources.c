#include "reader/views/archive/sources.h"

#include "base/units.h"
#include "reader/profile/binaries.h"
#include "reader/profile/source_file.h"

#define KEY_CHANGED "changed"
#define KEY_NEWER "newer"

/* Files that were left out, for one reason. */
struct omissions {
	const char *first;
	size_t count;
};

struct source_collector {
	struct packer *packer;
	struct profile *profile;
	const struct strings *directories;
	struct binary *binary;
	struct pool paths;
	struct map seen;
	struct omissions missing, withheld;
};

static void collector_free(struct source_collector *collector)
{
	pool_free(&collector->paths);
	map_free(&collector->seen);
}

/* What is doubtful about the file, as a key of the manifest. */
static const char *judge(const struct source_collector *collector, const struct source_file *file)
{
	const struct dwarf_source *source = &file->source;
	const struct object_record *binary = &collector->binary->record;
	const struct listener *listener = collector->profile->trace.listener;

	switch (file->state) {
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

static bool pack(struct source_collector *collector, const struct source_file *file, int fd,
		 struct error *err)
{
	struct packer *packer = collector->packer;
	size_t members = packer->manifest.members.len;
	const char *place;

	if (!packer_add(packer, MEMBER_SOURCE, fd, file->source.path, judge(collector, file), err))
		return false;
	if (packer->manifest.members.len == members)
		return true;
	place = arena_string(&packer->manifest.arena, file->read_from);
	return (place && vec_push(&packer->sources, place)) || fail_memory(err);
}

static bool add_source(struct source_collector *collector, const struct dwarf_source *source,
		       struct error *err)
{
	const char *path = pool_string(&collector->paths, source->path);
	struct source_file file = { .source = *source };
	struct omissions *omissions;
	AUTO_CLOSE int fd = -1;

	if (path && map_get(&collector->seen, (uintptr_t)path, 0))
		return true;
	if (!path || !map_put(&collector->seen, (uintptr_t)path, 0, 1) ||
	    !source_file_open(&file, collector->profile, collector->binary->dso,
			      collector->directories, &fd))
		return fail_memory(err);
	if (fd >= 0)
		return pack(collector, &file, fd, err);
	omissions = file.state == SOURCE_WITHHELD ? &collector->withheld : &collector->missing;
	if (!omissions->count++)
		omissions->first = path;
	return true;
}

static bool collect(struct source_collector *collector, struct symbolizer *symbolizer,
		    struct error *err)
{
	struct dwarf_sources sources = {};
	bool done = true;

	vec_each (index, &collector->binary->sites) {
		done = done &&
		       symbolizer_sources(symbolizer,
					  site_address(&collector->profile->sites.at[*index]),
					  &sources, err);
		vec_each (source, &sources)
			done = done && add_source(collector, source, err);
	}
	vec_free(&sources);
	return done;
}

static void tell_omissions(const struct source_collector *collector, struct omissions omissions,
			   const char *fate, const char *advice)
{
	if (omissions.count)
		tell_warning(collector->profile->trace.listener,
			     "%s: %s source file%s %s, such as %s%s",
			     collector->binary->record.path, say_count(omissions.count).text,
			     plural(omissions.count), fate, omissions.first, advice);
}

static bool add_sources_of(struct source_collector *collector, struct error *err)
{
	static const struct listener nobody; /* the naming has said all that this would */
	struct dso_files files = resolution_files(&collector->binary->resolution);
	struct symbolizer *symbolizer = symbolizer_open(&files, NAME_INLINES, &nobody, err);
	bool done = symbolizer && collect(collector, symbolizer, err);

	if (symbolizer)
		symbolizer_close(symbolizer);
	collector->packer->withheld += collector->withheld.count;
	tell_omissions(collector, collector->missing, "not found", "");
	tell_omissions(collector, collector->withheld, "withheld",
		       "\n  The binary came from outside, and no checksum proves them. If they are "
		       "its sources, name their directory with --source-dir DIR.");
	return done;
}

bool packer_add_sources(struct packer *packer, struct profile *profile,
			const struct strings *directories, struct error *err)
{
	vec_each (binary, &profile->trace.binaries) {
		AUTO(collector_free)
		struct source_collector collector = { .packer = packer,
						      .profile = profile,
						      .directories = directories,
						      .binary = *binary };

		if ((*binary)->sites.len && resolution_path(&(*binary)->resolution) &&
		    !add_sources_of(&collector, err))
			return false;
	}
	return true;
}
