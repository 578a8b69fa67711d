#include "reader/profile/binaries.h"

#include "base/units.h"
#include "reader/profile/plumbing.h"

#define TAG_DIGITS 8

const char *path_tail(const char *path, size_t count)
{
	for (const char *at = path + strlen(path); at > path; at--)
		if (at[-1] == '/' && !--count)
			return at;
	return path;
}

bool binary_is_shown(const struct binary *binary)
{
	return binary->dso && binary->dso->binary == binary && !binary->dso->is_folded_away;
}

bool binary_is_file(const struct binary *binary)
{
	return binary->record.kind == OBJECT_FILE;
}

bool binary_is_python_library(const struct binary *binary)
{
	const char *path = binary->record.path;

	return binary_is_script(binary) &&
	       (strstr(path, "/lib/python") || strstr(path, "-packages/") ||
		starts_with(path, "<frozen "));
}

bool binary_is_missing(const struct binary *binary)
{
	return binary_is_file(binary) && binary->resolution.match == MATCH_NONE;
}

bool binary_has_unproven_names(const struct binary *binary)
{
	return binary->resolution.has_unproven_names ||
	       (binary->record.flags & OBJECT_UNPROVEN_NAMES);
}

/* The recorder restates an object when it has hashed and stored the file, or has failed to. */
static bool is_final(const struct identity *identity, bool is_unproven)
{
	return identity->cookies.content.len || is_unproven;
}

static bool is_stated_finally(const struct binary *binary)
{
	return is_final(&binary->record.identity, binary->record.flags & OBJECT_UNPROVEN);
}

/* The recorder also reads the kernel's table in the background, so its first names come late. */
bool binary_awaits_names(const struct binary *binary)
{
	if (binary->record.kind == OBJECT_KERNEL)
		return binary->record.base && !binary->symbols.len;
	return binary_is_missing(binary) && !is_stated_finally(binary);
}

static bool needs_resolving(const struct binary *binary)
{
	const struct dso_id *sought = &binary->resolution.wanted;

	return !binary->is_resolved || (binary_is_missing(binary) && is_stated_finally(binary) &&
					!is_final(&sought->identity, sought->unproven));
}

static bool resolve(struct profile *profile, struct binary *binary, const char *path,
		    bool with_debug, struct error *err)
{
	const struct object_record *record = &binary->record;
	struct dso_id wanted = { .path = path,
				 .identity = record->identity,
				 .loads = record->loads,
				 .unproven = record->flags & OBJECT_UNPROVEN,
				 .was_stored = record->flags & OBJECT_STORED };

	if (profile->trace.hosts.len < 2)
		wanted.machine = profile->trace.host.machine;
	wanted.trace_is_local = trace_is_local(profile->trace.input.fd);
	resolution_free(&binary->resolution);
	binary->is_resolved = true;
	if (record->flags & OBJECT_EMBEDDED)
		binary->resolution.match = MATCH_EMBEDDED;
	else if (binary_is_file(binary))
		return resolver_find(profile->resolver, &wanted, with_debug, &binary->resolution,
				     err);
	return true;
}

/* Of two copies that ran, the one that is left serves for both. */
static bool resolve_as_copy(struct profile *profile, struct binary *binary, struct error *err)
{
	vec_each (other, &profile->trace.binaries) {
		if (!resolution_path(&(*other)->resolution) ||
		    !cookie_equal(&(*other)->record.identity.cookies.content,
				  &binary->record.identity.cookies.content))
			continue;
		return resolve(profile, binary, (*other)->resolution.wanted.path, true, err);
	}
	return true;
}

/* A file that is mapped from two paths, or copied, is one file. */
static bool is_same_file(const struct binary *a, const struct binary *b)
{
	if (!binary_is_file(a) || !binary_is_file(b))
		return a->record.kind == b->record.kind && streq(a->record.path, b->record.path) &&
		       !cookie_contradicts(&a->record.identity.cookies.build_id,
					   &b->record.identity.cookies.build_id);
	return streq(path_base(a->record.path), path_base(b->record.path)) &&
	       cookie_equal(&a->record.identity.cookies.content,
			    &b->record.identity.cookies.content);
}

enum dso_tag {
	TAG_NONE,
	TAG_BUILD_ID,
	TAG_MTIME,
	TAG_NUMBER,
};

static struct path tagged_name(const struct dso *dso, enum dso_tag tag)
{
	const struct identity *identity = &dso->binary->record.identity;
	struct words date = say_date(identity->mtime_ns);

	if (tag == TAG_BUILD_ID && identity->cookies.build_id.len)
		return path_printf("%s#%.*s", dso->base_name, TAG_DIGITS,
				   cookie_hex(&identity->cookies.build_id).text);
	if ((tag == TAG_BUILD_ID || tag == TAG_MTIME) && identity->size)
		return path_printf("%s@%.10sT%.12s", dso->base_name, date.text, date.text + 11);
	if (tag == TAG_NUMBER)
		return path_printf("%s~%u", dso->base_name, (unsigned)dso->binary->record.id);
	return path_printf("%s", dso->base_name);
}

/* The dsos of one base name. */
struct dso_list {
	struct dso **at;
	size_t len, cap;
};

static void namesakes_free(struct map *namesakes)
{
	map_each (entry, namesakes) {
		vec_free((struct dso_list *)entry->value.pointer);
	}
	map_free(namesakes);
}

static bool is_unique(const struct dso_list *dsos, const struct dso *dso, enum dso_tag tag)
{
	vec_each (other, dsos)
		if (*other != dso &&
		    streq(tagged_name(*other, tag).text, tagged_name(dso, tag).text))
			return false;
	return true;
}

static struct dso_list *namesakes_of(struct map *namesakes, struct pool *pool,
				     const char *base_name)
{
	uintptr_t key = (uintptr_t)pool_string(pool, base_name);

	return key ? arena_intern(&pool->arena, namesakes, key, 0, sizeof(struct dso_list)) : NULL;
}

static bool add_dso(struct profile *profile, struct dso_list *dsos, struct binary *binary)
{
	struct dso *dso;

	if (binary->dso)
		return binary->dso->binary != binary || vec_push(dsos, binary->dso);
	vec_each (other, dsos) {
		if (is_same_file((*other)->binary, binary)) {
			binary->dso = *other;
			return true;
		}
	}
	binary->dso = dso = arena_alloc(&profile->trace.strings.arena, sizeof(*dso));
	if (!dso)
		return false;
	*dso = (struct dso){ .base_name = path_base(binary->record.path), .binary = binary };
	return vec_push(dsos, dso);
}

/* A package's own files are known by its folder, whether or not another package was sampled. */
static const char *script_name(const struct dso_list *dsos, const struct dso *dso)
{
	const char *path = dso->binary->record.path;
	size_t count = starts_with(path_base(path), "__") ? 2 : 1;
	const char *name = path_tail(path, count);

	vec_each (other, dsos)
		while (*other != dso && name != path &&
		       streq(name, path_tail((*other)->binary->record.path, count)))
			name = path_tail(path, ++count);
	return name;
}

static bool name_namesakes(struct profile *profile, const struct dso_list *dsos)
{
	vec_each (dso, dsos) {
		enum dso_tag tag = TAG_NONE;

		if (dso_is_script(*dso))
			(*dso)->base_name = script_name(dsos, *dso);
		while (!dso_is_script(*dso) && tag < TAG_NUMBER && !is_unique(dsos, *dso, tag))
			tag++;
		(*dso)->name = pool_string(&profile->trace.strings, tagged_name(*dso, tag).text);
		if (!(*dso)->name)
			return false;
	}
	return true;
}

/* Those that a live trace has had so far stay, though they may gain a tag. */
static bool name_dsos(struct profile *profile)
{
	AUTO(pool_free) struct pool pool = {};
	AUTO(namesakes_free) struct map namesakes = {};

	for (int is_new = 0; is_new <= 1; is_new++) {
		vec_each (each, &profile->trace.binaries) {
			struct binary *binary = *each;
			struct dso_list *dsos;

			if (is_new ? binary->dso || !binary->sites.len : !binary->dso)
				continue;
			dsos = namesakes_of(&namesakes, &pool, path_base(binary->record.path));
			if (!dsos || !add_dso(profile, dsos, binary))
				return false;
		}
	}
	map_each (entry, &namesakes)
		if (!name_namesakes(profile, entry->value.pointer))
			return false;
	return true;
}

bool profile_resolve(struct profile *profile, enum binary_scope scope, struct error *err)
{
	const struct input *input = &profile->trace.input;
	bool has_changed = false;

	if (!profile->resolver)
		profile->resolver = resolver_new(&profile->options->resolve,
						 input->is_bundle ? &input->bundle.files : NULL,
						 profile->trace.listener, err);
	if (!profile->resolver)
		return false;
	if (scope == BINARIES_SAMPLED && !plumbing_skip_sites(profile))
		return fail_memory(err);
	vec_each (each, &profile->trace.binaries) {
		struct binary *binary = *each;
		bool is_due =
			(binary->sites.len || scope == BINARIES_ALL) && needs_resolving(binary);

		has_changed |= is_due || (binary->sites.len && !binary->dso);
		if (is_due &&
		    !resolve(profile, binary, binary->record.path, binary->sites.len, err))
			return false;
	}
	if (!has_changed)
		return true;
	vec_each (binary, &profile->trace.binaries)
		if ((*binary)->sites.len && binary_is_missing(*binary) &&
		    !resolve_as_copy(profile, *binary, err))
			return false;
	return name_dsos(profile) || fail_memory(err);
}

bool profile_resolve_data(struct profile *profile, struct binary *binary, struct error *err)
{
	return binary->is_resolved || resolve(profile, binary, binary->record.path, true, err);
}

/* Names in the trace itself came from a JIT, or from a file whose owner the trace does not tell. */
static uid_t owner_of_symbols(const struct profile *profile, const struct binary *binary)
{
	const struct identity *identity = &binary->record.identity;
	struct stat status;

	if (!trace_is_local(profile->trace.input.fd))
		return OWNER_UNKNOWN;
	if (!binary_is_file(binary))
		return geteuid();
	if (stat(binary->record.path, &status) != 0 ||
	    timespec_ns(status.st_mtim) != identity->mtime_ns)
		return OWNER_UNKNOWN;
	return status.st_uid;
}

uid_t dso_owner(const struct profile *profile, const struct dso *dso)
{
	uid_t owner = geteuid();

	/* That several are one file is only the trace's word. */
	vec_each (each, &profile->trace.binaries) {
		const struct binary *binary = *each;

		if (binary->dso != dso)
			continue;
		if (binary->resolution.resolver)
			owner = owner_of_both(owner, resolution_owner(&binary->resolution));
		if (!binary->resolution.resolver || binary->symbols.len)
			owner = owner_of_both(owner, owner_of_symbols(profile, binary));
	}
	return owner;
}

static void warn_missing(const struct listener *listener, const struct binary *binary)
{
	const struct resolution *resolution = &binary->resolution;
	AUTO(buffer_free) struct buffer wanted = {};
	bool is_hopeless =
		resolution->wanted.unproven && !binary->record.identity.cookies.build_id.len;

	dso_id_describe(&resolution->wanted, &wanted);
	tell_warning(listener,
		     "%s: the file that ran was not found, so its frames stay addresses\n"
		     "  wanted: %s\n%s  %s",
		     binary->record.path, buffer_text(&wanted), buffer_text(&resolution->trail),
		     is_hopeless ?
			     "Link it with -Wl,--build-id and record again, or take the risk "
			     "with --trust-path." :
			     "If you have that very file, name its directory with --search DIR. "
			     "Otherwise record again.");
}

static bool has_only_path(const struct binary *binary)
{
	const struct object_record *record = &binary->record;

	/* Embedded names came from a file only if its segments came with them. */
	if ((record->flags & OBJECT_EMBEDDED) && !record->loads.len)
		return false;
	return binary_is_file(binary) && !record->identity.size &&
	       !record->identity.cookies.build_id.len && !(record->flags & OBJECT_UNPROVEN);
}

static void warn_by_path(const struct listener *listener, const struct binary *binary)
{
	if (!has_only_path(binary))
		tell_warning(listener,
			     "%s is not known to be the file that ran, and is used only because of "
			     "--trust-path; its names may be wrong",
			     binary->resolution.binary.path);
	else
		tell_warning(
			listener,
			"%s was found by its path alone, as the trace has no build-id or mtime "
			"for it; if it has changed since, its names are wrong",
			resolution_path(&binary->resolution) ?: binary->record.path);
}

static void warn_unproven(const struct listener *listener, const struct binary *binary)
{
	const struct resolution *resolution = &binary->resolution;
	const char *file = resolution_debug_path(resolution) ?: resolution_path(resolution);

	tell_warning(
		listener,
		"%s: its names are unproven, and may be those of another build\n"
		"  %s has no DWARF, so its build-id does not cover them, and no checksum ties it to the file that ran.\n"
		"  Build with -g, or link the debug file with objcopy --add-gnu-debuglink.",
		binary->record.path, file ?: "The file that they came from");
}

void profile_warn_of_binaries(const struct profile *profile)
{
	const struct listener *listener = profile->trace.listener;

	vec_each (each, &profile->trace.binaries) {
		struct binary *binary = *each;

		if (!binary_is_shown(binary) || binary->is_warned_of)
			continue;
		binary->is_warned_of = true;
		if (binary_is_missing(binary))
			warn_missing(listener, binary);
		/* Names that were embedded are no surer than the file that they came from. */
		else if (binary->resolution.match == MATCH_PATH || has_only_path(binary))
			warn_by_path(listener, binary);
		else if (binary_has_unproven_names(binary))
			warn_unproven(listener, binary);
		else if (binary->record.kind == OBJECT_KERNEL && !binary->record.base)
			tell_warning(
				listener,
				"the kernel's frames have no names, because its addresses were "
				"hidden from the recorder (kernel.kptr_restrict)");
	}
}
