#include "dso/dwarf/scopes.h"

#include <dwarf.h>

/* Bounds for damaged files, far above what compilers write. */
#define DEEPEST_NESTING 256
#define LONGEST_ORIGIN_CHAIN 16

enum scope_search {
	CALLS,		 /* the inlined calls directly in a function */
	OUTER_FUNCTIONS, /* where functions nearly always are: outside types and other functions */
	ALL_FUNCTIONS,
};

struct scope_walk {
	struct dwarf_unit *unit;
	VEC(struct scope_span) found;
	struct ranges ranges; /* of one DIE */
	enum scope_search search;
	const char *reached; /* the last DIE seen, so that damage cannot lead back to one */
};

Dwarf_Die die_origin(Dwarf_Die die)
{
	for (unsigned i = 0; i < LONGEST_ORIGIN_CHAIN; i++)
		if (!die_follow(&die, DW_AT_abstract_origin, &die))
			break;
	return die;
}

static bool should_enter(enum scope_search search, int tag)
{
	switch (tag) {
	case DW_TAG_namespace:
	case DW_TAG_module:
		return search != CALLS;
	case DW_TAG_lexical_block:
	case DW_TAG_try_block:
	case DW_TAG_catch_block:
		return search != OUTER_FUNCTIONS;
	case DW_TAG_subprogram:
	case DW_TAG_class_type:
	case DW_TAG_structure_type:
	case DW_TAG_union_type:
	case DW_TAG_enumeration_type:
		return search == ALL_FUNCTIONS;
	default:
		return false;
	}
}

static bool note_copy(struct scope_walk *walk, Dwarf_Die *die, uint64_t address)
{
	struct map *copies = &walk->unit->all->copies;
	uintptr_t origin = (uintptr_t)die_origin(*die).addr;

	return origin == (uintptr_t)die->addr || map_get(copies, (uintptr_t)walk->unit, origin) ||
	       map_put(copies, (uintptr_t)walk->unit, origin, address);
}

/* These two are false when out of memory. */
static bool add_scope(struct scope_walk *walk, Dwarf_Die *die)
{
	struct dwarf_units *units = walk->unit->all;
	struct die_scope *scope;

	if (!die_ranges(walk->unit->split, die, units->code, &walk->ranges))
		return false;
	if (!walk->ranges.len)
		return true;
	scope = module_new(units->mod, struct die_scope);
	if (!scope)
		return false;
	scope->die = *die;
	vec_each (range, &walk->ranges)
		if (!vec_push(&walk->found, (struct scope_span){ .range = *range, .scope = scope }))
			return false;
	return walk->search == CALLS || note_copy(walk, die, walk->ranges.at[0].start);
}

static bool walk_children(struct scope_walk *walk, Dwarf_Die *parent, unsigned depth)
{
	int wanted = walk->search == CALLS ? DW_TAG_inlined_subroutine : DW_TAG_subprogram;
	Dwarf_Die die;

	die_each_child (&die, parent) {
		int tag = dwarf_tag(&die);

		if (tag == DW_TAG_invalid || (const char *)die.addr <= walk->reached) {
			module_warn(walk->unit->all->mod, WARNING_DWARF,
				    "its DWARF is damaged, so some inlined functions are missing");
			break;
		}
		walk->reached = die.addr;
		if (tag == wanted && !add_scope(walk, &die))
			return false;
		if (should_enter(walk->search, tag) && depth < DEEPEST_NESTING &&
		    !walk_children(walk, &die, depth + 1))
			return false;
	}
	return true;
}

static void list_children(struct dwarf_unit *unit, struct die_scope *scope,
			  enum scope_search search)
{
	struct scope_walk walk = { .unit = unit, .search = search, .reached = scope->die.addr };
	struct dso_module *mod = unit->all->mod;

	scope->state = search == OUTER_FUNCTIONS ? LISTED_QUICKLY : LISTED;
	if (module_check(mod, walk_children(&walk, &scope->die, 0) && ranges_sort(&walk.found))) {
		scope->children.at =
			module_check(mod, arena_copy(&mod->arena, walk.found.at,
						     walk.found.len * sizeof(*walk.found.at)));
		scope->children.len = scope->children.at ? walk.found.len : 0;
	}
	vec_free(&walk.found);
	vec_free(&walk.ranges);
}

static struct die_scope *child_at(const struct die_scope *scope, uint64_t address)
{
	const struct scope_span *span = ranges_find_first(&scope->children, address);

	return span ? span->scope : NULL;
}

struct die_scope *scopes_function(struct dwarf_unit *unit, uint64_t address)
{
	if (!unit->root) {
		unit->root = module_new(unit->all->mod, struct die_scope);
		if (!unit->root)
			return NULL;
		unit->root->die = unit->die;
		list_children(unit, unit->root, OUTER_FUNCTIONS);
	}
	if (unit->root->state != LISTED && !child_at(unit->root, address))
		list_children(unit, unit->root, ALL_FUNCTIONS);
	return child_at(unit->root, address);
}

struct die_scope *scopes_call(struct dwarf_unit *unit, struct die_scope *outer, uint64_t address)
{
	if (outer->state != LISTED)
		list_children(unit, outer, CALLS);
	return child_at(outer, address);
}

struct scope_spans scopes_starting_at(struct dwarf_unit *unit, uint64_t address)
{
	const struct scope_spans *all;
	size_t first;

	if (!scopes_function(unit, address))
		return (struct scope_spans){};
	all = &unit->root->children;
	first = ranges_rank(all, address - 1);
	return (struct scope_spans){ .at = all->at + first,
				     .len = ranges_rank(all, address) - first };
}

uint64_t scopes_copy_of(struct dwarf_unit *unit, const Dwarf_Die *origin, bool is_nested)
{
	if (is_nested && unit->root->state != LISTED)
		list_children(unit, unit->root, ALL_FUNCTIONS);
	return map_get(&unit->all->copies, (uintptr_t)unit, (uintptr_t)origin->addr);
}
