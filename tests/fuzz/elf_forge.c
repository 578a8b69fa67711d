#include "tests/fuzz/elf_forge.h"

#include <gelf.h>

#include "tests/unit/forge.h"

static void add_section(Elf *elf, GElf_Shdr header, void *bytes)
{
	Elf_Scn *section = elf_newscn(elf);
	Elf_Data *data = elf_newdata(section);

	INSIST(data && gelf_update_shdr(section, &header));
	data->d_buf = bytes;
	data->d_size = header.sh_size;
}

static uint64_t flags_of(const char *name)
{
	if (starts_with(name, ".debug_"))
		return 0;
	return streq(name, ".text") ? SHF_ALLOC | SHF_EXECINSTR : SHF_ALLOC;
}

static void add_headers(Elf *elf, unsigned machine, size_t count)
{
	GElf_Phdr segment = { .p_type = PT_LOAD,
			      .p_flags = PF_R | PF_X,
			      .p_filesz = FORGED_AT(count),
			      .p_memsz = FORGED_AT(count),
			      .p_align = FORGED_SIZE };
	GElf_Ehdr header;

	INSIST(gelf_newehdr(elf, machine == EM_386 ? ELFCLASS32 : ELFCLASS64) &&
	       gelf_newphdr(elf, 1) && gelf_getehdr(elf, &header));
	header.e_ident[EI_DATA] = ELFDATA2LSB;
	header.e_type = ET_DYN;
	header.e_machine = machine;
	header.e_version = EV_CURRENT;
	header.e_phoff = sizeof(header);
	header.e_shoff = FORGED_AT(count + 1);
	header.e_shstrndx = count + 1;
	INSIST(gelf_update_ehdr(elf, &header) && gelf_update_phdr(elf, 0, &segment));
}

int elf_forge(unsigned machine, const struct forged_section *sections, size_t count,
	      struct cursor *in)
{
	AUTO(buffer_free) struct buffer names = {};
	int fd = forge_open(NULL, 0);
	Elf *elf = elf_begin(fd, ELF_C_WRITE, NULL);

	add_headers(elf, machine, count);
	put_literal(&names, "\0");
	for (size_t i = 0; i < count; i++) {
		struct cursor part = fuzz_part(in);
		GElf_Shdr header = { .sh_name = part.left ? names.len : 0,
				     .sh_type = sections[i].type,
				     .sh_flags = flags_of(sections[i].name),
				     .sh_addr = FORGED_AT(i),
				     .sh_offset = FORGED_AT(i),
				     .sh_size = MIN(part.left, FORGED_SIZE),
				     .sh_link = sections[i].link,
				     .sh_addralign = 4 };

		if (header.sh_type == SHT_SYMTAB) {
			header.sh_entsize = gelf_fsize(elf, ELF_T_SYM, 1, EV_CURRENT);
			header.sh_size -= header.sh_size % header.sh_entsize;
		}
		add_section(elf, header, (void *)part.at);
		buffer_bytes(&names, sections[i].name, strlen(sections[i].name) + 1);
	}
	add_section(elf,
		    (GElf_Shdr){ .sh_type = SHT_STRTAB,
				 .sh_offset = FORGED_AT(count),
				 .sh_size = names.len,
				 .sh_addralign = 1 },
		    names.at);
	elf_flagelf(elf, ELF_C_SET, ELF_F_LAYOUT | ELF_F_PERMISSIVE);
	INSIST(elf_update(elf, ELF_C_WRITE) > 0);
	elf_end(elf);
	return fd;
}

void put_symbol_parts(struct buffer *seed, const char *name, uint64_t size)
{
	Elf64_Sym symbols[] = { {},
				{ .st_name = 1,
				  .st_info = ELF64_ST_INFO(STB_GLOBAL, STT_FUNC),
				  .st_shndx = 1,
				  .st_value = FORGED_AT(0),
				  .st_size = size } };

	buffer_bytes(seed, symbols, sizeof(symbols));
	put_literal(seed, PART "\0");
	buffer_bytes(seed, name, strlen(name) + 1);
	put_literal(seed, PART);
}
