#include "dso/elf/bytes.h"

static struct cursor data_bytes(const Elf_Data *data)
{
	return data && data->d_buf ? cursor_over(data->d_buf, data->d_size) : cursor_over(NULL, 0);
}

const char *elf_section_name(const struct elf_file *file, const GElf_Shdr *header)
{
	return elf_strptr(file->elf, file->section_names, header->sh_name) ?: "";
}

struct cursor elf_section_bytes(Elf_Scn *section)
{
	return data_bytes(elf_rawdata(section, NULL));
}

Elf_Scn *elf_section_at(const struct elf_file *file, uint64_t address, GElf_Shdr *header)
{
	/* .tbss takes no room, so it seems to overlap what follows it. */
	for (Elf_Scn *section = NULL; (section = elf_nextscn(file->elf, section));)
		if (gelf_getshdr(section, header) &&
		    (header->sh_flags & (SHF_ALLOC | SHF_TLS)) == SHF_ALLOC &&
		    address - header->sh_addr < header->sh_size)
			return section;
	return NULL;
}

bool elf_segment(const struct elf_file *file, uint32_t type, GElf_Phdr *out)
{
	for (int i = 0; gelf_getphdr(file->elf, i, out); i++)
		if (out->p_type == type)
			return true;
	return false;
}

static struct cursor segment_bytes_at(const struct elf_file *file, uint64_t address)
{
	GElf_Phdr segment;

	for (int i = 0; gelf_getphdr(file->elf, i, &segment); i++) {
		uint64_t skip = address - segment.p_vaddr;

		if (segment.p_type == PT_LOAD && skip < segment.p_filesz)
			return data_bytes(
				elf_getdata_rawchunk(file->elf, (int64_t)(segment.p_offset + skip),
						     segment.p_filesz - skip, ELF_T_BYTE));
	}
	return data_bytes(NULL);
}

struct cursor elf_bytes_at(const struct elf_file *file, uint64_t address)
{
	GElf_Shdr header;
	Elf_Scn *section = elf_section_at(file, address, &header);

	if (section)
		return cursor_from(elf_section_bytes(section), address - header.sh_addr);
	return elf_nextscn(file->elf, NULL) ? data_bytes(NULL) : segment_bytes_at(file, address);
}

struct range elf_code_range(const struct elf_file *file)
{
	struct range code = { .start = UINT64_MAX, .end = 0 };

	for (Elf_Scn *section = NULL; (section = elf_nextscn(file->elf, section));) {
		GElf_Shdr header;

		if (gelf_getshdr(section, &header) && (header.sh_flags & SHF_EXECINSTR) &&
		    header.sh_addr) {
			code.start = MIN(code.start, header.sh_addr);
			code.end = MAX(code.end, header.sh_addr + header.sh_size);
		}
	}
	return code.end ? code : (struct range){ .start = 1, .end = UINT64_MAX };
}
