#include "dso/unwind/cfi_check.h"

#include "dso/elf/bytes.h"

/* Far above what any of our machines has, and what any compiler nests. */
#define HIGHEST_REGISTER 1023
#define MOST_REMEMBERED 256

#define PRIMARY_OPCODE 0xc0
#define SEARCH_ENTRY_SIZE 8

/* A digit is so many bytes; then there are Address, Block, Number and Register. */
static const char *const operands[DW_CFA_high_user + 1] = {
	[DW_CFA_set_loc] = "A",
	[DW_CFA_advance_loc1] = "1",
	[DW_CFA_advance_loc2] = "2",
	[DW_CFA_advance_loc4] = "4",
	[DW_CFA_offset_extended] = "RN",
	[DW_CFA_restore_extended] = "R",
	[DW_CFA_undefined] = "R",
	[DW_CFA_same_value] = "R",
	[DW_CFA_register] = "RN",
	[DW_CFA_def_cfa] = "NN",
	[DW_CFA_def_cfa_register] = "N",
	[DW_CFA_def_cfa_offset] = "N",
	[DW_CFA_def_cfa_expression] = "B",
	[DW_CFA_expression] = "RB",
	[DW_CFA_offset_extended_sf] = "RN",
	[DW_CFA_def_cfa_sf] = "NN",
	[DW_CFA_def_cfa_offset_sf] = "N",
	[DW_CFA_val_offset] = "RN",
	[DW_CFA_val_offset_sf] = "RN",
	[DW_CFA_val_expression] = "RB",
	[DW_CFA_MIPS_advance_loc8] = "8",
	[DW_CFA_GNU_args_size] = "N",
	[DW_CFA_GNU_negative_offset_extended] = "RN",
};

/* Signed or not. libdw stops after ten bytes, and would take the rest for instructions. */
static bool skip_number(struct cursor *in)
{
	for (unsigned i = 0; i < 10; i++)
		if (cursor_u8(in) < 0x80)
			return true;
	return false;
}

static bool pass_operand(const struct frame_section *section, struct cursor *in, char kind,
			 uint8_t encoding)
{
	uint64_t ignored;

	switch (kind) {
	case 'A':
		return frames_pointer(section, in, encoding & ENCODING_FORMAT, &ignored);
	case 'B':
		return !cursor_blob(in).overran;
	case 'N':
		return skip_number(in);
	case 'R':
		return cursor_uint(in) <= HIGHEST_REGISTER && !in->overran;
	default:
		return !cursor_take(in, kind - '0').overran;
	}
}

static bool pass_operands(const struct frame_section *section, struct cursor *in, const char *kinds,
			  uint8_t encoding)
{
	while (kinds && *kinds)
		if (!pass_operand(section, in, *kinds++, encoding))
			return false;
	return true;
}

static const char *operands_of(uint8_t opcode)
{
	uint8_t primary = opcode & PRIMARY_OPCODE;

	return primary == DW_CFA_offset ? "N" : primary ? "" : operands[opcode];
}

static bool program_is_bounded(const struct frame_section *section, struct cursor in,
			       uint8_t encoding)
{
	for (int remembered = 0; in.left;) {
		uint8_t opcode = cursor_u8(&in);

		remembered += (opcode == DW_CFA_remember_state) - (opcode == DW_CFA_restore_state);
		if (remembered > MOST_REMEMBERED ||
		    !pass_operands(section, &in, operands_of(opcode), encoding))
			return false;
	}
	return true;
}

static struct cursor between(const uint8_t *start, const uint8_t *end)
{
	return cursor_over(start, start < end ? end - start : 0);
}

/* Damage that libdw will refuse by itself passes. */
static bool fde_is_bounded(const struct frame_section *section, const Dwarf_FDE *fde)
{
	uint8_t encoding = frames_encoding(section, fde->CIE_pointer);
	struct cursor in = between(fde->start, fde->end);
	Dwarf_CFI_Entry entry;
	const Dwarf_CIE *cie = &entry.cie;
	Dwarf_Off next;

	if (frames_entry(section, fde->CIE_pointer, &next, &entry) != 0 || !dwarf_cfi_cie_p(&entry))
		return true;
	/* Without a 'z', other letters leave it unclear where the program starts. */
	if (cie->augmentation[0] != 'z' && cie->augmentation[0] && !streq(cie->augmentation, "S"))
		return false;
	return pass_operands(section, &in, cie->augmentation[0] == 'z' ? "AAB" : "AA", encoding) &&
	       program_is_bounded(section, in, encoding) &&
	       program_is_bounded(section,
				  between(cie->initial_instructions, cie->initial_instructions_end),
				  encoding);
}

static bool all_are_bounded(const struct frame_section *section)
{
	/* Like libdw, this goes on behind a damaged entry if its length is known. */
	for (Dwarf_Off offset = 0, next = 0;; offset = next) {
		Dwarf_CFI_Entry entry;
		int status = frames_entry(section, offset, &next, &entry);

		if (!status && !dwarf_cfi_cie_p(&entry) && !fde_is_bounded(section, &entry.fde))
			return false;
		if (status > 0 || next <= offset)
			return true;
	}
}

/* Each entry has two columns: where a function starts, and where its FDE is. */
static uint64_t search_entry(const struct cfi_check *check, size_t index, size_t column)
{
	struct cursor in = cursor_from(check->search_table, index * SEARCH_ENTRY_SIZE + 4 * column);

	return check->search_base + sign_extend(cursor_little_endian(&in, 4), 32);
}

static bool search(const struct cfi_check *check, uint64_t address, Dwarf_Off *offset)
{
	size_t count = check->search_table.left / SEARCH_ENTRY_SIZE;

	for (size_t low = 0, high = count; low < high;) {
		size_t middle = (low + high) / 2;

		if (address < search_entry(check, middle, 0)) {
			high = middle;
		} else if (middle + 1 < count && address >= search_entry(check, middle + 1, 0)) {
			low = middle + 1;
		} else {
			*offset = search_entry(check, middle, 1) - check->section.address;
			return true;
		}
	}
	return false;
}

static bool search_own_list(struct cfi_check *check, uint64_t address, Dwarf_Off *offset)
{
	struct range anywhere = { .end = UINT64_MAX };
	const struct fde *found;
	bool ignored;

	if (!check->has_list) {
		frames_list(&check->section, anywhere, &check->list, &ignored);
		vec_sort(&check->list, range_compare);
	}
	check->has_list = true;
	found = ranges_find(&check->list, address);
	*offset = found ? found->offset : 0;
	return found;
}

static bool find_fde(struct cfi_check *check, uint64_t address, Dwarf_CFI_Entry *entry)
{
	Dwarf_Off offset, next;

	return (check->search_table.left ? search(check, address, &offset) :
					   search_own_list(check, address, &offset)) &&
	       frames_entry(&check->section, offset, &next, entry) == 0 && !dwarf_cfi_cie_p(entry);
}

bool cfi_is_bounded(struct cfi_check *check, uint64_t address)
{
	Dwarf_CFI_Entry entry;

	if (check->search_table.left)
		return find_fde(check, address, &entry) &&
		       fde_is_bounded(&check->section, &entry.fde);
	if (!check->has_verdict)
		check->verdict = all_are_bounded(&check->section);
	check->has_verdict = true;
	return check->verdict;
}

/* Follows only the offset of the CFA through a program. */
struct cfa_replay {
	uint64_t location;
	uint64_t offsets[MOST_REMEMBERED + 1]; /* those that are remembered, then the current */
	size_t depth;
	bool has_skipped;
};

/* `in` is a copy, at the operands. False for what compilers do not write. */
static bool replay_one(struct cfa_replay *replay, uint8_t opcode, struct cursor in,
		       const struct stray_test *test)
{
	uint64_t *offset = &replay->offsets[replay->depth], value;

	switch (opcode & PRIMARY_OPCODE ?: opcode) {
	case DW_CFA_advance_loc:
		replay->location += opcode & ~PRIMARY_OPCODE;
		return true;
	case DW_CFA_advance_loc1:
	case DW_CFA_advance_loc2:
	case DW_CFA_advance_loc4:
		replay->location += cursor_little_endian(&in, *operands[opcode] - '0');
		return true;
	case DW_CFA_def_cfa:
		cursor_uint(&in);
		*offset = cursor_uint(&in);
		return true;
	case DW_CFA_def_cfa_offset:
		value = cursor_uint(&in);
		if (value == test->offset && test->is_stray(test->context, replay->location))
			replay->has_skipped = true;
		else
			*offset = value;
		return true;
	case DW_CFA_remember_state:
		if (replay->depth == MOST_REMEMBERED)
			return false;
		replay->offsets[++replay->depth] = *offset;
		return true;
	case DW_CFA_restore_state:
		return replay->depth--;
	default:
		return opcode != DW_CFA_set_loc && opcode != DW_CFA_def_cfa_sf &&
		       opcode != DW_CFA_def_cfa_offset_sf;
	}
}

bool cfi_offset_without_strays(struct cfi_check *check, uint64_t address,
			       const struct stray_test *test, uint64_t *offset)
{
	const struct frame_section *section = &check->section;
	Dwarf_CFI_Entry fde, cie;
	struct cursor programs[2];
	struct cfa_replay replay;
	uint8_t encoding;
	Dwarf_Off next;

	if (!find_fde(check, address, &fde) ||
	    frames_entry(section, fde.fde.CIE_pointer, &next, &cie) != 0 ||
	    !dwarf_cfi_cie_p(&cie) || cie.cie.code_alignment_factor != 1)
		return false;
	replay = (struct cfa_replay){};
	encoding = frames_encoding(section, fde.fde.CIE_pointer);
	programs[0] = between(cie.cie.initial_instructions, cie.cie.initial_instructions_end);
	programs[1] = between(fde.fde.start, fde.fde.end);
	if (!frames_pointer(section, &programs[1], encoding, &replay.location) ||
	    !pass_operands(section, &programs[1], cie.cie.augmentation[0] == 'z' ? "AB" : "A",
			   encoding))
		return false;
	for (struct cursor *in = programs; in < programs + ARRAY_SIZE(programs); in++) {
		while (in->left && replay.location <= address) {
			uint8_t opcode = cursor_u8(in);

			if (!replay_one(&replay, opcode, *in, test) ||
			    !pass_operands(section, in, operands_of(opcode), encoding))
				return false;
		}
	}
	*offset = replay.offsets[replay.depth];
	return replay.has_skipped;
}

void cfi_check_free(struct cfi_check *check)
{
	vec_free(&check->list);
}

/* Takes the table only in the one form that linkers write. */
static void take_search_table(struct cfi_check *check, struct cursor header, uint64_t address)
{
	static const uint8_t form[] = { 1, DW_EH_PE_pcrel | DW_EH_PE_sdata4, DW_EH_PE_udata4,
					DW_EH_PE_datarel | DW_EH_PE_sdata4 };
	struct cursor start = cursor_take(&header, sizeof(form) + 4);
	uint64_t count = cursor_little_endian(&header, 4);

	if (header.overran || memcmp(start.at, form, sizeof(form)) != 0)
		return;
	check->search_table = cursor_take(&header, count * SEARCH_ENTRY_SIZE);
	check->search_base = address;
}

struct cfi_check cfi_check_eh_frame(const struct elf_file *file)
{
	struct cfi_check check = { .section = { .file = file,
						.bytes = elf_file_bytes(file, ".eh_frame"),
						.address = frames_eh_address(file),
						.is_eh = true } };
	GElf_Shdr section;
	GElf_Phdr segment;

	/* A section's bytes are shared with libdw, where a segment's would be read once more. */
	if (elf_file_section(file, ".eh_frame_hdr", &section))
		take_search_table(&check, elf_file_bytes(file, ".eh_frame_hdr"), section.sh_addr);
	if (!check.section.bytes.left && check.section.address &&
	    elf_segment(file, PT_GNU_EH_FRAME, &segment)) {
		check.section.bytes = elf_bytes_at(file, check.section.address);
		take_search_table(&check, elf_bytes_at(file, segment.p_vaddr), segment.p_vaddr);
	}
	return check;
}

struct cfi_check cfi_check_debug_frame(const struct elf_file *file)
{
	return (struct cfi_check){ .section = { .file = file,
						.bytes = elf_file_bytes(file, ".debug_frame") } };
}
