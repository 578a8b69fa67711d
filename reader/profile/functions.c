#include "reader/profile/functions.h"

#include <inttypes.h>

#include "dso/symbolize/demangle.h"

/* A linker's name, taken apart. */
struct spelling {
	const char *name, *signature;
};

/* The functions of one name, in one dso and unit. */
struct family {
	const char *signature; /* the first that was seen */
	bool is_overloaded;
};

struct membership {
	struct family *family;
	struct spelling spelling;
};

struct finder {
	struct profile *profile;
	struct pool *strings;
	struct arena scratch;
	struct map spellings; /* by the linker's name */
	struct map namesakes; /* by name and dso, to the first such function */
	struct map names;     /* by name and dso, to a number */
	struct map families;  /* by that number and unit */
	struct map functions; /* by family and signature */
};

static void finder_free(struct finder *finder)
{
	arena_free(&finder->scratch);
	map_free(&finder->spellings);
	map_free(&finder->namesakes);
	map_free(&finder->names);
	map_free(&finder->families);
	map_free(&finder->functions);
}

static uint64_t key(const void *pointer)
{
	return (uintptr_t)pointer;
}

static bool spell_name(struct finder *finder, const char *linker_name, struct spelling *out)
{
	struct spelling *kept = map_get_pointer(&finder->spellings, key(linker_name), 0);
	AUTO_FREE char *name = kept ? NULL : name_plain(linker_name);
	AUTO_FREE char *signature = kept ? NULL : name_signature(linker_name);

	if (kept) {
		*out = *kept;
		return true;
	}
	if (!name || !signature)
		return false;
	out->name = pool_string(finder->strings, name);
	out->signature = pool_string(finder->strings, streq(name, signature) ? "" : signature);
	kept = arena_copy(&finder->scratch, out, sizeof(*out));
	return out->name && out->signature && kept &&
	       map_put_pointer(&finder->spellings, key(linker_name), 0, kept);
}

static bool spell(struct finder *finder, const struct inline_frame *frame, struct spelling *out)
{
	const struct site *site = &finder->profile->sites.at[frame->site];
	const struct binary *binary = site->binary;
	uint64_t address = frame->place.entry ?: site_address(site);
	char name[NAME_MAX + 32];

	if (*frame->place.function)
		return spell_name(finder, frame->place.function, out);
	if (binary->record.kind != OBJECT_ANONYMOUS && binary->record.kind != OBJECT_KERNEL)
		snprintf(name, sizeof(name), "%.255s+0x%" PRIx64, binary->dso->base_name, address);
	else
		snprintf(name, sizeof(name), "0x%" PRIx64, address);
	*out = (struct spelling){ .name = pool_string(finder->strings, name),
				  .signature = frame->place.function };
	return out->name;
}

static const struct dso *dso_of(const struct finder *finder, const struct inline_frame *frame)
{
	return finder->profile->sites.at[frame->site].binary->dso;
}

static struct family *find_family(struct finder *finder, const struct inline_frame *frame,
				  const char *name)
{
	uint64_t dso = key(dso_of(finder, frame));
	uintptr_t number = map_get(&finder->names, key(name), dso) ?: finder->names.len + 1;
	struct family *family = map_get_pointer(&finder->families, number, key(frame->place.unit));

	if (family)
		return family;
	family = arena_alloc(&finder->scratch, sizeof(*family));
	if (!family || !map_put(&finder->names, key(name), dso, number) ||
	    !map_put_pointer(&finder->families, number, key(frame->place.unit), family))
		return NULL;
	return family;
}

static const struct function *add_function(struct profile *profile, struct function model)
{
	struct function *function =
		arena_copy(&profile->trace.strings.arena, &model, sizeof(model));

	if (!function || !vec_push(&profile->functions, function))
		return NULL;
	function->index = profile->functions.len - 1;
	return function;
}

static bool list_folded(struct finder *finder, const char *rest, struct strings *out)
{
	AUTO(strings_free) struct strings names = {};
	AUTO(buffer_free) struct buffer text = {};

	if (!strstr(rest, NAME_SEPARATOR))
		return true;
	while (rest) {
		struct spelling spelling;
		const char *linker_name =
			pool_string(finder->strings, name_take_folded(&rest, &text));

		if (!linker_name || text.failed || !spell_name(finder, linker_name, &spelling) ||
		    ((!names.len || spelling.name != *vec_last(&names)) &&
		     !vec_push(&names, spelling.name)))
			return false;
	}
	out->at = arena_copy(&finder->strings->arena, names.at, names.len * sizeof(*names.at));
	out->len = names.len;
	return out->at;
}

/* DWARF gives an inlined static function no parameters: they count only if they tell two apart. */
static bool assign(struct finder *finder, struct inline_frame *frame, const struct family *family,
		   struct spelling spelling)
{
	const char *signature = family->is_overloaded ? spelling.signature :
				family->signature     ?:
							spelling.signature;
	struct function model = { .name = spelling.name,
				  .unit = frame->place.unit,
				  .signature = signature,
				  .detail = "",
				  .dso = dso_of(finder, frame),
				  .is_unnamed = !*frame->place.function };

	frame->function = map_get_pointer(&finder->functions, key(family), key(signature));
	if (frame->function)
		return true;
	if (!list_folded(finder, frame->place.function, &model.folded))
		return false;
	frame->function = add_function(finder->profile, model);
	return frame->function &&
	       map_put_pointer(&finder->functions, key(family), key(signature), frame->function);
}

static void tell_apart(struct function *function, const struct function *namesake)
{
	size_t len = strlen(function->name);

	if (function->unit != namesake->unit)
		function->detail = function->unit;
	else if (strncmp(function->signature, function->name, len) == 0)
		function->detail = function->signature + len;
	else
		function->detail = function->signature;
}

static bool find_namesakes(struct finder *finder)
{
	vec_each (each, &finder->profile->functions) {
		struct function *function = *each;
		struct function *first = map_get_pointer(&finder->namesakes, key(function->name),
							 key(function->dso));

		if (first) {
			tell_apart(function, first);
			tell_apart(first, function);
		} else if (!map_put_pointer(&finder->namesakes, key(function->name),
					    key(function->dso), function)) {
			return false;
		}
	}
	return true;
}

static bool add_cut(struct profile *profile)
{
	static const struct dso nowhere = { .name = "", .base_name = "" };
	const char *name = pool_string(&profile->trace.strings, "[cut]");

	profile->cut.place = PLACE_UNKNOWN;
	profile->cut.function = add_function(
		profile,
		(struct function){
			.name = name, .unit = "", .signature = "", .detail = "", .dso = &nowhere });
	return name && profile->cut.function;
}

bool profile_find_functions(struct profile *profile)
{
	AUTO(finder_free)
	struct finder finder = { .profile = profile, .strings = &profile->trace.strings };
	struct membership *members =
		arena_alloc(&finder.scratch, (profile->frames.len + 1) * sizeof(*members));

	if (!members || !add_cut(profile))
		return false;
	for (size_t i = 0; i < profile->frames.len; i++) {
		struct spelling *spelling = &members[i].spelling;
		struct family *family;

		if (!spell(&finder, &profile->frames.at[i], spelling))
			return false;
		members[i].family = family =
			find_family(&finder, &profile->frames.at[i], spelling->name);
		if (!family)
			return false;
		if (!*spelling->signature)
			continue;
		family->signature = family->signature ?: spelling->signature;
		family->is_overloaded |= family->signature != spelling->signature;
	}
	for (size_t i = 0; i < profile->frames.len; i++)
		if (!assign(&finder, &profile->frames.at[i], members[i].family,
			    members[i].spelling))
			return false;
	return find_namesakes(&finder);
}
