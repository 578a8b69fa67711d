#include "reader/views/archive/contents.h"

#include "base/parking.h"
#include "base/units.h"
#include "dso/elf/hash.h"
#include "dso/store/store.h"
#include "reader/profile/source_file.h"
#include "reader/profile/vdso.h"

#define KEY_CHANGED "changed"
#define KEY_NEWER "newer"

struct companion_packer {
	struct packer *packer;
	struct binary *binary;
	struct cookies owner;
	struct error *err;
};

/* One that is missing has been warned of already, by the naming. */
static bool add_linked(void *context, const struct dwarf_link *link)
{
	const struct companion_packer *packing = context;
	struct binary *binary = packing->binary;
	struct key key = dwarf_link_key(link, &packing->owner);
	struct path package = path_printf("%s.dwp", binary->record.path), path;

	/* Only dwz's file has an id that is sure. Of the others, the symbolizer picks when it
	 * reads. */
	for (unsigned i = 0; !i || link->kind != DWARF_LINK_ALT; i++) {
		AUTO_CLOSE int fd = resolution_open_linked(&binary->resolution, link, i, &path);

		if (fd < 0)
			break;
		if (!packer_add(packing->packer, MEMBER_FILE, fd,
				*link->name ? link->name : package.text, key.text, packing->err))
			return false;
	}
	return true;
}

static bool hash_parked(int ticket, struct cookie *content)
{
	AUTO_CLOSE int fd = parked_open(ticket);

	return fd >= 0 && hash_content(fd, content);
}

static bool add_binary(struct packer *packer, struct binary *binary, struct error *err)
{
	const struct resolution *resolution = &binary->resolution;
	const struct object_record *record = &binary->record;
	struct companion_packer packing = {
		.packer = packer, .binary = binary, .owner = record->identity.cookies, .err = err
	};
	AUTO_CLOSE int richest = parked_open(resolution->debug.fd >= 0 ? resolution->debug.fd :
									 resolution->binary.fd);
	AUTO(elf_file_close) struct elf_file debug = {};

	/* If the trace has no hash, the file's own keeps its debug files from another's. */
	if (!packing.owner.content.len && resolution->binary.fd >= 0 &&
	    !hash_parked(resolution->binary.fd, &packing.owner.content))
		return fail_errno(err, "cannot read %s", resolution->binary.path);
	if (resolution->binary.fd >= 0 &&
	    !packer_add(packer, MEMBER_FILE, resolution->binary.fd, record->path,
			dso_id_key(&resolution->wanted).text, err))
		return false;
	if (resolution->debug.fd >= 0 &&
	    !packer_add(packer, MEMBER_FILE, resolution->debug.fd,
			path_printf("%s.debug", record->path).text,
			key_of(KEY_DEBUG, key_cookie(&packing.owner)).text, err))
		return false;
	if (!resolution->has_dwarf || !elf_file_open(&debug, richest, err))
		return true;
	error_set_memory(err);
	return dwarf_links_each(&debug, add_linked, &packing);
}

/* Its names are in the trace. Its code is for those who want to look at the instructions. */
static bool add_vdso(struct packer *packer, struct profile *profile, const struct binary *binary,
		     struct error *err)
{
	AUTO(resolution_free) struct resolution resolution = {};

	if (!profile_find_vdso(profile, binary, &resolution, err))
		return false;
	return resolution.binary.fd < 0 ||
	       packer_add(packer, MEMBER_FILE, resolution.binary.fd, "vdso",
			  dso_id_key(&resolution.wanted).text, err);
}

static bool has_trace(const struct packer *packer, const char *name)
{
	vec_each (member, &packer->manifest.members)
		if (member->kind == MEMBER_TRACE && streq(member->origin, name))
			return true;
	return false;
}

/* Two traces of one name, from two directories, must both be reachable. */
static struct path trace_name(const struct packer *packer, const char *wanted)
{
	struct path stem = path_printf("%.*s", NAME_MAX, wanted), name;

	for (char *colon; (colon = strchr(stem.text, ':'));)
		*colon = '_';
	name = stem;
	for (unsigned number = 2; has_trace(packer, name.text); number++)
		name = path_printf("%s.%u", stem.text, number);
	return name;
}

bool packer_add_profile(struct packer *packer, struct profile *profile, struct error *err)
{
	const struct input *input = &profile->trace.input;

	if (!packer_add(packer, MEMBER_TRACE, input->fd, trace_name(packer, input->trace_name).text,
			"", err))
		return false;
	vec_each (each, &profile->trace.binaries) {
		struct binary *binary = *each;

		/* One that is in no stack was looked for because it holds a lock. */
		if (binary->is_resolved && resolution_path(&binary->resolution) &&
		    !add_binary(packer, binary, err))
			return false;
		if (binary->record.kind == OBJECT_VDSO && !add_vdso(packer, profile, binary, err))
			return false;
	}
	return true;
}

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

	if (file->is_script && file->state != SOURCE_SAME) {
		tell_warning(listener, "%s %s since it ran, so its lines may have moved",
			     source->path,
			     file->state == SOURCE_CHANGED ? "has changed" : "may have changed");
		return file->state == SOURCE_CHANGED ? KEY_CHANGED : KEY_NEWER;
	}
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
	AUTO_VEC struct dwarf_sources sources = {};
	bool done = true;

	vec_each (index, &collector->binary->sites) {
		done = done &&
		       symbolizer_sources(symbolizer,
					  site_address(&collector->profile->sites.at[*index]),
					  &sources, err);
		vec_each (source, &sources)
			done = done && add_source(collector, source, err);
	}
	return done;
}

static void tell_omissions(const struct source_collector *collector, const char *whose,
			   struct omissions omissions, const char *fate, const char *advice)
{
	if (omissions.count)
		tell_warning(collector->profile->trace.listener, "%s: %s %s, such as %s%s", whose,
			     say_counted(omissions.count, "source file").text, fate,
			     omissions.first, advice);
}

static bool add_sources_of(struct source_collector *collector, struct error *err)
{
	struct dso_files files = resolution_files(&collector->binary->resolution);
	struct symbolizer *symbolizer =
		symbolizer_open(&files, NAME_INLINES, &silent_listener, err);
	bool done = symbolizer && collect(collector, symbolizer, err);

	symbolizer_close(symbolizer);
	collector->packer->withheld += collector->withheld.count;
	tell_omissions(collector, collector->binary->record.path, collector->missing, "not found",
		       "");
	tell_omissions(collector, collector->binary->record.path, collector->withheld, "withheld",
		       "\n  The binary came from outside, and no checksum proves them. If they are "
		       "its sources, name their directory with --source-dir DIR.");
	return done;
}

/* Those such as <string> and [python] never were files. */
static bool add_scripts(struct source_collector *collector, struct error *err)
{
	vec_each (binary, &collector->profile->trace.binaries) {
		struct dwarf_source source = { .path = (*binary)->record.path };

		collector->binary = *binary;
		if ((*binary)->sites.len && binary_is_script(*binary) &&
		    !strchr("<[", *source.path) && !add_source(collector, &source, err))
			return false;
	}
	collector->packer->withheld += collector->withheld.count;
	tell_omissions(collector, "Python", collector->missing, "not found", "");
	tell_omissions(
		collector, "Python", collector->withheld, "withheld",
		"\n  The trace came from outside. If they are its sources, name their directory with --source-dir DIR.");
	return true;
}

bool packer_add_sources(struct packer *packer, struct profile *profile,
			const struct strings *directories, struct error *err)
{
	AUTO(collector_free)
	struct source_collector scripts = { .packer = packer,
					    .profile = profile,
					    .directories = directories };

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
	return add_scripts(&scripts, err);
}
