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

static bool open_file(struct workspace *work, struct dwarf_file *out, const struct elf_file *from,
		      int fd)
{
	if (!workspace_check(
		    work, dwarf_file_open(out, from, fd, section_names, ARRAY_SIZE(section_names))))
		return false;
	if (out->sections.damage.text[0])
		workspace_warn(work, TROUBLE_DWARF, "%s, so inlined functions or lines are missing",
			       out->sections.damage.text);
	return true;
}

/*
 * What dwz shares may be strings alone, and libdw takes a file with only those for no DWARF. A line
 * section that nothing refers to persuades it.
 */
static void open_strings_alone(struct units *units)
{
	static const char *const names[] = { ".debug_str", ".debug_line" };
	AUTO(dwarf_file_close) struct dwarf_file refused = units->alt;
	struct cursor contents[] = { dwarf_file_bytes(&refused, names[0]), cursor_over("", 1) };

	workspace_check(units->work, dwarf_file_open_bytes(&units->alt, &refused.sections.file,
							   names, contents, ARRAY_SIZE(names)));
}

static void attach_alt(struct units *units, const struct dwarf_link *wanted)
{
	for (unsigned attempt = 0;;) {
		AUTO_CLOSE int fd = workspace_next_candidate(units->work, wanted, &attempt);
		AUTO(elf_file_close) struct elf_file file = {};
		struct error ignored;

		if (fd < 0)
			break;
		if (!dwarf_link_matches(wanted, fd) || !elf_file_open(&file, fd, &ignored))
			continue;
		if (open_file(units->work, &units->alt, &file, fd) && !units->alt.dwarf)
			open_strings_alone(units);
		dwarf_setalt(units->main.dwarf, units->alt.dwarf);
		return;
	}
	workspace_warn(
		units->work, TROUBLE_ALT,
		"found no dwz file %s with build-id %s; some inlined functions are not shown",
		wanted->name, cookie_hex(&wanted->id).text);
}

/* .debug_aranges spares a visit to every unit, but clang writes none, so it may be partial. */
static void read_aranges(struct units *units)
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
			uint64_t start = cursor_little_endian(&in, size);
			uint64_t end = start + cursor_little_endian(&in, size);

			if (start < end && range_holds(units->code, start) &&
			    !workspace_push(
				    units->work, &units->spans,
				    (struct unit_span){ .range = { .start = start, .end = end },
							.offset = offset }))
				return;
		}
	}
	workspace_check(units->work, ranges_sort(&units->spans));
}

static void scan_units(struct units *units)
{
	struct ranges ranges = {};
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
	workspace_check(units->work, has_memory && ranges_sort(&units->spans));
	vec_free(&ranges);
}

bool units_open(struct units *units, struct workspace *work)
{
	bool is_separate = elf_file_has_dwarf(&work->debug);
	const struct elf_file *file = is_separate ? &work->debug : &work->binary;
	Dwarf_CU *first = NULL;
	struct dwarf_link alt;
	Dwarf_Die die;

	*units = (struct units){ .work = work, .code = elf_code_range(file) };
	if (!elf_file_has_dwarf(file))
		return false;
	if (!elf_is_little_endian(file)) {
		workspace_warn(work, TROUBLE_DWARF, "big-endian DWARF cannot be read");
		return false;
	}
	if (!open_file(work, &units->main, file,
		       is_separate ? work->files.debug : work->files.binary))
		return false;
	if (!dwarf_file_next_unit(&units->main, &first, &die)) {
		workspace_warn(
			work, TROUBLE_DWARF,
			"its DWARF cannot be read, so inlined functions and lines are missing");
		return false;
	}
	if (dwarf_link_alt(file, &alt))
		attach_alt(units, &alt);
	read_aranges(units);
	return true;
}

void units_close(struct units *units)
{
	map_each (entry, &units->by_offset)
		split_close(((struct unit *)entry->value.pointer)->split);
	map_each (entry, &units->line_tables)
		line_table_free(entry->value.pointer);
	map_free(&units->by_offset);
	map_free(&units->numbers);
	map_free(&units->line_tables);
	vec_free(&units->spans);
	packages_close(&units->packages);
	dwarf_file_close(&units->main);
	dwarf_file_close(&units->alt);
}

static void read_line_header(struct units *units, Dwarf_Die *unit_die, uint64_t offset,
			     struct line_header *out)
{
	bool is_main = dwarf_cu_getdwarf(unit_die->cu) == units->main.dwarf;
	const struct dwarf_file *file = is_main ? &units->main : &units->alt;
	struct line_sections sections = { .line = dwarf_file_bytes(file, ".debug_line"),
					  .str = dwarf_file_bytes(file, ".debug_str"),
					  .line_str = dwarf_file_bytes(file, ".debug_line_str") };

	if (line_header_read(units->work, &sections, offset,
			     die_string(NULL, unit_die, DW_AT_comp_dir) ?: "", out))
		return;
	line_header_free(out);
	*out = (struct line_header){};
	workspace_warn(units->work, TROUBLE_LINES,
		       "the line table at offset %#llx cannot be read, so some lines are missing",
		       (unsigned long long)offset);
}

static struct line_table *line_table_of(struct units *units, Dwarf_Die *unit_die)
{
	uint64_t offset = die_number(unit_die, DW_AT_stmt_list, NONE);
	/* By unit and not by offset: dwz's partial units share a table, but not its directory. */
	struct line_table *table = map_get_pointer(&units->line_tables, (uintptr_t)unit_die->cu, 0);

	if (table || offset == NONE)
		return table;
	table = workspace_new(units->work, struct line_table);
	if (!table ||
	    !workspace_check(units->work, map_put_pointer(&units->line_tables,
							  (uintptr_t)unit_die->cu, 0, table)))
		return NULL;
	read_line_header(units, unit_die, offset, &table->header);
	return table;
}

static struct unit *open_unit(struct units *units, Dwarf_Off offset)
{
	struct workspace *work = units->work;
	struct unit *unit;
	size_t header_size;
	Dwarf_Off next;
	Dwarf_Die die;

	if (dwarf_next_unit(units->main.dwarf, offset, &next, &header_size, NULL, NULL, NULL, NULL,
			    NULL, NULL) != 0 ||
	    !dwarf_offdie(units->main.dwarf, offset + header_size, &die) ||
	    dwarf_tag(&die) == DW_TAG_invalid) {
		workspace_warn(
			work, TROUBLE_DWARF,
			"the DWARF unit at offset %#llx cannot be read, so inlined functions "
			"or lines are missing",
			(unsigned long long)offset);
		return NULL;
	}
	unit = workspace_new(work, struct unit);
	if (!unit || !workspace_check(work, map_put_pointer(&units->by_offset, offset, 0, unit)))
		return NULL;
	unit->lines = line_table_of(units, &die);
	unit->split = split_open(work, &units->packages, &units->main, &die);
	unit->die = unit->split ? unit->split->die : die;
	unit->tables = unit->split ? &unit->split->tables : NULL;
	return unit;
}

struct unit *units_find_nth(struct units *units, uint64_t address, size_t n)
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

struct unit *units_find(struct units *units, uint64_t address)
{
	return units_find_nth(units, address, 0);
}

const char *units_file(struct units *units, const struct unit *unit, Dwarf_Die *die,
		       unsigned attribute)
{
	struct line_table *table = unit->lines;
	Dwarf_Die unit_die;

	if (!unit->split && die->cu != unit->die.cu)
		table = dwarf_diecu(die, &unit_die, NULL, NULL) ? line_table_of(units, &unit_die) :
								  NULL;
	if (!table)
		return "";
	return line_header_path(units->work, &table->header, die_number(die, attribute, NONE));
}

static void number_units(struct units *units)
{
	AUTO(map_free) struct map counts = {};
	Dwarf_Die die;

	for (Dwarf_CU *cu = NULL; dwarf_file_next_unit(&units->main, &cu, &die);) {
		const char *name = path_base(die_string(NULL, &die, DW_AT_name) ?: "");
		uint64_t hash = XXH3_64bits(name, strlen(name));
		uintptr_t number = map_get(&counts, hash, 0) + 1;

		if (!workspace_check(units->work,
				     map_put(&counts, hash, 0, number) &&
					     map_put(&units->numbers, (uintptr_t)cu, hash, number)))
			return;
	}
}

size_t units_number(struct units *units, Dwarf_Die *die, const char *base_name)
{
	if (!units->numbers.len)
		number_units(units);
	return map_get(&units->numbers, (uintptr_t)die->cu,
		       XXH3_64bits(base_name, strlen(base_name)));
}
