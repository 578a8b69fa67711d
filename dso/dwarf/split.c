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

bool split_link(Dwarf_Die *skeleton, struct dwarf_link *out)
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

static bool open_next_package(struct dso_module *mod, struct dwp_files *packages)
{
	AUTO(elf_file_close) struct elf_file file = {};
	AUTO_CLOSE int fd = packages->are_exhausted ? -1 :
						      module_open_linked(mod, &dwarf_link_dwp,
									 &packages->attempt, &file);
	struct repacked package;

	packages->are_exhausted = fd < 0;
	if (fd < 0 ||
	    !module_check(mod, repack_sections(&file, fd, section_names, SECTIONS, &package)))
		return false;
	if (module_push(mod, &packages->opened, package))
		return true;
	repacked_close(&package);
	return false;
}

static bool open_from_package(struct dso_module *mod, const struct repacked *package,
			      const struct cookie *id, struct split_unit *split,
			      struct cursor sections[SECTIONS])
{
	take_sections(package, sections);
	if (narrow_to_unit(sections, id) &&
	    module_check(mod, dwarf_file_open_bytes(&split->file, &package->file, section_names,
						    sections, ABBREV + 1)) &&
	    split_find_unit(&split->file, id, &split->die))
		return true;
	dwarf_file_close(&split->file);
	return false;
}

static bool open_from_dwo(struct dso_module *mod, const struct dwarf_link *wanted,
			  struct split_unit *split, struct cursor sections[SECTIONS])
{
	for (unsigned attempt = 0;;) {
		AUTO(elf_file_close) struct elf_file file = {};
		AUTO_CLOSE int fd = module_open_linked(mod, wanted, &attempt, &file);

		if (fd < 0 || !module_check(mod, dwarf_file_open(&split->file, &file, fd,
								 section_names, SECTIONS)))
			return false;
		take_sections(&split->file.sections, sections);
		if (!sections[CU_INDEX].left &&
		    split_find_unit(&split->file, &wanted->id, &split->die))
			return true;
		dwarf_file_close(&split->file);
	}
}

/* A package is costly to open, but once open it is the quickest place to look. */
static bool open_anywhere(struct dso_module *mod, struct dwp_files *packages,
			  const struct dwarf_link *wanted, struct split_unit *split,
			  struct cursor sections[SECTIONS])
{
	vec_each (package, &packages->opened)
		if (open_from_package(mod, package, &wanted->id, split, sections))
			return true;
	if (open_from_dwo(mod, wanted, split, sections))
		return true;
	while (open_next_package(mod, packages))
		if (open_from_package(mod, vec_last(&packages->opened), &wanted->id, split,
				      sections))
			return true;
	return false;
}

static void find_tables(struct split_unit *split, const struct cursor sections[SECTIONS],
			const struct dwarf_file *main, Dwarf_Die *skeleton)
{
	uint64_t first_address =
		die_number(skeleton, DW_AT_addr_base, die_number(skeleton, DW_AT_GNU_addr_base, 0));
	size_t length_size;

	dwarf_cu_info(split->die.cu, &split->version, NULL, NULL, NULL, NULL, &split->address_size,
		      &split->offset_size);
	length_size = split->offset_size == 8 ? 12 : 4;
	if (dwarf_lowpc(skeleton, &split->base_address) != 0)
		split->base_address = 0;
	split->dies = dwarf_file_bytes(&split->file, section_names[INFO]);
	split->strings = sections[STR];
	split->addresses = cursor_from(dwarf_file_bytes(main, ".debug_addr"), first_address);
	if (split->version >= 5) {
		split->string_offsets = cursor_from(sections[STR_OFFSETS], length_size + 4);
		split->range_lists = sections[RNGLISTS];
		split->range_list_offsets = cursor_from(sections[RNGLISTS], length_size + 8);
	} else {
		split->string_offsets = sections[STR_OFFSETS];
		split->range_lists = cursor_from(dwarf_file_bytes(main, ".debug_ranges"),
						 die_number(skeleton, DW_AT_GNU_ranges_base, 0));
	}
}

struct split_unit *split_open(struct dso_module *mod, struct dwp_files *packages,
			      const struct dwarf_file *main, Dwarf_Die *skeleton)
{
	struct cursor sections[SECTIONS];
	struct split_unit split = {}, *kept;
	struct dwarf_link wanted;

	if (!split_link(skeleton, &wanted))
		return NULL;
	if (!open_anywhere(mod, packages, &wanted, &split, sections)) {
		module_warn(mod, WARNING_SPLIT,
			    "found no %s of this build, nor a .dwp that holds it; "
			    "inlined functions are not shown for such units",
			    wanted.name);
		return NULL;
	}
	find_tables(&split, sections, main, skeleton);
	kept = module_check(mod, arena_copy(&mod->arena, &split, sizeof(split)));
	if (!kept)
		split_close(&split);
	return kept;
}

void split_close(struct split_unit *split)
{
	if (split)
		dwarf_file_close(&split->file);
}

void dwp_files_close(struct dwp_files *packages)
{
	vec_each (package, &packages->opened)
		repacked_close(package);
	vec_free(&packages->opened);
}

struct range_collector {
	const struct split_unit *split;
	struct range code;
	struct ranges *out;
	bool out_of_memory;
};

/* The number that an attribute holds, as it is stored. False for a form that is no index. */
static bool read_index(const struct split_unit *split, const Dwarf_Attribute *attribute,
		       uint64_t *out)
{
	struct cursor in = cursor_from(split->dies, attribute->valp - split->dies.at);

	switch (attribute->form) {
	case DW_FORM_strx1 ... DW_FORM_strx4:
		*out = cursor_little_endian(&in, attribute->form - DW_FORM_strx1 + 1);
		break;
	case DW_FORM_addrx1 ... DW_FORM_addrx4:
		*out = cursor_little_endian(&in, attribute->form - DW_FORM_addrx1 + 1);
		break;
	case DW_FORM_strx:
	case DW_FORM_addrx:
	case DW_FORM_rnglistx:
	case DW_FORM_GNU_str_index:
	case DW_FORM_GNU_addr_index:
		*out = cursor_uint(&in);
		break;
	case DW_FORM_sec_offset:
		*out = cursor_little_endian(&in, split->offset_size);
		break;
	default:
		return false;
	}
	return !in.overran;
}

const char *die_string(const struct split_unit *split, Dwarf_Die *die, unsigned attribute)
{
	Dwarf_Attribute found;
	struct cursor offsets;
	uint64_t index, offset;
	const char *string;

	if (!dwarf_attr(die, attribute, &found))
		return NULL;
	if (!split || !read_index(split, &found, &index))
		return dwarf_formstring(&found);
	offsets = split->string_offsets;
	offset = cursor_item(&offsets, index, split->offset_size);
	string = cursor_string_at(split->strings, offset);
	return offsets.overran || !*string ? NULL : string;
}

static void collect(struct range_collector *collector, uint64_t start, uint64_t end)
{
	if (start < end && range_holds(collector->code, start) &&
	    !vec_push(collector->out, (struct range){ .start = start, .end = end }))
		collector->out_of_memory = true;
}

/* 0, which is never code, if there is no such entry. */
static uint64_t address_at(const struct split_unit *split, uint64_t index)
{
	struct cursor addresses = split->addresses;

	return cursor_item(&addresses, index, split->address_size);
}

static void collect_old_list(struct range_collector *collector, struct cursor in)
{
	size_t size = collector->split->address_size;
	uint64_t base = collector->split->base_address;

	for (;;) {
		uint64_t start = cursor_little_endian(&in, size);
		uint64_t end = cursor_little_endian(&in, size);

		if (in.overran || (!start && !end))
			return;
		if (start == (size == 8 ? UINT64_MAX : UINT32_MAX))
			base = end;
		else
			collect(collector, base + start, base + end);
	}
}

/* Nothing relocates a .dwo, so its lists have none of the entries that hold an address. */
static void collect_list(struct range_collector *collector, struct cursor in)
{
	const struct split_unit *split = collector->split;
	uint64_t base = split->base_address, start;

	for (;;) {
		switch (cursor_u8(&in)) {
		case DW_RLE_base_addressx:
			base = address_at(split, cursor_uint(&in));
			break;
		case DW_RLE_startx_endx:
			start = address_at(split, cursor_uint(&in));
			collect(collector, start, address_at(split, cursor_uint(&in)));
			break;
		case DW_RLE_startx_length:
			start = address_at(split, cursor_uint(&in));
			collect(collector, start, start + cursor_uint(&in));
			break;
		case DW_RLE_offset_pair:
			start = base + cursor_uint(&in);
			collect(collector, start, base + cursor_uint(&in));
			break;
		default:
			return;
		}
	}
}

static void collect_split(struct range_collector *collector, Dwarf_Die *die)
{
	const struct split_unit *split = collector->split;
	struct cursor offsets = split->range_list_offsets;
	Dwarf_Attribute found;
	uint64_t index, start, end;

	if (dwarf_attr(die, DW_AT_ranges, &found) && read_index(split, &found, &index)) {
		if (split->version < 5) {
			collect_old_list(collector, cursor_from(split->range_lists, index));
		} else if (found.form != DW_FORM_rnglistx) {
			collect_list(collector, cursor_from(split->range_lists, index));
		} else {
			start = cursor_item(&offsets, index, split->offset_size);
			if (!offsets.overran)
				collect_list(collector, cursor_from(offsets, start));
		}
	} else if (dwarf_attr(die, DW_AT_low_pc, &found) && read_index(split, &found, &index)) {
		start = address_at(split, index);
		if (dwarf_attr(die, DW_AT_high_pc, &found) && read_index(split, &found, &index))
			end = address_at(split, index);
		else
			end = start + die_number(die, DW_AT_high_pc, 0);
		collect(collector, start, end);
	}
}

bool die_ranges(const struct split_unit *split, Dwarf_Die *die, struct range code,
		struct ranges *out)
{
	struct range_collector collector = { .split = split, .code = code, .out = out };
	Dwarf_Addr base, start, end;

	out->len = 0;
	/* This reads only the abbreviation, and most DIEs end here. */
	if (!dwarf_hasattr(die, DW_AT_low_pc) && !dwarf_hasattr(die, DW_AT_ranges))
		return true;
	if (split)
		collect_split(&collector, die);
	else
		for (ptrdiff_t at = 0; (at = dwarf_ranges(die, at, &base, &start, &end)) > 0;)
			collect(&collector, start, end);
	return !collector.out_of_memory;
}
