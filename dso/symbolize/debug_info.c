#include "dso/symbolize/debug_info.h"

#include <dwarf.h>

/* Each unit that had a copy of an inline function claims it. So many with one name end a search. */
#define MOST_COPIES 8

static void describe_call_site(struct dwarf_unit *unit, struct die_scope *call,
			       struct place *caller)
{
	if (!call->call_file) {
		call->call_file = unit_file(unit, &call->die, DW_AT_call_file);
		call->call_line = die_number(&call->die, DW_AT_call_line, 0);
	}
	caller->file = call->call_file;
	caller->line = call->call_line;
}

/* False if the innermost place was not reached, so that the line table speaks of another. */
static bool add_calls(struct debug_info *info, struct dwarf_unit *unit, struct die_scope *scope,
		      uint64_t address, struct places *places)
{
	while ((scope = scopes_call(unit, scope, address))) {
		const struct die_function *function = debug_info_function(info, unit, scope);
		struct place place = PLACE_UNKNOWN;

		describe_call_site(unit, scope, vec_last(places));
		place.function = function->name;
		place.unit = function->unit ?: "";
		if (!*place.function || !module_push(info->units.mod, places, place))
			return false;
	}
	return true;
}

/*
 * The id that clang gives a .dwo does not depend on the size of any code, so the file of a build
 * with other options can pass for this one's. The size of a function gives that away.
 */
static bool is_from_another_build(struct debug_info *info, struct dwarf_unit *unit,
				  uint64_t address)
{
	const struct code_symbol *symbol = symbols_covering(info->symbols, address);
	const struct scope_span *span =
		symbol ? ranges_find_first(&unit->root->children, symbol->range.start) : NULL;

	if (span && span->range.start == symbol->range.start &&
	    span->range.end != symbol->range.end) {
		module_warn(info->units.mod, WARNING_SPLIT,
			    "the split DWARF of %s is of another build, though its id matches; "
			    "inlined functions are not shown for such units",
			    symbol->name);
		unit->is_foreign = true;
	}
	return unit->is_foreign;
}

static struct die_scope *find_function(struct debug_info *info, struct dwarf_unit *unit,
				       uint64_t address)
{
	struct die_scope *scope = unit ? scopes_function(unit, address) : NULL;

	return scope && unit->split && is_from_another_build(info, unit, address) ? NULL : scope;
}

void debug_info_describe(struct debug_info *info, uint64_t address, enum name_detail detail,
			 struct places *places)
{
	struct dwarf_unit *unit = units_find(&info->units, address, 0);
	struct die_scope *scope = find_function(info, unit, address);

	if (scope) {
		const struct die_function *function = debug_info_function(info, unit, scope);
		struct place *place = &places->at[0];

		if (!*place->function || function->beats_symbol)
			place->function = function->name;
		/* DWARF knows better than a symbol what is private, and to which file. */
		if (*place->function && function->unit)
			place->unit = function->unit;
	}
	if (detail == NAME_FUNCTIONS || (scope && !add_calls(info, unit, scope, address, places)))
		return;
	if (unit && unit->lines)
		line_table_describe(info->units.mod, unit->lines, info->units.code, address,
				    vec_last(places));
}

static void add_functions_at(struct debug_info *info, struct dwarf_unit *unit, uint64_t start,
			     struct strings *out)
{
	struct scope_spans found = scopes_starting_at(unit, start);

	vec_each (span, &found) {
		const char *name = debug_info_function(info, unit, span->scope)->name;

		if (*name)
			module_push(info->units.mod, out, name);
	}
}

void debug_info_functions_at(struct debug_info *info, uint64_t start, struct strings *out)
{
	struct dwarf_unit *unit;

	for (size_t i = 0, copies = 0;
	     copies < MOST_COPIES && (unit = units_find(&info->units, start, i)); i++) {
		size_t before = out->len;

		add_functions_at(info, unit, start, out);
		copies += out->len == before ||
			  (before && streq(out->at[before], out->at[before - 1]));
	}
}

bool debug_info_lost_its_code(struct debug_info *info, const struct code_symbol *symbol,
			      uint64_t address)
{
	struct dwarf_unit *unit = units_find(&info->units, address, 0);
	uint64_t start = symbol->range.start;

	return find_function(info, unit, address) && debug_info_defines(info, unit, symbol->name) &&
	       !find_function(info, units_find(&info->units, start, 0), start);
}
