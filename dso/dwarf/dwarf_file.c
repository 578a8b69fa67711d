#include "dso/dwarf/dwarf_file.h"

#include <dwarf.h>

static bool begin(struct dwarf_file *file, bool repacked)
{
	file->dwarf =
		repacked ? dwarf_begin_elf(file->sections.file.elf, DWARF_C_READ, NULL) : NULL;
	return repacked;
}

bool dwarf_file_open(struct dwarf_file *file, const struct elf_file *from, int fd,
		     const char *const names[], size_t count)
{
	return begin(file, repack_sections(from, fd, names, count, &file->sections));
}

bool dwarf_file_open_bytes(struct dwarf_file *file, const struct elf_file *like,
			   const char *const names[], const struct cursor contents[], size_t count)
{
	return begin(file, repack_bytes(like, names, contents, count, &file->sections));
}

void dwarf_file_close(struct dwarf_file *file)
{
	dwarf_end(file->dwarf);
	file->dwarf = NULL;
	repacked_close(&file->sections);
}

struct cursor dwarf_file_bytes(const struct dwarf_file *file, const char *name)
{
	return elf_file_bytes(&file->sections.file, name);
}

bool dwarf_file_next_unit(const struct dwarf_file *file, Dwarf_CU **unit, Dwarf_Die *die)
{
	/* Asking for the sub-DIE would make libdw go looking for .dwo files by itself. */
	while (file->dwarf && dwarf_get_units(file->dwarf, *unit, unit, NULL, NULL, die, NULL) == 0)
		if (die->addr)
			return true;
	return false;
}

uint64_t die_number(Dwarf_Die *die, unsigned attribute, uint64_t otherwise)
{
	Dwarf_Attribute found;
	Dwarf_Word value;

	return dwarf_formudata(dwarf_attr(die, attribute, &found), &value) == 0 ? value : otherwise;
}

/* libdw 0.188 looks for the target of DWARF 5's reference to the alt file in the wrong file. */
static bool follow_to_alt(const Dwarf_Attribute *reference, Dwarf_Die *out)
{
	/* The padding behind a repacked section makes this safe at its very end. */
	struct cursor in =
		cursor_over(reference->valp, reference->form == DW_FORM_ref_sup4 ? 4 : 8);

	return dwarf_offdie(dwarf_getalt(dwarf_cu_getdwarf(reference->cu)),
			    cursor_little_endian(&in, in.left), out);
}

bool die_follow(Dwarf_Die *die, unsigned attribute, Dwarf_Die *out)
{
	Dwarf_Attribute found;
	Dwarf_Die target;
	bool followed;

	if (!dwarf_attr(die, attribute, &found))
		return false;
	if (found.form == DW_FORM_ref_sup4 || found.form == DW_FORM_ref_sup8)
		followed = follow_to_alt(&found, &target);
	else
		followed = dwarf_formref_die(&found, &target);
	if (followed)
		*out = target;
	return followed;
}

bool die_next(Dwarf_Die *die)
{
	const char *before = die->addr;

	return dwarf_siblingof(die, die) == 0 && (const char *)die->addr > before;
}
