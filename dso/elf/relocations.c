#include "dso/elf/relocations.h"

#include <limits.h>

/* A machine's number with one of its types. */
#define TYPE(machine, type) ((uint64_t)EM_##machine << 32 | R_##machine##_##type)

static enum relocation_kind kind_of(uint64_t machine, uint32_t type)
{
	switch (machine << 32 | type) {
	case TYPE(X86_64, JUMP_SLOT):
	case TYPE(X86_64, GLOB_DAT):
	case TYPE(386, JMP_SLOT):
	case TYPE(386, GLOB_DAT):
	case TYPE(AARCH64, JUMP_SLOT):
	case TYPE(AARCH64, GLOB_DAT):
		return RELOCATION_SYMBOL;
	case TYPE(X86_64, IRELATIVE):
	case TYPE(386, IRELATIVE):
	case TYPE(AARCH64, IRELATIVE):
		return RELOCATION_RESOLVED;
	case TYPE(X86_64, RELATIVE):
	case TYPE(386, RELATIVE):
	case TYPE(AARCH64, RELATIVE):
		return RELOCATION_RELATIVE;
	default:
		return RELOCATION_OTHER;
	}
}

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
	*out = (struct relocation){ .kind = kind_of(file->header.e_machine,
						    GELF_R_TYPE(entry.r_info)),
				    .slot = entry.r_offset,
				    .symbol = GELF_R_SYM(entry.r_info),
				    .addend = entry.r_addend };
	return true;
}
