/* What DWARF calls a function. */
#include "dso/symbolize/debug_info.h"

#include <dwarf.h>
#include <xxhash.h>

#include "base/io.h"
#include "dso/dwarf/siblings.h"
#include "dso/symbolize/demangle.h"

/* Bounds for damaged files, far above what compilers write. */
#define LONGEST_CHAIN 16
#define DEEPEST_QUALIFIER 64

/* What a function's DIE says, together with the DIEs that it completes. */
struct die_facts {
	const char *name, *linkage_name;
	Dwarf_Die declaration; /* the last of them: it stands within its class or namespace */
	Dwarf_Die definition;  /* the first that names a file, if any does */
	bool is_external;
};

struct die_member {
	struct range range; /* in memory, of the DIE and its descendants */
	Dwarf_Die die;
};

struct die_members {
	struct die_member *at;
	size_t len, cap;
};

struct qualifier {
	struct debug_info *info;
	const struct dwarf_unit *unit;
	struct buffer text;
	bool is_nested; /* within another function, or a type with no name */
	Dwarf_Die type; /* the innermost around it, if any is */
};

static struct die_facts gather(const struct dwarf_unit *unit, Dwarf_Die die)
{
	struct die_facts facts = {};

	for (unsigned i = 0; i < LONGEST_CHAIN; i++) {
		facts.declaration = die;
		facts.is_external |= dwarf_hasattr(&die, DW_AT_external);
		if (!facts.name)
			facts.name = die_string(unit->split, &die, DW_AT_name);
		if (!facts.linkage_name)
			facts.linkage_name = die_string(unit->split, &die, DW_AT_linkage_name);
		if (!facts.linkage_name)
			facts.linkage_name = die_string(unit->split, &die, DW_AT_MIPS_linkage_name);
		if (!facts.definition.addr && dwarf_hasattr(&die, DW_AT_decl_file))
			facts.definition = die;
		if (!die_follow(&die, DW_AT_abstract_origin, &die) &&
		    !die_follow(&die, DW_AT_specification, &die))
			break;
	}
	return facts;
}

static bool may_hold_functions(int tag)
{
	return tag == DW_TAG_namespace || tag == DW_TAG_class_type ||
	       tag == DW_TAG_structure_type || tag == DW_TAG_union_type ||
	       tag == DW_TAG_subprogram || tag == DW_TAG_lexical_block;
}

static const struct die_members *members_of(struct debug_info *info, Dwarf_Die *parent)
{
	struct die_members *members = map_get_pointer(&info->members, (uintptr_t)parent->addr, 0);
	struct dso_module *mod = info->units.mod;
	Dwarf_Die die;

	if (members)
		return members;
	members = module_new_in(mod, &info->members, (uintptr_t)parent->addr, 0, sizeof(*members));
	if (!members)
		return NULL;
	die_each_child (&die, parent) {
		struct die_member member = {
			.range = { .start = (uintptr_t)die.addr, .end = UINT64_MAX }, .die = die
		};

		if (members->len && vec_last(members)->range.end == UINT64_MAX)
			vec_last(members)->range.end = member.range.start;
		if (may_hold_functions(dwarf_tag(&die)) && dwarf_haschildren(&die) > 0 &&
		    !module_push(mod, members, member))
			return NULL;
	}
	return members;
}

static Dwarf_Die spell_within(struct qualifier *qualifier, Dwarf_Die *die, unsigned depth);

static unsigned number_of(const struct qualifier *qualifier, Dwarf_Die *scope, Dwarf_Die *die)
{
	return scope->addr ? siblings_number(qualifier->unit, scope, die) : 0;
}

static void spell_name(struct qualifier *qualifier, const char *name, unsigned number)
{
	if (number)
		buffer_printf(&qualifier->text, "%s#%u::", name, number);
	else
		buffer_printf(&qualifier->text, "%s::", name);
}

static void spell_function(struct qualifier *qualifier, Dwarf_Die *die, unsigned depth)
{
	struct die_facts facts = gather(qualifier->unit, *die);
	AUTO_FREE char *signature = facts.linkage_name ? name_signature(facts.linkage_name) : NULL;
	Dwarf_Die scope;

	qualifier->is_nested = true;
	if (facts.linkage_name) {
		qualifier->text.failed |= !signature;
		spell_name(qualifier, signature ?: "", 0);
		return;
	}
	scope = spell_within(qualifier, &facts.declaration, depth);
	spell_name(qualifier, facts.name ?: "{unnamed}",
		   number_of(qualifier, &scope, &facts.declaration));
}

static void spell_scope(struct qualifier *qualifier, Dwarf_Die *outer, Dwarf_Die *die)
{
	const char *name = gather(qualifier->unit, *die).name;
	unsigned number = 0;

	if (dwarf_tag(die) == DW_TAG_namespace) {
		spell_name(qualifier, name ?: "(anonymous namespace)", 0);
		return;
	}
	qualifier->type = *die;
	qualifier->is_nested |= !name;
	if (qualifier->is_nested)
		number = number_of(qualifier, outer, die);
	if (name)
		spell_name(qualifier, name, number);
	else
		buffer_printf(&qualifier->text, "{%s#%u}::", unnamed_kind(qualifier->unit, die),
			      number);
}

/*
 * Writes "space::type::" for what lies around `die`, and returns the innermost of those. A DIE does
 * not know its parent.
 */
static Dwarf_Die spell_within(struct qualifier *qualifier, Dwarf_Die *die, unsigned depth)
{
	Dwarf_Die path[DEEPEST_QUALIFIER], parent;
	size_t len = 1, first = 1;

	if (depth >= LONGEST_CHAIN || !dwarf_diecu(die, &parent, NULL, NULL))
		return (Dwarf_Die){};
	path[0] = parent;
	for (size_t level = len; level < ARRAY_SIZE(path); level++) {
		const struct die_members *members = members_of(qualifier->info, &parent);
		const struct die_member *member =
			members ? ranges_find(members, (uintptr_t)die->addr) : NULL;

		if (!member || member->die.addr == die->addr)
			break;
		parent = member->die;
		if (dwarf_tag(&parent) != DW_TAG_lexical_block)
			path[len++] = parent;
		if (dwarf_tag(&parent) == DW_TAG_subprogram)
			first = len;
	}
	/* The innermost function's own name says all that lies around it. */
	if (first > 1)
		spell_function(qualifier, &path[first - 1], depth + 1);
	for (size_t i = first; i < len; i++)
		spell_scope(qualifier, &path[i - 1], &path[i]);
	return path[len - 1];
}

/* The symbol of the unit's out-of-line copy of a function, if it has one. */
static const struct code_symbol *own_symbol(struct debug_info *info, struct dwarf_unit *unit,
					    const Dwarf_Die *origin, bool is_nested)
{
	uint64_t address = scopes_copy_of(unit, origin, is_nested);

	if (!address || scopes_starting_at(unit, address).len > 1)
		return NULL;
	return symbols_covering(info->symbols, address);
}

/* Whether all the symbols at that place may be the function's. Else code was folded there. */
static bool is_only_name(struct debug_info *info, const struct code_symbol *symbol,
			 const char *name)
{
	struct symbol_span all = symbols_beside(info->symbols, symbol);
	AUTO_FREE char *signature = name_signature(symbol->name);

	if (!module_check(info->units.mod, signature) || !name_is_mangled(symbol->name) ||
	    !memmem(signature, strlen(signature), name, strcspn(name, "< ")))
		return false;
	vec_each (other, &all) {
		AUTO_FREE char *others = other == symbol ? NULL : name_signature(other->name);

		if (others && !streq(others, signature))
			return false;
	}
	return true;
}

/*
 * gcc gives no linkage name to private C++ functions, and spells template arguments and lambdas
 * otherwise than the demangler does. So a symbol is preferred.
 */
static const char *scoped_name(struct debug_info *info, struct dwarf_unit *unit, Dwarf_Die *origin,
			       struct die_facts *facts)
{
	struct qualifier qualifier = { .info = info, .unit = unit };
	Dwarf_Die scope = spell_within(&qualifier, &facts->declaration, 0);
	struct dso_module *mod = info->units.mod;
	const struct code_symbol *symbol = own_symbol(info, unit, origin, qualifier.is_nested);
	const char *name;

	if (symbol && is_only_name(info, symbol, facts->name)) {
		name = symbols_describe(info->symbols, symbol).function;
	} else {
		unsigned number =
			facts->is_external ? 0 : number_of(&qualifier, &scope, &facts->declaration);

		buffer_printf(&qualifier.text, "%s", facts->name);
		if (number)
			buffer_printf(&qualifier.text, NAME_OVERLOAD "%u", number);
		name = module_printf(mod, "%s", buffer_text(&qualifier.text));
	}
	/* Only its type says where a lambda is. */
	if (!facts->definition.addr && qualifier.type.addr)
		facts->definition = qualifier.type;
	module_check(mod, !qualifier.text.failed);
	buffer_free(&qualifier.text);
	return name ?: "";
}

/* The number of the next closure or async body in a path, or NULL. Generics are not looked into. */
static const char *next_closure_number(const char *path)
{
	while (*(path += strcspn(path, "{<")) == '{') {
		bool is_closure = !starts_with(path, "{impl#") && !starts_with(path, "{const");

		path += strcspn(path, "#");
		if (is_closure && *path)
			return path + 1;
	}
	return NULL;
}

/* Rust's older symbols call each closure {{closure}}. DWARF numbers them, as the newer ones do. */
static const char *rust_closure_name(struct debug_info *info, struct dwarf_unit *unit,
				     struct die_facts *facts)
{
	struct qualifier qualifier = { .info = info, .unit = unit };
	AUTO_FREE char *plain = name_plain(facts->linkage_name);
	AUTO(buffer_free) struct buffer out = {};
	const char *rest = plain ?: "", *number, *at;
	bool is_matched;

	spell_within(&qualifier, &facts->declaration, 0);
	buffer_printf(&qualifier.text, "%s", facts->name ?: "");
	number = next_closure_number(buffer_text(&qualifier.text));
	for (; (at = strstr(rest, NAME_RUST_CLOSURE)) && number;
	     number = next_closure_number(number)) {
		buffer_printf(&out, "%.*s{closure#%lu}", (int)(at - rest), rest,
			      strtoul(number, NULL, 10));
		rest = at + strlen(NAME_RUST_CLOSURE);
	}
	is_matched = out.len && !at && !number;
	buffer_printf(&out, "%s", rest);
	module_check(info->units.mod, plain && !out.failed && !qualifier.text.failed);
	buffer_free(&qualifier.text);
	return is_matched ? module_printf(info->units.mod, "%s", buffer_text(&out)) : NULL;
}

/* The unit that declares a function knows its language, unless dwz made that unit. */
static uint64_t language_of(struct dwarf_unit *unit, Dwarf_Die *die)
{
	uint64_t language = die_number(&unit->die, DW_AT_language, 0);
	Dwarf_Die own_unit;

	if (die->cu == unit->die.cu || !dwarf_diecu(die, &own_unit, NULL, NULL))
		return language;
	return die_number(&own_unit, DW_AT_language, language);
}

static bool has_scoped_names(uint64_t language)
{
	return language != DW_LANG_C89 && language != DW_LANG_C && language != DW_LANG_C99 &&
	       language != DW_LANG_C11 && language != DW_LANG_Go &&
	       language != DW_LANG_Mips_Assembler;
}

static const char *choose_name(struct debug_info *info, struct dwarf_unit *unit, Dwarf_Die *origin,
			       struct die_facts *facts)
{
	const char *name = facts->linkage_name ?: facts->name, *outer;
	const struct code_symbol *symbol;
	uint64_t language;

	if (!name || name_is_mangled(name))
		return name ?: "";
	language = language_of(unit, &facts->declaration);
	if (language == DW_LANG_Ada83 || language == DW_LANG_Ada95)
		return module_printf(info->units.mod, "%s" NAME_ADA, name) ?: "";
	if (!facts->linkage_name && has_scoped_names(language))
		return scoped_name(info, unit, origin, facts);
	symbol = own_symbol(info, unit, origin, false);
	outer = symbol ? symbols_describe(info->symbols, symbol).function : NULL;
	if (outer && name_is_inner_alias(name, outer))
		return outer;
	/* glibc renames what it calls itself, so as to bypass the PLT. */
	return starts_with(name, "__GI_") ? name + strlen("__GI_") : name;
}

static const char *choose_unit(struct debug_info *info, struct dwarf_unit *unit,
			       struct die_facts *facts)
{
	uint64_t language = language_of(unit, &facts->declaration);

	const char *file;
	size_t number;

	/* The names of Rust and Go are whole paths, which no two functions share. */
	if (facts->is_external || language == DW_LANG_Rust || language == DW_LANG_Go)
		return "";
	if (!facts->definition.addr || !facts->name)
		return NULL;
	file = path_base(unit_file(unit, &facts->definition, DW_AT_decl_file));
	number = symbols_count_units(info->symbols, file) > 1 ?
			 units_number(unit->all, &facts->definition, file) :
			 0;
	if (number > 1)
		return module_printf(unit->all->mod, "%s#%zu", file, number);
	return *file ? file : NULL;
}

static const struct die_function *describe(struct debug_info *info, struct dwarf_unit *unit,
					   Dwarf_Die origin)
{
	struct die_function *function =
		map_get_pointer(&info->by_origin, (uintptr_t)unit, (uintptr_t)origin.addr);
	struct dso_module *mod = info->units.mod;
	struct die_facts facts;

	if (function)
		return function;
	function = module_new_in(mod, &info->by_origin, (uintptr_t)unit, (uintptr_t)origin.addr,
				 sizeof(*function));
	if (!function)
		return NULL;
	facts = gather(unit, origin);
	if (facts.linkage_name && strstr(facts.linkage_name, "$u7b$$u7b$closure"))
		function->name = rust_closure_name(info, unit, &facts);
	function->beats_symbol = function->name;
	function->name = function->name ?: choose_name(info, unit, &origin, &facts);
	function->unit = choose_unit(info, unit, &facts);

	return function;
}

const struct die_function *debug_info_function(struct debug_info *info, struct dwarf_unit *unit,
					       struct die_scope *scope)
{
	static const struct die_function unknown = { .name = "" };

	if (!scope->function)
		scope->function = describe(info, unit, die_origin(scope->die));
	return scope->function ?: &unknown;
}

/* Only gcc is asked, which puts definitions at the top of their unit. */
static bool list_definitions(struct debug_info *info, struct dwarf_unit *unit)
{
	Dwarf_Die die;

	die_each_child (&die, &unit->die) {
		struct die_facts facts;
		const char *name;

		if (dwarf_tag(&die) != DW_TAG_subprogram || dwarf_hasattr(&die, DW_AT_declaration))
			continue;
		facts = gather(unit, die);
		name = facts.linkage_name ?: facts.name;
		if (name &&
		    !map_put(&info->defined, (uintptr_t)unit, XXH3_64bits(name, strlen(name)), 1))
			return false;
	}
	return map_put(&info->defined, (uintptr_t)unit, 0, 1);
}

bool debug_info_defines(struct debug_info *info, struct dwarf_unit *unit, const char *linker_name)
{
	if (!map_get(&info->defined, (uintptr_t)unit, 0))
		module_check(info->units.mod, list_definitions(info, unit));
	return map_get(&info->defined, (uintptr_t)unit,
		       XXH3_64bits(linker_name, name_stem_length(linker_name)));
}

void debug_info_free(struct debug_info *info)
{
	map_each (entry, &info->members)
		vec_free((struct die_members *)entry->value.pointer);
	map_free(&info->members);
	map_free(&info->by_origin);
	map_free(&info->defined);
	units_close(&info->units);
}
