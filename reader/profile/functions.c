#include "reader/profile/functions.h"

#include <inttypes.h>

#include "dso/symbolize/demangle.h"
#include "reader/profile/libraries.h"

#define CODE_BLOCK (256 * MIB)

/* A linker's name, taken apart. */
struct function_name {
	const char *name, *signature;
};

/* The functions of one name, in one dso and unit. */
struct function_family {
	const char *signature;	/* the first that was seen */
	struct function *first; /* the one with that signature, or with none until there is one */
	bool is_overloaded;
};

struct family_member {
	struct function_family *family;
	struct function_name spelling;
};

void function_index_free(struct function_index *index)
{
	arena_free(&index->arena);
	map_free(&index->spellings);
	map_free(&index->namesakes);
	map_free(&index->names);
	map_free(&index->families);
	map_free(&index->functions);
	map_free(&index->blocks);
}

static uint64_t key(const void *pointer)
{
	return (uintptr_t)pointer;
}

static bool spell_name(struct function_index *index, const char *linker_name,
		       struct function_name *out)
{
	struct pool *strings = &index->profile->trace.strings;
	struct function_name *kept = map_get_pointer(&index->spellings, key(linker_name), 0);
	AUTO_FREE char *name = kept ? NULL : name_plain(linker_name);
	AUTO_FREE char *signature = kept ? NULL : name_signature(linker_name);

	if (kept) {
		*out = *kept;
		return true;
	}
	if (!name || !signature)
		return false;
	out->name = pool_string(strings, name);
	out->signature = pool_string(strings, streq(name, signature) ? "" : signature);
	kept = arena_copy(&index->arena, out, sizeof(*out));
	return out->name && out->signature && kept &&
	       map_put_pointer(&index->spellings, key(linker_name), 0, kept);
}

/* NULL unless the site is in generated code. */
static const struct range *find_region(struct function_index *index, const struct site *site)
{
	const struct object_record *record = &site->binary->record;

	if (record->kind != OBJECT_ANONYMOUS || streq(record->path, "[unknown]"))
		return NULL;
	return regions_find(&index->profile->trace.regions, site->offset) ?:
		       map_get_pointer(&index->blocks, site->offset / CODE_BLOCK, 0);
}

/* A rotated file or a part of a trace may lack a JIT's mappings. Near addresses stand for one. */
static bool span_unmapped_code(struct function_index *index)
{
	vec_each (site, &index->profile->sites) {
		struct range *span;

		if (!streq(site->binary->record.path, "[jit]") ||
		    regions_find(&index->profile->trace.regions, site->offset))
			continue;
		span = arena_intern(&index->arena, &index->blocks, site->offset / CODE_BLOCK, 0,
				    sizeof(*span));
		if (!span)
			return false;
		span->start = span->end ? MIN(span->start, site->offset) : site->offset;
		span->end = MAX(span->end, site->offset + 1);
	}
	return true;
}

static bool spell(struct function_index *index, const struct inline_frame *frame,
		  struct function_name *out)
{
	const struct site *site = &index->profile->sites.at[frame->site];
	const struct binary *binary = site->binary;
	uint64_t address = frame->place.entry ?: site_address(site);
	char name[NAME_MAX + 32];
	const struct range *region;

	if (*frame->place.function && binary_is_script(binary)) {
		*out = (struct function_name){ .name = frame->place.function, .signature = "" };
		return true;
	}
	if (*frame->place.function)
		return spell_name(index, frame->place.function, out);
	if ((index->merges_unknown && binary->record.kind != OBJECT_FILE) ||
	    (!address && binary->record.kind == OBJECT_ANONYMOUS))
		snprintf(name, sizeof(name), "[unknown]");
	else if ((region = find_region(index, site)) && region->end - region->start > 1)
		snprintf(name, sizeof(name), "0x%" PRIx64 "-0x%" PRIx64, region->start,
			 region->end);
	else if (binary->record.kind != OBJECT_ANONYMOUS && binary->record.kind != OBJECT_KERNEL)
		snprintf(name, sizeof(name), "%.255s+0x%" PRIx64, binary->dso->base_name, address);
	else
		snprintf(name, sizeof(name), "0x%" PRIx64, address);
	*out = (struct function_name){ .name = pool_string(&index->profile->trace.strings, name),
				       .signature = frame->place.function };
	return out->name;
}

static const struct dso *dso_of(const struct function_index *index,
				const struct inline_frame *frame)
{
	return index->profile->sites.at[frame->site].binary->dso;
}

static struct function_family *find_family(struct function_index *index,
					   const struct inline_frame *frame, const char *name)
{
	uintptr_t number = map_number(&index->names, key(name), key(dso_of(index, frame)));

	return number ? arena_intern(&index->arena, &index->families, number,
				     key(frame->place.unit), sizeof(struct function_family)) :
			NULL;
}

/* Every Python file has its <module>, and many have a <lambda>. */
static const char *label_of(struct pool *strings, const struct function *function)
{
	const struct dso *dso = function->dso;

	if (!dso_is_script(dso) || *function->name != '<')
		return function->name;
	return pool_string(strings, path_printf("%s [%s]", function->name, dso->name).text);
}

static struct function *add_function(struct profile *profile, struct function model)
{
	struct function *function =
		arena_copy(&profile->trace.strings.arena, &model, sizeof(model));

	if (!function || !(function->label = label_of(&profile->trace.strings, function)) ||
	    !vec_push(&profile->functions, function))
		return NULL;
	function->index = profile->functions.len - 1;
	return function;
}

static bool list_folded(struct function_index *index, const char *rest, struct strings *out)
{
	AUTO_VEC struct strings names = {};
	AUTO(buffer_free) struct buffer text = {};

	if (!strstr(rest, NAME_SEPARATOR))
		return true;
	while (rest) {
		struct function_name spelling;
		const char *linker_name =
			pool_string(&index->profile->trace.strings, name_take_folded(&rest, &text));

		if (!linker_name || text.failed || !spell_name(index, linker_name, &spelling) ||
		    ((!names.len || spelling.name != *vec_last(&names)) &&
		     !vec_push(&names, spelling.name)))
			return false;
	}
	out->at = arena_copy(&index->profile->trace.strings.arena, names.at,
			     names.len * sizeof(*names.at));
	out->len = names.len;
	return out->at;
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

static bool find_namesake(struct function_index *index, struct function *function)
{
	uint64_t name = key(function->name), dso = key(function->dso);
	struct function *first = map_get_pointer(&index->namesakes, name, dso);

	if (!first)
		return map_put_pointer(&index->namesakes, name, dso, function);
	tell_apart(function, first);
	tell_apart(first, function);
	return true;
}

/* DWARF gives an inlined static function no parameters: they count only if they tell two apart. */
static bool assign(struct function_index *index, struct inline_frame *frame,
		   struct family_member member)
{
	struct function_family *family = member.family;
	const char *signature = family->signature && !family->is_overloaded ?
					family->signature :
					member.spelling.signature;
	bool is_first = !family->signature || signature == family->signature;
	struct function *function =
		is_first ? family->first :
			   map_get_pointer(&index->functions, key(family), key(signature));
	struct function model = { .name = member.spelling.name,
				  .unit = frame->place.unit,
				  .signature = signature,
				  .detail = "",
				  .dso = dso_of(index, frame),
				  .is_unnamed = !*frame->place.function };

	if (!function) {
		model.is_system = function_is_of_system(&model, &frame->place);
		if (!list_folded(index, frame->place.function, &model.folded) ||
		    !(function = add_function(index->profile, model)) ||
		    !find_namesake(index, function))
			return false;
		if (is_first)
			family->first = function;
		else if (!map_put_pointer(&index->functions, key(family), key(signature), function))
			return false;
	}
	frame->function = function;
	return true;
}

static bool add_cut(struct profile *profile)
{
	static const struct dso nowhere = { .name = "", .base_name = "" };
	const char *name = pool_string(&profile->trace.strings, "[cut]");

	profile->cut.place = PLACE_UNKNOWN;
	profile->cut.function = add_function(profile, (struct function){ .name = name,
									 .unit = "",
									 .signature = "",
									 .detail = "",
									 .dso = &nowhere,
									 .is_system = true });
	return name && profile->cut.function;
}

static void note_signature(struct function_family *family, const char *signature)
{
	family->signature = family->signature ?: signature;
	family->is_overloaded |= family->signature != signature;
	if (family->first)
		family->first->signature = family->signature;
}

bool function_index_assign(struct function_index *index, struct profile *profile)
{
	AUTO(arena_free) struct arena scratch = {};
	struct family_member *members =
		arena_alloc(&scratch, (profile->frames.len + 1) * sizeof(*members));

	index->profile = profile;
	if (!members || (!profile->cut.function && !add_cut(profile)) || !span_unmapped_code(index))
		return false;
	for (size_t i = 0; i < profile->frames.len; i++) {
		struct function_name *spelling = &members[i].spelling;

		if (!spell(index, &profile->frames.at[i], spelling) ||
		    !(members[i].family =
			      find_family(index, &profile->frames.at[i], spelling->name)))
			return false;
		if (*spelling->signature)
			note_signature(members[i].family, spelling->signature);
	}
	for (size_t i = 0; i < profile->frames.len; i++)
		if (!assign(index, &profile->frames.at[i], members[i]))
			return false;
	return true;
}
