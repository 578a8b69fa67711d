#include "dso/dwarf/links.h"

#include <dwarf.h>

#include "dso/dwarf/split.h"
#include "dso/elf/bytes.h"

const struct dwarf_link dwarf_link_dwp = { .kind = DWARF_LINK_DWP, .name = "", .directory = "" };

/* DWARF 5's form of .gnu_debugaltlink, which both the referring file and the shared one carry. */
static bool read_sup(const struct elf_file *file, bool is_shared, struct dwarf_link *out)
{
	struct cursor in = elf_file_bytes(file, ".debug_sup"), id;

	cursor_take(&in, sizeof(uint16_t));
	if (cursor_u8(&in) != is_shared)
		return false;
	*out = (struct dwarf_link){ .kind = DWARF_LINK_ALT,
				    .name = cursor_c_string(&in),
				    .directory = "" };
	id = cursor_blob(&in);
	if (id.left)
		out->id = cookie_from(id.at, id.left);
	return id.left;
}

bool dwarf_link_alt(const struct elf_file *debug, struct dwarf_link *out)
{
	struct cursor link = elf_file_bytes(debug, ".gnu_debugaltlink");
	const char *name = cursor_c_string(&link);

	if (!link.left)
		return read_sup(debug, false, out);
	*out = (struct dwarf_link){ .kind = DWARF_LINK_ALT,
				    .name = name,
				    .directory = "",
				    .id = cookie_from(link.at, link.left) };
	return true;
}

static bool abbreviations_name_dwo(struct cursor in)
{
	while (in.left) {
		uint64_t attribute, form;

		/* A zero code ends one unit's table. */
		if (!cursor_uint(&in))
			continue;
		cursor_uint(&in); /* tag */
		cursor_u8(&in);	  /* has children */
		do {
			attribute = cursor_uint(&in);
			form = cursor_uint(&in);
			if (attribute == DW_AT_dwo_name || attribute == DW_AT_GNU_dwo_name)
				return true;
			if (form == DW_FORM_implicit_const)
				cursor_sleb(&in);
		} while (attribute || form);
	}
	return false;
}

/*
 * libdw reads abbreviations only through a unit, and so needs .debug_info. With the sections that
 * go with it, that took 0.2 s and 87 MB for 124 MB of C++: too much for each binary that is
 * recorded.
 */
static bool find_whether_split(const struct elf_file *debug, bool *is_split)
{
	static const char *const names[] = { ".debug_abbrev" };
	AUTO(repacked_close) struct repacked abbreviations = {};

	*is_split = false;
	if (!elf_file_section(debug, ".debug_addr", NULL) &&
	    !elf_file_section(debug, ".zdebug_addr", NULL))
		return true;
	if (!repack_sections(debug, -1, names, ARRAY_SIZE(names), &abbreviations))
		return false;
	*is_split = abbreviations_name_dwo(elf_file_bytes(&abbreviations.file, names[0]));
	return true;
}

static bool each_split_file(const struct elf_file *debug,
			    bool (*visit)(void *context, const struct dwarf_link *link),
			    void *context)
{
	static const char *const names[] = { ".debug_info", ".debug_abbrev", ".debug_str",
					     ".debug_line_str", ".debug_str_offsets" };
	AUTO(dwarf_file_close) struct dwarf_file file = {};
	bool any = false;
	Dwarf_Die die;

	if (!dwarf_file_open(&file, debug, -1, names, ARRAY_SIZE(names)))
		return false;
	for (Dwarf_CU *unit = NULL; dwarf_file_next_unit(&file, &unit, &die);) {
		struct dwarf_link dwo;

		if (!split_link(&die, &dwo))
			continue;
		if (!visit(context, &dwo))
			return false;
		any = true;
	}
	return !any || visit(context, &dwarf_link_dwp);
}

bool dwarf_links_each(const struct elf_file *debug,
		      bool (*visit)(void *context, const struct dwarf_link *link), void *context)
{
	struct dwarf_link alt;
	bool is_split;

	if (dwarf_link_alt(debug, &alt) && !visit(context, &alt))
		return false;
	return find_whether_split(debug, &is_split) &&
	       (!is_split || each_split_file(debug, visit, context));
}

static bool is_alt(const struct elf_file *file, const struct cookie *id)
{
	struct dwarf_link own;

	return id->len && cookie_equal(read_sup(file, true, &own) ? &own.id : &file->build_id, id);
}

static bool is_dwo(const struct elf_file *file, int fd, const struct cookie *id)
{
	static const char *const names[] = { ".debug_info.dwo", ".debug_abbrev.dwo" };
	AUTO(dwarf_file_close) struct dwarf_file dwo = {};
	Dwarf_Die die;

	return dwarf_file_open(&dwo, file, fd, names, ARRAY_SIZE(names)) &&
	       split_find_unit(&dwo, id, &die);
}

bool dwarf_link_matches(const struct dwarf_link *wanted, int fd)
{
	AUTO(elf_file_close) struct elf_file file = {};
	struct error ignored;

	if (!elf_file_open(&file, fd, &ignored))
		return false;
	if (wanted->kind == DWARF_LINK_ALT)
		return is_alt(&file, &wanted->id);
	if (elf_file_section(&file, ".debug_cu_index", NULL))
		return wanted->kind == DWARF_LINK_DWP;
	return wanted->kind == DWARF_LINK_DWO && is_dwo(&file, fd, &wanted->id);
}
