#include "dso/dwarf/units.h"

#include <dwarf.h>
#include <xxhash.h>

#include "base/io.h"
#include "dso/elf/bytes.h"

#define NONE UINT64_MAX

/* The largest first, since they are inflated in parallel. Locations and macros are never needed. */
static const char *const section_names[] = {
	".debug_info",	   ".debug_str",	 ".debug_line", ".debug_abbrev",   ".debug_ranges",
	".debug_rnglists", ".debug_str_offsets", ".debug_addr", ".debug_line_str", ".debug_aranges",
};

static bool open_file(struct dso_module *mod, struct dwarf_file *out, const struct elf_file *from,
		      int fd)
{
	if (!module_check(mod,
			  dwarf_file_open(out, from, fd, section_names, ARRAY_SIZE(section_names))))
		return false;
	if (out->sections.damage.text[0])
		module_warn(mod, WARNING_DWARF, "%s, so inlined functions or lines are missing",
			    out->sections.damage.text);
	return true;
}

/*
 * What dwz shares may be strings alone, and libdw takes a file with only those for no DWARF. A line
 * section that nothing refers to persuades it.
 */
static void open_strings_alone(struct dwarf_units *units)
{
	static const char *const names[] = { ".debug_str", ".debug_line" };
	AUTO(dwarf_file_close) struct dwarf_file refused = units->alt;
	struct cursor contents[] = { dwarf_file_bytes(&refused, names[0]), cursor_over("", 1) };

	module_check(units->mod, dwarf_file_open_bytes(&units->alt, &refused.sections.file, names,
						       contents, ARRAY_SIZE(names)));
}

static void attach_alt(struct dwarf_units *units, const struct dwarf_link *wanted)
{
	for (unsigned attempt = 0;;) {
		AUTO(elf_file_close) struct elf_file file = {};
		AUTO_CLOSE int fd = module_open_linked(units->mod, wanted, &attempt, &file);

		if (fd < 0)
			break;
		if (!dwarf_link_matches(wanted, fd))
			continue;
		if (open_file(units->mod, &units->alt, &file, fd) && !units->alt.dwarf)
			open_strings_alone(units);
		dwarf_setalt(units->main.dwarf, units->alt.dwarf);
		return;
	}
	module_warn(units->mod, WARNING_ALT,
		    "found no dwz file %s with build-id %s; some inlined functions are not shown",
		    wanted->name, cookie_hex(&wanted->id).text);
}

/*
 * .debug_aranges spares a visit to every unit, but clang writes none, so it may be partial.
 * dwarf_getaranges() is all or nothing: with one byte of the last unit's header damaged in
 * libstdc++, version 0.188 found a unit for none of 1,965 addresses, and this for all.
 */
static void read_aranges(struct dwarf_units *units)
{
	struct cursor section = dwarf_file_bytes(&units->main, ".debug_aranges");

	while (section.left) {
		size_t offset_size, before = section.left, size;
		struct cursor in = cursor_contribution(&section, &offset_size);
		size_t length = before - section.left;
		uint64_t offset;

		cursor_u16(&in); /* version */
		offset = cursor_little_endian(&in, offset_size);
		size = cursor_u8(&in);
		if (cursor_u8(&in) || (size != 4 && size != 8))
			continue;
		cursor_take(&in, -(length - in.left) % (2 * size));
		while (in.left) {
			struct unit_span span = { .range.start = cursor_little_endian(&in, size),
						  .offset = offset };

			span.range.end = span.range.start + cursor_little_endian(&in, size);
			if (span.range.start < span.range.end &&
			    range_holds(units->code, span.range.start) &&
			    !module_push(units->mod, &units->spans, span))
				return;
		}
	}
	module_check(units->mod, ranges_sort(&units->spans));
}

static void scan_units(struct dwarf_units *units)
{
	AUTO_VEC struct ranges ranges = {};
	bool has_memory = true;
	Dwarf_Die die;

	units->has_scanned = true;
	units->spans.len = 0;
	for (Dwarf_CU *cu = NULL; has_memory && dwarf_file_next_unit(&units->main, &cu, &die);) {
		Dwarf_Off offset = dwarf_dieoffset(&die) - dwarf_cuoffset(&die);

		has_memory = die_ranges(NULL, &die, units->code, &ranges);
		vec_each (range, &ranges)
			has_memory &=
				vec_push(&units->spans,
					 (struct unit_span){ .range = *range, .offset = offset });
	}
	module_check(units->mod, has_memory && ranges_sort(&units->spans));
}

bool units_open(struct dwarf_units *units, struct dso_module *mod)
{
	bool is_separate = elf_file_has_dwarf(&mod->debug);
	const struct elf_file *file = is_separate ? &mod->debug : &mod->binary;
	Dwarf_CU *first = NULL;
	struct dwarf_link alt;
	Dwarf_Die die;

	*units = (struct dwarf_units){ .mod = mod, .code = elf_code_range(file) };
	if (!elf_file_has_dwarf(file))
		return false;
	if (!elf_is_little_endian(file)) {
		module_warn(mod, WARNING_DWARF, "big-endian DWARF cannot be read");
		return false;
	}
	if (!open_file(mod, &units->main, file, is_separate ? mod->files.debug : mod->files.binary))
		return false;
	if (!dwarf_file_next_unit(&units->main, &first, &die)) {
		module_warn(mod, WARNING_DWARF,
			    "its DWARF cannot be read, so inlined functions and lines are missing");
		return false;
	}
	if (dwarf_link_alt(file, &alt))
		attach_alt(units, &alt);
	read_aranges(units);
	return true;
}

void units_close(struct dwarf_units *units)
{
	map_each (entry, &units->by_offset)
		split_close(((struct dwarf_unit *)entry->value.pointer)->split);
	map_each (entry, &units->line_tables)
		line_table_free(entry->value.pointer);
	map_free(&units->by_offset);
	map_free(&units->numbers);
	map_free(&units->copies);
	map_free(&units->siblings);
	map_free(&units->line_tables);
	vec_free(&units->spans);
	dwp_files_close(&units->packages);
	dwarf_file_close(&units->main);
	dwarf_file_close(&units->alt);
}

static void read_line_table(struct dwarf_units *units, Dwarf_Die *unit_die, uint64_t offset,
			    struct line_table *out)
{
	bool is_main = dwarf_cu_getdwarf(unit_die->cu) == units->main.dwarf;
	const struct dwarf_file *file = is_main ? &units->main : &units->alt;
	struct line_sections sections = { .line = dwarf_file_bytes(file, ".debug_line"),
					  .str = dwarf_file_bytes(file, ".debug_str"),
					  .line_str = dwarf_file_bytes(file, ".debug_line_str") };

	if (line_table_read(units->mod, &sections, offset,
			    die_string(NULL, unit_die, DW_AT_comp_dir) ?: "", out))
		return;
	line_table_free(out);
	*out = (struct line_table){};
	module_warn(units->mod, WARNING_LINES,
		    "the line table at offset %#llx cannot be read, so some lines are missing",
		    (unsigned long long)offset);
}

static struct line_table *line_table_of(struct dwarf_units *units, Dwarf_Die *unit_die)
{
	uint64_t offset = die_number(unit_die, DW_AT_stmt_list, NONE);
	/* By unit and not by offset: dwz's partial units share a table, but not its directory. */
	struct line_table *table = map_get_pointer(&units->line_tables, (uintptr_t)unit_die->cu, 0);

	if (table || offset == NONE)
		return table;
	table = module_new_in(units->mod, &units->line_tables, (uintptr_t)unit_die->cu, 0,
			      sizeof(*table));
	if (table)
		read_line_table(units, unit_die, offset, table);
	return table;
}

static struct dwarf_unit *open_unit(struct dwarf_units *units, Dwarf_Off offset)
{
	struct dso_module *mod = units->mod;
	struct dwarf_unit *unit;
	size_t header_size;
	Dwarf_Off next;
	Dwarf_Die die;

	if (dwarf_next_unit(units->main.dwarf, offset, &next, &header_size, NULL, NULL, NULL, NULL,
			    NULL, NULL) != 0 ||
	    !dwarf_offdie(units->main.dwarf, offset + header_size, &die) ||
	    dwarf_tag(&die) == DW_TAG_invalid) {
		module_warn(mod, WARNING_DWARF,
			    "the DWARF unit at offset %#llx cannot be read, so inlined functions "
			    "or lines are missing",
			    (unsigned long long)offset);
		return NULL;
	}
	unit = module_new_in(mod, &units->by_offset, offset, 0, sizeof(*unit));
	if (!unit)
		return NULL;
	unit->all = units;
	unit->lines = line_table_of(units, &die);
	unit->split = split_open(mod, &units->packages, &units->main, &die);
	unit->die = unit->split ? unit->split->die : die;
	return unit;
}

struct dwarf_unit *units_find(struct dwarf_units *units, uint64_t address, size_t n)
{
	/* Units that had a copy of an inline function all claim it. The linker kept the first. */
	const struct unit_span *span = ranges_find_first(&units->spans, address);

	if (!span && !units->has_scanned) {
		scan_units(units);
		span = ranges_find_first(&units->spans, address);
	}
	if (!span || n > (size_t)(vec_last(&units->spans) - span) ||
	    !range_holds(span[n].range, address))
		return NULL;
	span += n;
	return map_get_pointer(&units->by_offset, span->offset, 0) ?:
								     open_unit(units, span->offset);
}

const char *unit_file(const struct dwarf_unit *unit, Dwarf_Die *die, unsigned attribute)
{
	struct line_table *table = unit->lines;
	Dwarf_Die own;

	if (!unit->split && die->cu != unit->die.cu)
		table = dwarf_diecu(die, &own, NULL, NULL) ? line_table_of(unit->all, &own) : NULL;
	return table ? line_table_path(unit->all->mod, table, die_number(die, attribute, NONE)) :
		       "";
}

static void number_units(struct dwarf_units *units)
{
	AUTO(map_free) struct map counts = {};
	Dwarf_Die die;

	for (Dwarf_CU *cu = NULL; dwarf_file_next_unit(&units->main, &cu, &die);) {
		const char *name = path_base(die_string(NULL, &die, DW_AT_name) ?: "");
		uint64_t hash = XXH3_64bits(name, strlen(name));
		uintptr_t number = map_get(&counts, hash, 0) + 1;

		if (!module_check(units->mod,
				  map_put(&counts, hash, 0, number) &&
					  map_put(&units->numbers, (uintptr_t)cu, hash, number)))
			return;
	}
}

size_t units_number(struct dwarf_units *units, Dwarf_Die *die, const char *base_name)
{
	if (!units->numbers.len)
		number_units(units);
	return map_get(&units->numbers, (uintptr_t)die->cu,
		       XXH3_64bits(base_name, strlen(base_name)));
}
