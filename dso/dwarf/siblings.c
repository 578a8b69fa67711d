#include "dso/dwarf/siblings.h"

#include <dwarf.h>

/* A bound for damaged files, far above what compilers write. */
#define DEEPEST_BLOCK 64

struct sibling {
	const char *name;
	uint64_t line, column;
	uintptr_t die;
	bool is_unnamed;
};

struct sibling_list {

	const struct dwarf_unit *unit;
	bool is_function;
	uintptr_t reached; /* the last DIE seen, so that damage cannot lead back to one */
	VEC(struct sibling) found;
};

const char *unnamed_kind(const struct dwarf_unit *unit, Dwarf_Die *type)
{
	Dwarf_Die die;

	die_each_child (&die, type)
		if (starts_with(die_string(unit->split, &die, DW_AT_name) ?: "", "operator()"))
			return "lambda";
	return "unnamed type";
}

static void list(struct sibling_list *listing, Dwarf_Die *parent, unsigned depth)
{
	Dwarf_Die die;

	die_each_child (&die, parent) {
		int tag = dwarf_tag(&die);
		bool is_type = tag == DW_TAG_structure_type || tag == DW_TAG_class_type ||
			       tag == DW_TAG_union_type;
		const char *name;

		if ((uintptr_t)die.addr <= listing->reached)
			return;
		listing->reached = (uintptr_t)die.addr;
		if (tag == DW_TAG_lexical_block && depth < DEEPEST_BLOCK)
			list(listing, &die, depth + 1);
		if ((!is_type && tag != DW_TAG_subprogram) ||
		    dwarf_hasattr(&die, DW_AT_abstract_origin) ||
		    dwarf_hasattr(&die, DW_AT_specification))
			continue;
		name = die_string(listing->unit->split, &die, DW_AT_name);
		/* Only within a function can two types have one name. */
		if (name ? is_type && !listing->is_function : !is_type)
			continue;
		module_push(listing->unit->all->mod, &listing->found,
			    (struct sibling){ .name = name ?: unnamed_kind(listing->unit, &die),
					      .line = die_number(&die, DW_AT_decl_line, 0),
					      .column = die_number(&die, DW_AT_decl_column, 0),
					      .die = (uintptr_t)die.addr,
					      .is_unnamed = !name });
	}
}

static int compare_places(const struct sibling *a, const struct sibling *b)
{
	return strcmp(a->name, b->name)		 ?:
		       COMPARE(a->line, b->line) ?:
						   COMPARE(a->column, b->column);
}

static int compare_siblings(const void *left, const void *right)
{
	const struct sibling *a = left, *b = right;

	return compare_places(a, b) ?: COMPARE(a->die, b->die);
}

/* Namesakes at one place, a template's instances, share a number. A macro's lambdas do not. */
static void number(struct dwarf_units *units, const struct sibling *first,
		   const struct sibling *last)
{
	unsigned count = 0;

	if (!first->is_unnamed && !compare_places(first, last))
		return;
	for (const struct sibling *each = first; each <= last; each++) {
		count += each == first || each->is_unnamed || compare_places(each - 1, each);
		module_check(units->mod, map_put(&units->siblings, each->die, 0, count));
	}
}

static void number_scope(const struct dwarf_unit *unit, Dwarf_Die *scope)
{
	struct sibling_list listing = { .unit = unit,
					.is_function = dwarf_tag(scope) == DW_TAG_subprogram };
	const struct sibling *first;

	list(&listing, scope, 0);
	vec_sort(&listing.found, compare_siblings);
	first = listing.found.at;
	vec_each (each, &listing.found) {
		if (each == vec_last(&listing.found) || !streq(each->name, each[1].name)) {
			number(unit->all, first, each);
			first = each + 1;
		}
	}
	vec_free(&listing.found);
}

unsigned siblings_number(const struct dwarf_unit *unit, Dwarf_Die *scope, Dwarf_Die *die)
{
	struct map *numbers = &unit->all->siblings;

	if (!map_get(numbers, (uintptr_t)scope->addr, 1) &&
	    module_check(unit->all->mod, map_put(numbers, (uintptr_t)scope->addr, 1, 1)))
		number_scope(unit, scope);
	return map_get(numbers, (uintptr_t)die->addr, 0);
}
