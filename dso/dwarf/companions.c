#include "dso/dwarf/companions.h"

#include <dwarf.h>

#include "dso/dwarf/split.h"
#include "dso/elf/bytes.h"

/* DWARF 5's form of .gnu_debugaltlink, which both the referring file and the shared one carry. */
static bool read_sup(const struct elf_file *file, bool is_shared, struct companion *out)
{
	struct cursor in = elf_file_bytes(file, ".debug_sup"), id;

	cursor_take(&in, sizeof(uint16_t));
	if (cursor_u8(&in) != is_shared)
		return false;
	*out = (struct companion){ .kind = COMPANION_ALT,
				   .name = cursor_c_string(&in),
				   .directory = "" };
	id = cursor_blob(&in);
	if (id.left)
		out->id = cookie_from(id.at, id.left);
	return id.left;
}

bool companion_alt(const struct elf_file *debug, struct companion *out)
{
	struct cursor link = elf_file_bytes(debug, ".gnu_debugaltlink");
	const char *name = cursor_c_string(&link);

	if (!link.left)
		return read_sup(debug, false, out);
	*out = (struct companion){ .kind = COMPANION_ALT,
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

/* Answers without .debug_info, which is many times larger than what is read here. */
static bool find_whether_split(const struct elf_file *debug, bool *is_split)
{
	static const char *const names[] = { ".debug_abbrev" };
	AUTO(repacked_close) struct repacked abbreviations = {};
	GElf_Shdr header;

	*is_split = false;
	if (!elf_file_section(debug, ".debug_addr", &header) &&
	    !elf_file_section(debug, ".zdebug_addr", &header))
		return true;
	if (!repack_sections(debug, -1, names, ARRAY_SIZE(names), &abbreviations))
		return false;
	*is_split = abbreviations_name_dwo(elf_file_bytes(&abbreviations.file, names[0]));
	return true;
}

static bool each_split_file(const struct elf_file *debug,
			    bool (*visit)(void *context, const struct companion *companion),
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
		struct companion dwo;

		if (!split_wanted(&die, &dwo))
			continue;
		if (!visit(context, &dwo))
			return false;
		any = true;
	}
	return !any || visit(context, &(struct companion){
					      .kind = COMPANION_DWP, .name = "", .directory = "" });
}

bool companions_each(const struct elf_file *debug,
		     bool (*visit)(void *context, const struct companion *companion), void *context)
{
	struct companion alt;
	bool is_split;

	if (companion_alt(debug, &alt) && !visit(context, &alt))
		return false;
	return find_whether_split(debug, &is_split) &&
	       (!is_split || each_split_file(debug, visit, context));
}

static bool is_alt(const struct elf_file *file, const struct cookie *id)
{
	struct companion own;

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

bool companion_matches(const struct companion *wanted, int fd)
{
	AUTO(elf_file_close) struct elf_file file = {};
	struct error ignored;
	GElf_Shdr header;

	if (!elf_file_open(&file, fd, &ignored))
		return false;
	if (wanted->kind == COMPANION_ALT)
		return is_alt(&file, &wanted->id);
	if (elf_file_section(&file, ".debug_cu_index", &header))
		return wanted->kind == COMPANION_DWP;
	return wanted->kind == COMPANION_DWO && is_dwo(&file, fd, &wanted->id);
}
