#include "dso/elf/relocations.h"

#include <limits.h>

static const struct {
	uint16_t machine;
	uint32_t jump_slot, glob_dat, irelative, relative;
} types[] = {
	{ .machine = EM_X86_64,
	  .jump_slot = R_X86_64_JUMP_SLOT,
	  .glob_dat = R_X86_64_GLOB_DAT,
	  .irelative = R_X86_64_IRELATIVE,
	  .relative = R_X86_64_RELATIVE },
	{ .machine = EM_386,
	  .jump_slot = R_386_JMP_SLOT,
	  .glob_dat = R_386_GLOB_DAT,
	  .irelative = R_386_IRELATIVE,
	  .relative = R_386_RELATIVE },
	{ .machine = EM_AARCH64,
	  .jump_slot = R_AARCH64_JUMP_SLOT,
	  .glob_dat = R_AARCH64_GLOB_DAT,
	  .irelative = R_AARCH64_IRELATIVE,
	  .relative = R_AARCH64_RELATIVE },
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
	*out = (GElf_Rela){ .r_offset = plain.r_offset, .r_info = plain.r_info, .r_addend = 0 };
	return true;
}

bool relocation_read(const struct elf_file *file, Elf_Scn *section, size_t index,
		     struct relocation *out)
{
	GElf_Rela entry;

	if (!read_entry(section, index, &entry))
		return false;
	*out = (struct relocation){ .kind = RELOCATION_OTHER,
				    .slot = entry.r_offset,
				    .symbol = GELF_R_SYM(entry.r_info),
				    .addend = entry.r_addend };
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
