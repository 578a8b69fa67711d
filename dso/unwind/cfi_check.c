#include "dso/unwind/cfi_check.h"

#include "dso/elf/bytes.h"

/* Far above what any of our machines has, and what any compiler nests. */
#define HIGHEST_REGISTER 1023
#define MOST_REMEMBERED 256

#define PRIMARY_OPCODE 0xc0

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

/* The CIE's and then the FDE's. */
static bool find_programs(const struct frame_entry *entry, struct cursor programs[2])
{
	const Dwarf_CIE *cie = &entry->cie;

	if (cie->initial_instructions > cie->initial_instructions_end)
		return false;
	programs[0] = cursor_over(cie->initial_instructions,
				  cie->initial_instructions_end - cie->initial_instructions);
	programs[1] = entry->rest;
	if (cie->augmentation[0] == 'z')
		return !cursor_blob(&programs[1]).overran;
	/* Without a 'z', other letters leave it unclear where the program starts. */
	return !cie->augmentation[0] || streq(cie->augmentation, "S");
}

bool cfi_is_bounded(const struct frame_entry *entry)
{
	struct cursor programs[2];

	return find_programs(entry, programs) &&
	       program_is_bounded(&entry->section, programs[0], entry->encoding) &&
	       program_is_bounded(&entry->section, programs[1], entry->encoding);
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

bool cfi_offset_without_strays(const struct frame_entry *entry, uint64_t address,
			       const struct stray_test *test, uint64_t *offset)
{
	struct cfa_replay replay = { .location = entry->range.start };
	struct cursor programs[2];

	if (entry->cie.code_alignment_factor != 1 || !find_programs(entry, programs))
		return false;
	for (struct cursor *in = programs; in < programs + ARRAY_SIZE(programs); in++) {
		while (in->left && replay.location <= address) {
			uint8_t opcode = cursor_u8(in);

			if (!replay_one(&replay, opcode, *in, test) ||
			    !pass_operands(&entry->section, in, operands_of(opcode),
					   entry->encoding))
				return false;
		}
	}
	*offset = replay.offsets[replay.depth];
	return replay.has_skipped;
}
