#include "dso/dwarf/cfi.h"

#include "dso/elf/bytes.h"

#define SEARCH_ENTRY_SIZE 8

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

/* As dwarf_next_cfi(): 0 for an entry, 1 at the end, and -1 for damage. */
static int split_entry(const struct frame_section *section, Dwarf_Off offset, Dwarf_Off *next,
		       Dwarf_CFI_Entry *entry)
{
	Elf_Data data = { .d_buf = (void *)section->bytes.at, .d_size = section->bytes.left };
	struct cursor in = cursor_from(section->bytes, offset);

	if (!cursor_u32(&in))
		return 1;
	return dwarf_next_cfi(section->file->header.e_ident, &data, section->is_eh, offset, next,
			      entry);
}

/* How the FDEs of a CIE spell their addresses; DW_EH_PE_omit if that is unclear. */
static uint8_t encoding_of(const struct frame_section *section, const Dwarf_CIE *cie)
{
	struct cursor in;
	uint64_t ignored;

	if (cie->augmentation[0] != 'z')
		return DW_EH_PE_absptr;
	in = cursor_from(section->bytes, cie->augmentation_data - section->bytes.at);
	for (const char *letter = cie->augmentation + 1; *letter; letter++) {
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

static bool take_cie(struct frame_entry *entry, Dwarf_Off offset)
{
	Dwarf_CFI_Entry found;

	if (entry->fde.start && entry->fde.CIE_pointer == offset)
		return true;
	if (split_entry(&entry->section, offset, &offset, &found) != 0 || !dwarf_cfi_cie_p(&found))
		return false;
	entry->cie = found.cie;
	entry->encoding = encoding_of(&entry->section, &found.cie);
	return true;
}

enum entry_kind frames_next(struct frame_entry *entry, Dwarf_Off *offset)
{
	const struct frame_section *section = &entry->section;
	Dwarf_CFI_Entry found;
	int status = split_entry(section, *offset, offset, &found);
	uint64_t start, size;

	if (status)
		return status > 0 ? ENTRY_END : ENTRY_DAMAGED;
	if (dwarf_cfi_cie_p(&found))
		return ENTRY_OTHER;
	if (found.fde.end < found.fde.start || !take_cie(entry, found.fde.CIE_pointer))
		return ENTRY_DAMAGED;
	entry->fde = found.fde;
	entry->rest = cursor_over(found.fde.start, found.fde.end - found.fde.start);
	if (!frames_pointer(section, &entry->rest, entry->encoding, &start) ||
	    !frames_pointer(section, &entry->rest, entry->encoding & ENCODING_FORMAT, &size))
		return ENTRY_OTHER;
	entry->range = range_of(start, size);
	return ENTRY_FDE;
}

struct frames_header frames_header_read(const struct elf_file *file)
{
	struct frame_section section = { .file = file };
	uint8_t version, pointer_encoding, count_encoding, table_encoding;
	struct frames_header header = {};
	GElf_Shdr named;
	GElf_Phdr segment;
	struct cursor in;
	uint64_t count;

	if (elf_file_section(file, ".eh_frame_hdr", &named))
		header.address = named.sh_addr;
	else if (elf_segment(file, PT_GNU_EH_FRAME, &segment))
		header.address = segment.p_vaddr;
	else
		return header;
	section.address = header.address;
	section.bytes = in = elf_bytes_at(file, header.address);
	version = cursor_u8(&in);
	pointer_encoding = cursor_u8(&in);
	count_encoding = cursor_u8(&in);
	table_encoding = cursor_u8(&in);
	if (version != 1 || !frames_pointer(&section, &in, pointer_encoding, &header.eh_frame))
		return (struct frames_header){};
	/* The table is taken only in the one form that linkers write. */
	if (table_encoding == (DW_EH_PE_datarel | DW_EH_PE_sdata4) &&
	    frames_pointer(&section, &in, count_encoding, &count) && count <= in.left)
		header.table = cursor_take(&in, count * SEARCH_ENTRY_SIZE);
	return header;
}

/* Each entry has two columns: where a function starts, and where its FDE is. */
static uint64_t search_entry(const struct frames_header *header, size_t index, size_t column)
{
	struct cursor in = cursor_from(header->table, index * SEARCH_ENTRY_SIZE + 4 * column);

	return header->address + sign_extend(cursor_u32(&in), 32);
}

uint64_t frames_header_search(const struct frames_header *header, uint64_t address)
{
	size_t low = 0, high = header->table.left / SEARCH_ENTRY_SIZE;

	while (low < high) {
		size_t middle = low + (high - low) / 2;

		if (search_entry(header, middle, 0) <= address)
			low = middle + 1;
		else
			high = middle;
	}
	return low ? search_entry(header, low - 1, 1) : 0;
}
