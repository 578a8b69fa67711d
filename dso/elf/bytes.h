/*
 * Small readers that the parsers of this folder share. Like them, they take a file to be
 * little-endian, as on every architecture that can be recorded.
 */
#pragma once

#include "base/range.h"
#include "dso/elf/file.h"

static inline bool elf_is_little_endian(const struct elf_file *file)
{
	return file->header.e_ident[EI_DATA] == ELFDATA2LSB;
}

static inline size_t elf_word_size(const struct elf_file *file)
{
	return file->header.e_ident[EI_CLASS] == ELFCLASS64 ? 8 : 4;
}

/* "" if it has none. */
const char *elf_section_name(const struct elf_file *file, const GElf_Shdr *header);
/* Empty if the section is NULL or has no bytes. They live as long as the file. */
struct cursor elf_section_bytes(Elf_Scn *section);
/* The loaded section that holds `address`, with or without bytes, or NULL. */
Elf_Scn *elf_section_at(const struct elf_file *file, uint64_t address, GElf_Shdr *header);
/* The first segment of that type. */
bool elf_segment(const struct elf_file *file, uint32_t type, GElf_Phdr *out);
/*
 * The bytes from `address` to the end of its section or, in a file with no sections, its segment.
 * The latter are read anew by each call.
 */
struct cursor elf_bytes_at(const struct elf_file *file, uint64_t address);
/* From the first byte of code to the last. Linkers give discarded code an address outside it. */
struct range elf_code_range(const struct elf_file *file);

static inline struct cursor cursor_from(struct cursor whole, uint64_t offset)
{
	cursor_take(&whole, offset);
	return whole;
}

static inline uint16_t cursor_u16(struct cursor *in)
{
	return cursor_little_endian(in, sizeof(uint16_t));
}

static inline uint32_t cursor_u32(struct cursor *in)
{
	return cursor_little_endian(in, sizeof(uint32_t));
}

/* Item `index` of an array of integers, or 0 and an overrun. */
static inline uint64_t cursor_item(struct cursor *array, uint64_t index, size_t size)
{
	struct cursor in = cursor_from(*array, index < array->left ? index * size : UINT64_MAX);
	uint64_t item = cursor_little_endian(&in, size);

	array->overran |= in.overran;
	return item;
}

/* The string at `offset` in a string table; "" if there is none. */
static inline const char *cursor_string_at(struct cursor table, uint64_t offset)
{
	cursor_take(&table, offset);
	return cursor_c_string(&table);
}

/* DWARF's signed LEB128. */
static inline int64_t cursor_sleb(struct cursor *in)
{
	uint64_t value = 0;

	for (unsigned shift = 0; shift < 64; shift += 7) {
		uint8_t byte = cursor_u8(in);

		value |= (uint64_t)(byte & 0x7f) << shift;
		if (byte < 0x80)
			return sign_extend(value, MIN(shift + 7, 64));
	}
	cursor_spoil(in);
	return 0;
}

/* Steps over a DWARF contribution and returns its body. Its length says how wide offsets are. */
static inline struct cursor cursor_contribution(struct cursor *in, size_t *offset_size)
{
	uint64_t length = cursor_u32(in);

	*offset_size = length == UINT32_MAX ? 8 : 4;
	return cursor_take(in, length == UINT32_MAX ? cursor_little_endian(in, 8) : length);
}
