#include "dso/names/functions.h"

#include <dwarf.h>

#include "base/io.h"
#include "dso/names/demangle.h"

/* Bounds for damaged files, far above what compilers write. */
#define LONGEST_CHAIN 16
#define DEEPEST_QUALIFIER 64

/* What a function's DIE says, together with the DIEs that it completes. */
struct facts {
	const char *name, *linkage_name;
	Dwarf_Die declaration; /* the last of them: it stands within its class or namespace */
	Dwarf_Die definition;  /* the first that names a file, if any does */
	bool is_external;
};

struct member {
	struct range range; /* in memory, of the DIE and its descendants */
	Dwarf_Die die;
};

struct members {
	struct member *at;
	size_t len, cap;
};

struct qualifier {
	struct functions *functions;
	const struct unit *unit;
	struct buffer text;
	bool is_nested; /* within another function */
};

static struct workspace *work_of(const struct functions *functions)
{
	return functions->scopes->units->work;
}

static struct facts gather(const struct unit *unit, Dwarf_Die die)
{
	struct facts facts = { 0 };

	for (unsigned i = 0; i < LONGEST_CHAIN; i++) {
		facts.declaration = die;
		facts.is_external |= dwarf_hasattr(&die, DW_AT_external);
		if (!facts.name)
			facts.name = die_string(unit->tables, &die, DW_AT_name);
		if (!facts.linkage_name)
			facts.linkage_name = die_string(unit->tables, &die, DW_AT_linkage_name);
		if (!facts.linkage_name)
			facts.linkage_name =
				die_string(unit->tables, &die, DW_AT_MIPS_linkage_name);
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

static const struct members *members_of(struct functions *functions, Dwarf_Die *parent)
{
	struct members *members = map_get_pointer(&functions->members, (uintptr_t)parent->addr, 0);
	struct workspace *work = work_of(functions);
	Dwarf_Die die;

	if (members)
		return members;
	members = workspace_new(work, struct members);
	if (!members ||
	    !workspace_check(work, map_put_pointer(&functions->members, (uintptr_t)parent->addr, 0,
						   members)))
		return NULL;
	die_each_child (&die, parent) {
		struct member member = { { (uintptr_t)die.addr, UINT64_MAX }, die };

		if (members->len && vec_last(members)->range.end == UINT64_MAX)
			vec_last(members)->range.end = member.range.start;
		if (may_hold_functions(dwarf_tag(&die)) && dwarf_haschildren(&die) > 0 &&
		    !workspace_push(work, members, member))
			return NULL;
	}
	return members;
}

static void spell_within(struct qualifier *qualifier, Dwarf_Die *die, unsigned depth);

static void spell_function(struct qualifier *qualifier, Dwarf_Die *die, unsigned depth)
{
	struct facts facts = gather(qualifier->unit, *die);
	AUTO_FREE char *plain = NULL;

	qualifier->is_nested = true;
	qualifier->text.len = 0;
	if (facts.linkage_name) {
		plain = name_plain(facts.linkage_name);
		qualifier->text.failed |= !plain;
	} else {
		spell_within(qualifier, &facts.declaration, depth);
	}
	buffer_printf(&qualifier->text, "%s::", plain ?: facts.name ?: "{unnamed}");
}

/* Writes "space::type::" for what lies around `die`. A DIE does not know its parent. */
static void spell_within(struct qualifier *qualifier, Dwarf_Die *die, unsigned depth)
{
	Dwarf_Die path[DEEPEST_QUALIFIER], parent;
	size_t len = 0, first = 0;

	if (depth >= LONGEST_CHAIN || !dwarf_diecu(die, &parent, NULL, NULL))
		return;
	while (len < ARRAY_SIZE(path)) {
		const struct members *members = members_of(qualifier->functions, &parent);
		const struct member *member =
			members ? ranges_find(members, (uintptr_t)die->addr) : NULL;

		if (!member || member->die.addr == die->addr)
			break;
		path[len++] = parent = member->die;
		if (dwarf_tag(&parent) == DW_TAG_subprogram)
			first = len;
	}
	/* The innermost function's own name says all that lies around it. */
	if (first)
		spell_function(qualifier, &path[first - 1], depth + 1);
	for (size_t i = first; i < len; i++) {
		const char *name = gather(qualifier->unit, path[i]).name;
		int tag = dwarf_tag(&path[i]);

		if (!name)
			name = tag == DW_TAG_namespace ? "(anonymous namespace)" : "{unnamed type}";
		if (tag != DW_TAG_lexical_block)
			buffer_printf(&qualifier->text, "%s::", name);
	}
}

/* The symbol of the unit's out-of-line copy of a function, if it has one. */
static const struct symbol *own_symbol(struct functions *functions, struct unit *unit,
				       const Dwarf_Die *origin, bool is_nested)
{
	uint64_t address = scopes_copy_of(functions->scopes, unit, origin, is_nested);

	return address ? symbols_covering(functions->symbols, address) : NULL;
}

static const char *symbol_name(struct functions *functions, const struct symbol *symbol)
{
	struct place place;

	symbols_describe(functions->symbols, symbol, &place);
	return place.function;
}

/*
 * gcc gives no linkage name to private C++ functions, and spells template arguments and lambdas
 * otherwise than the demangler does. So a symbol is preferred, unless code was folded there.
 */
static const char *scoped_name(struct functions *functions, struct unit *unit, Dwarf_Die *origin,
			       struct facts *facts)
{
	struct qualifier qualifier = { functions, unit };
	struct workspace *work = work_of(functions);
	const struct symbol *symbol;
	const char *name;

	spell_within(&qualifier, &facts->declaration, 0);
	buffer_printf(&qualifier.text, "%s", facts->name);
	workspace_check(work, !qualifier.text.failed);
	symbol = own_symbol(functions, unit, origin, qualifier.is_nested);
	if (symbol && name_is_mangled(symbol->name) && symbols_is_alone(functions->symbols, symbol))
		name = symbol_name(functions, symbol);
	else
		name = workspace_printf(work, "%s", buffer_text(&qualifier.text));
	buffer_free(&qualifier.text);
	return name ?: "";
}

/* The unit that declares a function knows its language, unless dwz made that unit. */
static uint64_t language_of(struct unit *unit, Dwarf_Die *die)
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

static const char *choose_name(struct functions *functions, struct unit *unit, Dwarf_Die *origin,
			       struct facts *facts)
{
	const char *name = facts->linkage_name ?: facts->name;
	const struct symbol *symbol;

	if (!name || name_is_mangled(name))
		return name ?: "";
	if (!facts->linkage_name && has_scoped_names(language_of(unit, &facts->declaration)))
		return scoped_name(functions, unit, origin, facts);
	symbol = own_symbol(functions, unit, origin, false);
	if (symbol && name_is_inner_alias(name, symbol_name(functions, symbol)))
		return symbol_name(functions, symbol);
	/* glibc renames what it calls itself, so as to bypass the PLT. */
	return starts_with(name, "__GI_") ? name + strlen("__GI_") : name;
}

static const char *choose_unit(struct functions *functions, struct unit *unit, struct facts *facts)
{
	uint64_t language = language_of(unit, &facts->declaration);
	const char *file;

	/* The names of Rust and Go are whole paths, which no two functions share. */
	if (facts->is_external || language == DW_LANG_Rust || language == DW_LANG_Go)
		return "";
	if (!facts->definition.addr || !facts->name)
		return NULL;
	file = units_file(functions->scopes->units, unit, &facts->definition, DW_AT_decl_file);
	return *file ? path_base(file) : NULL;
}

static const struct function *describe(struct functions *functions, struct unit *unit,
				       Dwarf_Die origin)
{
	struct function *function =
		map_get_pointer(&functions->by_origin, (uintptr_t)unit, (uintptr_t)origin.addr);
	struct workspace *work = work_of(functions);
	struct facts facts;

	if (function)
		return function;
	function = workspace_new(work, struct function);
	if (!function)
		return NULL;
	facts = gather(unit, origin);
	function->name = choose_name(functions, unit, &origin, &facts);
	function->unit = choose_unit(functions, unit, &facts);
	workspace_check(work, map_put_pointer(&functions->by_origin, (uintptr_t)unit,
					      (uintptr_t)origin.addr, function));
	return function;
}

const struct function *functions_of(struct functions *functions, struct unit *unit,
				    struct scope *scope)
{
	static const struct function unknown = { .name = "" };

	if (!scope->function)
		scope->function = describe(functions, unit, die_origin(scope->die));
	return scope->function ?: &unknown;
}

void functions_free(struct functions *functions)
{
	map_each (entry, &functions->members)
		vec_free((struct members *)entry->value.pointer);
	map_free(&functions->members);
	map_free(&functions->by_origin);
}
