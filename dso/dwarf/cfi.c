#include "dso/dwarf/cfi.h"

#include "dso/elf/bytes.h"

bool frames_pointer(const struct frame_section *section, struct cursor *in, uint8_t encoding,
		    uint64_t *out)
{
	static const uint8_t sizes[] = {
		[DW_EH_PE_udata2] = 2, [DW_EH_PE_udata4] = 4, [DW_EH_PE_udata8] = 8, [7] = 0
	};
	size_t word = elf_word_size(section->file);
	size_t size = encoding & 7 ? sizes[encoding & 7] : word;
	uint64_t here = section->address + (uint64_t)(in->at - section->bytes.at);

	if (!size)
		return false;
	*out = cursor_little_endian(in, size);
	if (encoding & DW_EH_PE_signed)
		*out = sign_extend(*out, 8 * size);
	if ((encoding & ~ENCODING_FORMAT) == DW_EH_PE_pcrel)
		*out += here;
	else if (encoding & ~ENCODING_FORMAT)
		return false;
	if (word == 4)
		*out = (uint32_t)*out;
	return !in->overran;
}

int frames_entry(const struct frame_section *section, Dwarf_Off offset, Dwarf_Off *next,
		 Dwarf_CFI_Entry *entry)
{
	Elf_Data data = { .d_buf = (void *)section->bytes.at, .d_size = section->bytes.left };

	if (offset >= data.d_size)
		return 1;
	return dwarf_next_cfi(section->file->header.e_ident, &data, section->is_eh, offset, next,
			      entry);
}

uint8_t frames_encoding(const struct frame_section *section, Dwarf_Off offset)
{
	Dwarf_CFI_Entry entry;
	struct cursor in;
	uint64_t ignored;

	if (frames_entry(section, offset, &offset, &entry) != 0 || !dwarf_cfi_cie_p(&entry))
		return DW_EH_PE_omit;
	if (entry.cie.augmentation[0] != 'z')
		return DW_EH_PE_absptr;
	in = cursor_from(section->bytes, entry.cie.augmentation_data - section->bytes.at);
	for (const char *letter = entry.cie.augmentation + 1; *letter; letter++) {
		if (*letter == 'R')
			return cursor_u8(&in);
		if (*letter == 'L')
			cursor_u8(&in);
		if (*letter == 'P' &&
		    !frames_pointer(section, &in, cursor_u8(&in) & ENCODING_FORMAT, &ignored))
			return DW_EH_PE_omit;
	}
	return DW_EH_PE_absptr;
}

bool frames_list(const struct frame_section *section, struct range code, struct fde_list *out,
		 bool *is_damaged)
{
	Dwarf_Off offset = 0, next, cie = UINT64_MAX;
	uint8_t encoding = DW_EH_PE_omit;
	Dwarf_CFI_Entry entry;
	int status;

	for (; !(status = frames_entry(section, offset, &next, &entry)); offset = next) {
		uint64_t start, size;
		struct cursor in;

		if (dwarf_cfi_cie_p(&entry))
			continue;
		if (entry.fde.CIE_pointer != cie)
			encoding = frames_encoding(section, cie = entry.fde.CIE_pointer);
		in = cursor_from(section->bytes, entry.fde.start - section->bytes.at);
		if (frames_pointer(section, &in, encoding, &start) &&
		    frames_pointer(section, &in, encoding & ENCODING_FORMAT, &size) && size &&
		    range_holds(code, start) &&
		    !vec_push(out,
			      (struct fde){ .range = range_of(start, size), .offset = offset }))
			return false;
	}
	*is_damaged = status < 0;
	return true;
}

uint64_t frames_eh_address(const struct elf_file *file)
{
	struct frame_section header = { .file = file };
	GElf_Shdr section;
	GElf_Phdr segment;
	struct cursor in;
	uint64_t address;
	uint8_t encoding;

	if (elf_file_section(file, ".eh_frame", &section))
		return section.sh_addr;
	if (!elf_segment(file, PT_GNU_EH_FRAME, &segment))
		return 0;
	header.address = segment.p_vaddr;
	header.bytes = in = elf_bytes_at(file, segment.p_vaddr);
	cursor_u8(&in); /* version */
	encoding = cursor_u8(&in);
	cursor_u16(&in); /* the encodings of the search table */
	return in.left && frames_pointer(&header, &in, encoding, &address) ? address : 0;
}
