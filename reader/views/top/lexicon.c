#include "reader/views/top/lexicon.h"

#include <inttypes.h>

#include "base/parking.h"
#include "dso/symbolize/demangle.h"
#include "reader/profile/binaries.h"

struct module {
	struct binary *binary;
	struct top_entry *dso;
	struct symbolizer *symbolizer;
	size_t sorted_symbols;
	bool is_settled, has_file;
};

struct known_function {
	struct top_entry entry;
	const char *unit, *signature; /* pooled; the signature is the name if it is not known */
	struct known_function *namesake;
};

bool lexicon_expect(struct lexicon *lexicon, uint32_t object)
{
	struct module *module;

	if (map_get(&lexicon->modules, object, 0))
		return true;
	module = arena_alloc(&lexicon->strings.arena, sizeof(*module));
	if (!module || !(module->binary = trace_binary(&lexicon->profile->trace, object)) ||
	    !map_put_pointer(&lexicon->modules, object, 0, module))
		return false;
	if (!binary_is_file(module->binary) && module->binary->record.kind != OBJECT_KERNEL)
		return true;
	lexicon->needs_resolving = true;
	/* To have a site is what makes a binary count as sampled. */
	return vec_push(&module->binary->sites, 0);
}

/* The recorder restates an object when it has hashed and stored the file, or has failed to. */
static bool is_final(const struct object_record *record)
{
	return record->identity.cookies.content.len || (record->flags & OBJECT_UNPROVEN);
}

/* The recorder reads the kernel's table in the background, so its first names come late. */
static bool awaits_symbols(const struct binary *binary)
{
	return binary->record.kind == OBJECT_KERNEL && binary->record.base && !binary->symbols.len;
}

static struct top_entry *find_dso(struct lexicon *lexicon, const struct binary *binary)
{
	const char *name =
		pool_string(&lexicon->strings,
			    binary->dso ? binary->dso->name : path_base(binary->record.path));
	struct top_entry *dso = map_get_pointer(&lexicon->dsos, (uintptr_t)name, 0);

	if (dso || !name)
		return dso;
	dso = arena_copy(
		&lexicon->strings.arena,
		&(struct top_entry){
			.row = { .group = GROUP_DSO, .name = name, .home = "", .unit = "" } },
		sizeof(*dso));
	return dso && map_put_pointer(&lexicon->dsos, (uintptr_t)name, 0, dso) ? dso : NULL;
}

static bool settle(struct lexicon *lexicon, struct module *module, struct error *err)
{
	module->dso = find_dso(lexicon, module->binary);
	module->is_settled =
		!binary_is_missing(module->binary) || is_final(&module->binary->record);
	module->has_file = resolution_path(&module->binary->resolution);
	return module->dso || fail_memory(err);
}

/* A symbolizer takes descriptors, so of those whose files had to be parked only the latest is kept.
 */
static bool open_symbolizer(struct lexicon *lexicon, struct module *module, struct error *err)
{
	const struct profile *profile = lexicon->profile;
	struct dso_files files = resolution_files(&module->binary->resolution);

	if (is_parked(files.binary) || is_parked(files.debug)) {
		if (lexicon->unparked) {
			symbolizer_close(lexicon->unparked->symbolizer);
			lexicon->unparked->symbolizer = NULL;
		}
		lexicon->unparked = module;
	}
	module->symbolizer =
		symbolizer_open(&files, profile->options->no_inline ? NAME_FUNCTIONS : NAME_INLINES,
				profile->trace.listener, err);
	return module->symbolizer;
}

bool lexicon_prepare(struct lexicon *lexicon, struct error *err)
{
	map_each (entry, &lexicon->modules) {
		struct module *module = entry->value.pointer;
		struct binary *binary = module->binary;

		if (module->sorted_symbols != binary->symbols.len)
			vec_sort(&binary->symbols, range_compare);
		module->sorted_symbols = binary->symbols.len;
		if (!module->is_settled && binary->is_resolved && is_final(&binary->record)) {
			resolution_free(&binary->resolution);
			binary->is_resolved = false;
			lexicon->needs_resolving = true;
		}
	}
	if (lexicon->needs_resolving && !profile_resolve(lexicon->profile, BINARIES_SAMPLED, err))
		return false;
	lexicon->needs_resolving = false;
	lexicon->unsettled = 0;
	map_each (entry, &lexicon->modules) {
		struct module *module = entry->value.pointer;

		if (!module->is_settled && !settle(lexicon, module, err))
			return false;
		lexicon->unsettled += !module->is_settled || awaits_symbols(module->binary);
	}
	return true;
}

static const char *spell(struct lexicon *lexicon, const char *linker_name, bool is_signature)
{
	const char *key = pool_string(&lexicon->strings, linker_name);
	const char *name = map_get_pointer(&lexicon->spellings, (uintptr_t)key, is_signature);
	AUTO_FREE char *text = NULL;

	if (name || !key)
		return name;
	text = is_signature ? name_signature(linker_name) : name_plain(linker_name);
	name = text ? pool_string(&lexicon->strings, text) : NULL;
	return name && map_put_pointer(&lexicon->spellings, (uintptr_t)key, is_signature, name) ?
		       name :
		       NULL;
}

/* Addresses outside of files are without number, and say nothing: they make one row. */
static const char *name_place(struct lexicon *lexicon, const struct site *site,
			      const struct place *place)
{
	if (*place->function)
		return spell(lexicon, place->function, false);
	if (!binary_is_file(site->binary))
		return pool_string(&lexicon->strings, "[unknown]");
	return pool_string(&lexicon->strings,
			   path_printf("%.255s+0x%" PRIx64, path_base(site->binary->record.path),
				       place->entry ?: site_address(site))
				   .text);
}

/* The table shows the unit of a namesake. For an overload its parameters take that place. */
static void show_parameters(struct known_function *function)
{
	struct top_row *row = &function->entry.row;

	row->unit = function->signature +
		    (starts_with(function->signature, row->name) ? strlen(row->name) : 0);
}

static bool push_function(struct lexicon *lexicon, struct top_entry *dso, const struct site *site,
			  const struct place *place)
{
	const char *name = name_place(lexicon, site, place);
	const char *signature = *place->function ? spell(lexicon, place->function, true) : name;
	const char *unit = pool_string(&lexicon->strings, place->unit);
	struct known_function *first =
		map_get_pointer(&lexicon->functions, (uintptr_t)dso, (uintptr_t)name);
	struct known_function *function, *overload = NULL;

	if (!name || !signature || !unit)
		return false;
	for (function = first; function; function = function->namesake) {
		if (function->unit != unit)
			continue;
		if (function->signature == name)
			function->signature = signature;
		if (signature == function->signature || signature == name)
			return vec_push(&lexicon->scratch, &function->entry);
		overload = function;
	}
	function = arena_alloc(&lexicon->strings.arena, sizeof(*function));
	if (!function)
		return false;
	*function = (struct known_function){
		.entry.row = { .group = GROUP_FUNCTION,
			       .name = name,
			       .home = dso->row.name,
			       .unit = unit },
		.unit = unit,
		.signature = signature,
		.namesake = first,
	};
	if (overload) {
		show_parameters(overload);
		show_parameters(function);
	}
	return map_put_pointer(&lexicon->functions, (uintptr_t)dso, (uintptr_t)name, function) &&
	       vec_push(&lexicon->scratch, &function->entry);
}

static bool name_site(struct lexicon *lexicon, struct module *module, uint64_t offset,
		      struct error *err)
{
	const struct site site = { .binary = module->binary, .offset = offset };
	const struct symbol *symbol = ranges_find(&site.binary->symbols, offset);
	const struct place *places = symbol ? symbol->places : NULL;
	size_t depth = symbol ? symbol->depth : 0;
	uint64_t address;

	if (module->has_file && loads_address(site.binary->resolution.loads, offset, &address)) {
		if ((!module->symbolizer && !open_symbolizer(lexicon, module, err)) ||
		    !symbolizer_lookup(module->symbolizer, address, &lexicon->places, err))
			return false;
		places = lexicon->places.at;
		depth = lexicon->places.len;
	}
	lexicon->scratch.len = 0;
	if (!depth)
		return push_function(lexicon, module->dso, &site, &PLACE_UNKNOWN) ||
		       fail_memory(err);
	for (size_t i = 0; i < (lexicon->profile->options->no_inline ? 1 : depth); i++)
		if (!push_function(lexicon, module->dso, &site, &places[i]))
			return fail_memory(err);
	return true;
}

static bool remember(struct lexicon *lexicon, const struct frame *frame, struct meaning meaning)
{
	struct arena *arena = &lexicon->strings.arena;
	const struct meaning *kept;

	meaning.functions =
		arena_copy(arena, meaning.functions, meaning.depth * sizeof(struct top_entry *));
	kept = arena_copy(arena, &meaning, sizeof(meaning));
	return meaning.functions && kept &&
	       map_put_pointer(&lexicon->sites, frame->object, frame_site(frame), kept);
}

bool lexicon_look_up(struct lexicon *lexicon, const struct frame *frame, struct meaning *out,
		     struct error *err)
{
	const struct meaning *known =
		map_get_pointer(&lexicon->sites, frame->object, frame_site(frame));
	struct module *module;

	if (known) {
		*out = *known;
		return true;
	}
	module = map_get_pointer(&lexicon->modules, frame->object, 0);
	if (!name_site(lexicon, module, frame_site(frame), err))
		return false;
	*out = (struct meaning){ .dso = module->dso,
				 .functions = lexicon->scratch.at,
				 .depth = lexicon->scratch.len };
	/* What a file says is slow to find and stays true. The trace may yet bring more symbols. */
	return !module->has_file || remember(lexicon, frame, *out) || fail_memory(err);
}

void lexicon_free(struct lexicon *lexicon)
{
	map_each (entry, &lexicon->modules) {
		const struct module *module = entry->value.pointer;

		if (module->symbolizer)
			symbolizer_close(module->symbolizer);
	}
	map_free(&lexicon->modules);
	map_free(&lexicon->dsos);
	map_free(&lexicon->functions);
	map_free(&lexicon->spellings);
	map_free(&lexicon->sites);
	pool_free(&lexicon->strings);
	vec_free(&lexicon->places);
	vec_free(&lexicon->scratch);
}
