#include "dso/elf/relocations.h"

#include <limits.h>

static const struct {
	uint16_t machine;
	uint32_t jump_slot, glob_dat, irelative, relative;
} types[] = {
	{ EM_X86_64, R_X86_64_JUMP_SLOT, R_X86_64_GLOB_DAT, R_X86_64_IRELATIVE, R_X86_64_RELATIVE },
	{ EM_386, R_386_JMP_SLOT, R_386_GLOB_DAT, R_386_IRELATIVE, R_386_RELATIVE },
	{ EM_AARCH64, R_AARCH64_JUMP_SLOT, R_AARCH64_GLOB_DAT, R_AARCH64_IRELATIVE,
	  R_AARCH64_RELATIVE },
};

static bool read_entry(Elf_Scn *section, size_t index, GElf_Rela *out)
{
	GElf_Shdr header;
	GElf_Rel plain;

	if (index > INT_MAX || !gelf_getshdr(section, &header) || !(header.sh_flags & SHF_ALLOC))
		return false;
	if (header.sh_type == SHT_RELA)
		return gelf_getrela(elf_getdata(section, NULL), (int)index, out);
	if (header.sh_type != SHT_REL ||
	    !gelf_getrel(elf_getdata(section, NULL), (int)index, &plain))
		return false;
	*out = (GElf_Rela){ plain.r_offset, plain.r_info, 0 };
	return true;
}

bool relocation_read(const struct elf_file *file, Elf_Scn *section, size_t index,
		     struct relocation *out)
{
	GElf_Rela entry;

	if (!read_entry(section, index, &entry))
		return false;
	*out = (struct relocation){ RELOCATION_OTHER, entry.r_offset, GELF_R_SYM(entry.r_info),
				    entry.r_addend };
	for (size_t i = 0; i < ARRAY_SIZE(types); i++) {
		uint32_t type = GELF_R_TYPE(entry.r_info);

		if (types[i].machine != file->header.e_machine)
			continue;
		if (type == types[i].jump_slot || type == types[i].glob_dat)
			out->kind = RELOCATION_SYMBOL;
		else if (type == types[i].irelative)
			out->kind = RELOCATION_RESOLVED;
		else if (type == types[i].relative)
			out->kind = RELOCATION_RELATIVE;
	}
	return true;
}
