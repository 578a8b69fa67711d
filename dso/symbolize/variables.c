#include "dso/symbolize/variables.h"

#include <dwarf.h>
#include <inttypes.h>

#include "base/io.h"
#include "base/word_list.h"
#include "dso/dwarf/units.h"
#include "dso/elf/symtab.h"

/* Of scopes and of types. Damage can make either a circle. */
#define MOST_DEPTH 32
/* A union up to this size is taken for one lock, as all those of pthreads are unions. */
#define LARGEST_LOCK 64
#define CONDITION_SIZE 48

static void add_symbols(struct variables *variables, struct dso_module *mod, struct symtab table)
{
	const char *unit = "";

	symtab_each (symbol, &table) {
		unsigned type = GELF_ST_TYPE(symbol.entry.st_info);
		bool is_local = GELF_ST_BIND(symbol.entry.st_info) == STB_LOCAL;

		if (type == STT_FILE)
			unit = path_base(symbol.name);
		else if (type == STT_OBJECT && symbol.entry.st_size && *symbol.name)
			module_push(mod, &variables->symbols,
				    (struct data_symbol){ .range = range_of(symbol.entry.st_value,
									    symbol.entry.st_size),
							  .name = symbol.name,
							  .unit = is_local ? unit : "" });
	}
}

const struct data_symbol *variables_find(struct variables *variables, uint64_t address)
{
	struct dso_module *mod = symbolizer_module(variables->symbolizer);

	if (!variables->has_read_symbols) {
		variables->has_read_symbols = true;
		/* Of aliases the first counts, and an exported one is the best known. */
		add_symbols(variables, mod, symtab_dynamic(&mod->binary));
		add_symbols(variables, mod, symtab_static(&mod->binary));
		add_symbols(variables, mod, symtab_static(&mod->debug));
		module_check(mod, ranges_sort(&variables->symbols));
	}
	return ranges_find_first(&variables->symbols, address);
}

static bool find_type(Dwarf_Die *die, Dwarf_Die *type)
{
	Dwarf_Attribute attribute;

	return dwarf_formref_die(dwarf_attr_integrate(die, DW_AT_type, &attribute), type);
}

static bool find_address(Dwarf_Die *variable, Dwarf_Addr *address)
{
	Dwarf_Attribute location, indexed;
	size_t count;
	Dwarf_Op *op;

	if (!dwarf_attr(variable, DW_AT_location, &location) ||
	    dwarf_getlocation(&location, &op, &count) != 0 || count != 1)
		return false;
	*address = op->number;
	return op->atom == DW_OP_addr ||
	       (op->atom == DW_OP_addrx && dwarf_getlocation_attr(&location, op, &indexed) == 0 &&
		dwarf_formaddr(&indexed, address) == 0);
}

static void add_types(struct variables *variables, struct dso_module *mod, Dwarf_Die *scope,
		      unsigned depth)
{
	Dwarf_Die die, type;
	Dwarf_Addr address;

	die_each_child (&die, scope) {
		int tag = dwarf_tag(&die);
		Dwarf_Die *kept;

		if (tag == DW_TAG_variable && find_address(&die, &address) &&
		    find_type(&die, &type) &&
		    (kept = module_new_in(mod, &variables->types, address, 0, sizeof(*kept))))
			*kept = type;
		else if (depth < MOST_DEPTH &&
			 (tag == DW_TAG_namespace || tag == DW_TAG_subprogram ||
			  tag == DW_TAG_lexical_block))
			add_types(variables, mod, &die, depth + 1);
	}
}

/* No index leads from an address to its variable, so this reads all units. */
static void read_types(struct variables *variables)
{
	struct dwarf_units *units = symbolizer_units(variables->symbolizer);
	Dwarf_Die die;

	variables->has_read_types = true;
	for (Dwarf_CU *cu = NULL; units && dwarf_file_next_unit(&units->main, &cu, &die);)
		add_types(variables, units->mod, &die, 0);
}

/* 0 if it is not known. */
static uint64_t type_size(Dwarf_Die *type)
{
	Dwarf_Word size;

	if (dwarf_aggregate_size(type, &size) == 0)
		return size;
	/* clang only declares a class whose constructor is in a library. */
	return streq(dwarf_diename(type) ?: "", "condition_variable") ? CONDITION_SIZE : 0;
}

/* Each of these two steps from a type to its part that holds the offset. */
static bool enter_element(Dwarf_Die *type, uint64_t *offset, struct buffer *out)
{
	uint64_t stride = type_size(type);
	Dwarf_Die range;

	die_each_child (&range, type) {
		uint64_t count = die_number(&range, DW_AT_count,
					    die_number(&range, DW_AT_upper_bound, UINT64_MAX) + 1);

		if (!count || !(stride /= count))
			return false;
		buffer_printf(out, "[%" PRIu64 "]", *offset / stride);
		*offset %= stride;
	}
	return find_type(type, type);
}

static bool enter_member(Dwarf_Die *type, uint64_t *offset, struct buffer *out)
{
	Dwarf_Die member, inner, found;
	const char *name = NULL;
	uint64_t found_at = 0;

	die_each_child (&member, type) {
		uint64_t at = die_number(&member, DW_AT_data_member_location, UINT64_MAX);
		int tag = dwarf_tag(&member);

		/* An empty base has a size, and lies where the member behind it does. */
		if ((tag == DW_TAG_member || tag == DW_TAG_inheritance) && at <= *offset &&
		    find_type(&member, &inner) && *offset - at < type_size(&inner) &&
		    (!name || type_size(&inner) > 1)) {
			name = dwarf_diename(&member) ?: "";
			found = inner;
			found_at = at;
		}
	}
	if (!name)
		return false;
	/* The members of std::mutex and std::array are nothing that the program wrote. */
	if (*name && !starts_with_one(name, "_M_|__|"))
		buffer_printf(out, ".%s", name);
	*type = found;
	*offset -= found_at;
	return true;
}

/* Rust's, whose members have plain names. */
static bool is_lock_type(Dwarf_Die *type)
{
	const char *name = dwarf_diename(type) ?: "";

	return starts_with_one(name, "Mutex<|RwLock<|") || streq(name, "Condvar");
}

static bool spell_way(Dwarf_Die type, uint64_t offset, struct buffer *out)
{
	for (unsigned depth = 0; depth < MOST_DEPTH && dwarf_peel_type(&type, &type) == 0;
	     depth++) {
		int tag = dwarf_tag(&type);

		if (tag == DW_TAG_array_type) {
			if (!enter_element(&type, &offset, out))
				return false;
		} else if (is_lock_type(&type)) {
			return true;
		} else if ((tag != DW_TAG_structure_type && tag != DW_TAG_class_type) ||
			   !enter_member(&type, &offset, out)) {
			/* Bytes that are only storage have no type to tell. */
			return type_size(&type) > 1 && type_size(&type) <= LARGEST_LOCK;
		}
	}
	return false;
}

bool variables_spell_member(struct variables *variables, const struct data_symbol *symbol,
			    uint64_t address, struct buffer *out)
{
	AUTO(buffer_free) struct buffer way = {};
	const Dwarf_Die *type;

	if (!variables->has_read_types)
		read_types(variables);
	type = map_get_pointer(&variables->types, symbol->range.start, 0);
	if (!type || !spell_way(*type, address - symbol->range.start, &way))
		return false;
	buffer_printf(out, "%s", buffer_text(&way));
	out->failed |= way.failed;
	return true;
}

void variables_free(struct variables *variables)
{
	vec_free(&variables->symbols);
	map_free(&variables->types);
}
