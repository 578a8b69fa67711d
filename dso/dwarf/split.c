#include "dso/dwarf/split.h"

#include <dwarf.h>
#include <endian.h>

#include "dso/elf/bytes.h"

enum {
	INFO,
	ABBREV,
	STR_OFFSETS,
	RNGLISTS,
	STR,
	CU_INDEX,
	SECTIONS
};

static const char *const section_names[SECTIONS] = {
	[INFO] = ".debug_info.dwo",
	[ABBREV] = ".debug_abbrev.dwo",
	[STR_OFFSETS] = ".debug_str_offsets.dwo",
	[RNGLISTS] = ".debug_rnglists.dwo",
	[STR] = ".debug_str.dwo",
	[CU_INDEX] = ".debug_cu_index",
};

/* How a package's index knows the sections that it divides among the units. */
static const uint32_t section_codes[] = {
	[INFO] = 1,
	[ABBREV] = 3,
	[STR_OFFSETS] = 6,
	[RNGLISTS] = 8,
};

static struct cookie unit_id(Dwarf_Die *die)
{
	uint64_t id = 0;

	dwarf_cu_info(die->cu, NULL, NULL, NULL, NULL, &id, NULL, NULL);
	id = htole64(id);
	return cookie_from(&id, sizeof(id));
}

bool split_wanted(Dwarf_Die *skeleton, struct dwarf_link *out)
{
	const char *name = die_string(NULL, skeleton, DW_AT_dwo_name) ?:
				   die_string(NULL, skeleton, DW_AT_GNU_dwo_name);

	if (name)
		*out = (struct dwarf_link){
			.kind = DWARF_LINK_DWO,
			.name = name,
			.directory = die_string(NULL, skeleton, DW_AT_comp_dir) ?: "",
			.id = unit_id(skeleton)
		};
	return name;
}

bool split_find_unit(const struct dwarf_file *file, const struct cookie *id, Dwarf_Die *out)
{
	for (Dwarf_CU *unit = NULL; dwarf_file_next_unit(file, &unit, out);) {
		struct cookie found = unit_id(out);

		if (cookie_equal(&found, id) && dwarf_tag(out) == DW_TAG_compile_unit)
			return true;
	}
	return false;
}

static void take_sections(const struct repacked *from, struct cursor out[SECTIONS])
{
	for (size_t i = 0; i < SECTIONS; i++)
		out[i] = elf_file_bytes(&from->file, section_names[i]);
}

/* The row of a unit in a package's hash table, counted from 1; or 0. */
static uint32_t find_row(struct cursor ids, struct cursor rows, uint64_t slots, uint64_t id)
{
	for (uint64_t tries = 0, slot = id; tries < slots; tries++, slot += (id >> 32) | 1) {
		uint32_t row = cursor_item(&rows, slot & (slots - 1), sizeof(uint32_t));

		if (!row || cursor_item(&ids, slot & (slots - 1), sizeof(uint64_t)) == id)
			return row;
	}
	return 0;
}

/* Narrows a package's sections to one unit's parts of them (DWARF 5, section 7.3.5). */
static bool narrow_to_unit(struct cursor sections[SECTIONS], const struct cookie *id)
{
	struct cursor in = cursor_from(sections[CU_INDEX], sizeof(uint32_t));
	struct cursor id_bytes = cursor_over(id->bytes, id->len);
	uint64_t columns = cursor_u32(&in), units = cursor_u32(&in), slots = cursor_u32(&in);
	struct cursor ids = cursor_take(&in, slots * sizeof(uint64_t));
	struct cursor rows = cursor_take(&in, slots * sizeof(uint32_t));
	uint64_t row = find_row(ids, rows, slots, cursor_little_endian(&id_bytes, 8));

	/* Now come a row of section codes, the rows of offsets and the rows of sizes. */
	for (uint64_t column = 0; row && column < columns && !in.overran; column++) {
		uint32_t code = cursor_item(&in, column, 4);
		uint32_t offset = cursor_item(&in, row * columns + column, 4);
		uint32_t size = cursor_item(&in, (units + row) * columns + column, 4);

		for (size_t i = 0; i < ARRAY_SIZE(section_codes); i++) {
			struct cursor rest = cursor_from(sections[i], offset);

			if (section_codes[i] == code)
				sections[i] = cursor_take(&rest, size);
		}
	}
	return row && !in.overran;
}

static bool open_next_package(struct workspace *work, struct packages *packages)
{
	static const struct dwarf_link wanted = { .kind = DWARF_LINK_DWP,
						  .name = "",
						  .directory = "" };

	while (!packages->are_exhausted) {
		AUTO_CLOSE int fd = workspace_next_candidate(work, &wanted, &packages->attempt);
		AUTO(elf_file_close) struct elf_file file = {};
		struct repacked package;
		struct error ignored;

		packages->are_exhausted = fd < 0;
		if (fd < 0 || !elf_file_open(&file, fd, &ignored))
			continue;
		if (!workspace_check(work,
				     repack_sections(&file, fd, section_names, SECTIONS, &package)))
			return false;
		if (workspace_push(work, &packages->opened, package))
			return true;
		repacked_close(&package);
		return false;
	}
	return false;
}

static bool open_from_package(struct workspace *work, const struct repacked *package,
			      const struct cookie *id, struct split *split,
			      struct cursor sections[SECTIONS])
{
	take_sections(package, sections);
	if (narrow_to_unit(sections, id) &&
	    workspace_check(work, dwarf_file_open_bytes(&split->file, &package->file, section_names,
							sections, ABBREV + 1)) &&
	    split_find_unit(&split->file, id, &split->die))
		return true;
	dwarf_file_close(&split->file);
	return false;
}

static bool open_from_dwo(struct workspace *work, const struct dwarf_link *wanted,
			  struct split *split, struct cursor sections[SECTIONS])
{
	for (unsigned attempt = 0;;) {
		AUTO_CLOSE int fd = workspace_next_candidate(work, wanted, &attempt);
		AUTO(elf_file_close) struct elf_file file = {};
		struct error ignored;

		if (fd < 0)
			return false;
		if (!elf_file_open(&file, fd, &ignored))
			continue;
		if (!workspace_check(work, dwarf_file_open(&split->file, &file, fd, section_names,
							   SECTIONS)))
			return false;
		take_sections(&split->file.sections, sections);
		if (!sections[CU_INDEX].left &&
		    split_find_unit(&split->file, &wanted->id, &split->die))
			return true;
		dwarf_file_close(&split->file);
	}
}

/* A package is costly to open, but once open it is the quickest place to look. */
static bool open_anywhere(struct workspace *work, struct packages *packages,
			  const struct dwarf_link *wanted, struct split *split,
			  struct cursor sections[SECTIONS])
{
	vec_each (package, &packages->opened)
		if (open_from_package(work, package, &wanted->id, split, sections))
			return true;
	if (open_from_dwo(work, wanted, split, sections))
		return true;
	while (open_next_package(work, packages))
		if (open_from_package(work, vec_last(&packages->opened), &wanted->id, split,
				      sections))
			return true;
	return false;
}

static void find_tables(struct split *split, const struct cursor sections[SECTIONS],
			const struct dwarf_file *main, Dwarf_Die *skeleton)
{
	struct split_tables *tables = &split->tables;
	uint64_t first_address =
		die_number(skeleton, DW_AT_addr_base, die_number(skeleton, DW_AT_GNU_addr_base, 0));
	size_t length_size;

	dwarf_cu_info(split->die.cu, &tables->version, NULL, NULL, NULL, NULL,
		      &tables->address_size, &tables->offset_size);
	length_size = tables->offset_size == 8 ? 12 : 4;
	if (dwarf_lowpc(skeleton, &tables->base_address) != 0)
		tables->base_address = 0;
	tables->dies = dwarf_file_bytes(&split->file, section_names[INFO]);
	tables->strings = sections[STR];
	tables->addresses = cursor_from(dwarf_file_bytes(main, ".debug_addr"), first_address);
	if (tables->version >= 5) {
		tables->string_offsets = cursor_from(sections[STR_OFFSETS], length_size + 4);
		tables->range_lists = sections[RNGLISTS];
		tables->range_list_offsets = cursor_from(sections[RNGLISTS], length_size + 8);
	} else {
		tables->string_offsets = sections[STR_OFFSETS];
		tables->range_lists = cursor_from(dwarf_file_bytes(main, ".debug_ranges"),
						  die_number(skeleton, DW_AT_GNU_ranges_base, 0));
	}
}

struct split *split_open(struct workspace *work, struct packages *packages,
			 const struct dwarf_file *main, Dwarf_Die *skeleton)
{
	struct cursor sections[SECTIONS];
	struct split split = {}, *kept;
	struct dwarf_link wanted;

	if (!split_wanted(skeleton, &wanted))
		return NULL;
	if (!open_anywhere(work, packages, &wanted, &split, sections)) {
		workspace_warn(work, TROUBLE_SPLIT,
			       "found no %s of this build, nor a .dwp that holds it; "
			       "inlined functions are not shown for such units",
			       wanted.name);
		return NULL;
	}
	find_tables(&split, sections, main, skeleton);
	kept = workspace_check(work, arena_copy(&work->arena, &split, sizeof(split)));
	if (!kept)
		split_close(&split);
	return kept;
}

void split_close(struct split *split)
{
	if (split)
		dwarf_file_close(&split->file);
}

void packages_close(struct packages *packages)
{
	vec_each (package, &packages->opened)
		repacked_close(package);
	vec_free(&packages->opened);
}
