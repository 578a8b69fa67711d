#include "dso/names/go_module.h"

#include "dso/names/bytes.h"
#include "dso/names/relocations.h"

/* Fields of runtime.moduledata, in words. Go 1.20 put two more before the types. */
enum {
	MODULE_TABLE = 0,
	MODULE_NAMES = 1,
	MODULE_TEXT = 22,
	MODULE_TYPES = 35,
	MODULE_TYPES_END = 36,
	MODULE_FUNCTION_DATA = 38,
	MODULE_WORDS = 41,
};

static bool read_header(const struct elf_file *file, struct cursor table, struct go_module *out)
{
	struct cursor *parts[] = { &out->names, &out->unit_files, &out->file_names, &out->values,
				   &out->functions };
	struct cursor in = table;
	uint64_t previous = 0;

	*out = (struct go_module){ .layout = cursor_u32(&in) };
	if ((out->layout != GO_LAYOUT_1_16 && out->layout != GO_LAYOUT_1_18 &&
	     out->layout != GO_LAYOUT_1_20) ||
	    cursor_u16(&in))
		return false;
	out->instruction_size = cursor_u8(&in);
	out->word = cursor_u8(&in);
	if (!out->instruction_size || out->word != elf_word_size(file))
		return false;
	out->function_count = cursor_little_endian(&in, out->word);
	cursor_take(&in, out->word); /* the number of files */
	if (out->layout != GO_LAYOUT_1_16)
		out->text = cursor_little_endian(&in, out->word);
	for (size_t i = 0; i < ARRAY_SIZE(parts); i++) {
		uint64_t offset = cursor_little_endian(&in, out->word);

		if (offset <= previous || offset >= table.left)
			return false;
		*parts[i] = cursor_from(table, previous = offset);
	}
	return out->function_count && out->function_count < out->functions.left / 8;
}

/* Returns the table's address, or 0. */
static uint64_t find_table(const struct elf_file *file, struct go_module *out)
{
	/* A system linker merges the table of a position-independent program into the last. */
	static const char *const sections[] = { ".gopclntab", ".data.rel.ro.gopclntab",
						".data.rel.ro" };

	for (size_t i = 0; i < ARRAY_SIZE(sections); i++) {
		GElf_Shdr header;
		struct cursor in = elf_section_bytes(elf_file_section(file, sections[i], &header));

		for (size_t offset = 0; offset < in.left; offset += elf_word_size(file))
			if (read_header(file, cursor_from(in, offset), out))
				return header.sh_addr + offset;
	}
	return 0;
}

/* lld leaves a pointer that will be relocated as zero, and keeps its value in the relocation. */
static bool find_relocated(const struct elf_file *file, uint64_t table, uint64_t names,
			   uint64_t words[MODULE_WORDS])
{
	size_t word = elf_word_size(file);
	GElf_Shdr header;
	Elf_Scn *section = elf_file_section(file, ".rela.dyn", &header);
	struct relocation found, previous = { 0 };
	uint64_t module = 0;

	for (size_t i = 0; relocation_read(file, section, i, &found); i++, previous = found) {
		if (found.kind != RELOCATION_RELATIVE)
			continue;
		if (previous.addend == table && found.addend == names &&
		    found.slot == previous.slot + word)
			module = previous.slot;
		if (module && found.slot - module < MODULE_WORDS * word)
			words[(found.slot - module) / word] = found.addend;
	}
	return module;
}

/* Nothing points to the module, but it begins with pointers to the table and its names. */
static bool find_module(const struct elf_file *file, uint64_t table, uint64_t names,
			uint64_t words[MODULE_WORDS])
{
	static const char *const sections[] = { ".go.module", ".noptrdata" };
	size_t word = elf_word_size(file);

	for (size_t i = 0; i < ARRAY_SIZE(sections); i++) {
		for (struct cursor in = elf_file_bytes(file, sections[i]); in.left;
		     cursor_take(&in, word)) {
			if (cursor_item(&in, MODULE_TABLE, word) != table ||
			    cursor_item(&in, MODULE_NAMES, word) != names)
				continue;
			for (size_t at = 0; at < MODULE_WORDS; at++)
				words[at] = cursor_item(&in, at, word);
			return true;
		}
	}
	return find_relocated(file, table, names, words);
}

/* The module may change where the table does not. A length in place of an address shows that. */
static uint64_t function_data(const struct elf_file *file, const uint64_t *words)
{
	GElf_Shdr header;

	if (!elf_section_at(file, words[MODULE_TYPES], &header) ||
	    words[MODULE_TYPES_END] - header.sh_addr > header.sh_size)
		return 0;
	return words[MODULE_FUNCTION_DATA];
}

bool go_module_find(const struct elf_file *file, struct go_module *out)
{
	uint64_t table = elf_is_little_endian(file) ? find_table(file, out) : 0;
	uint64_t words[MODULE_WORDS] = { 0 };

	if (!table)
		return false;
	/* This layout holds addresses, which lld leaves as zero in a position-independent file. */
	if (out->layout == GO_LAYOUT_1_16)
		return cursor_item(&out->functions, 0, out->word);
	if (find_module(file, table, table + (elf_bytes_at(file, table).left - out->names.left),
			words)) {
		out->text = words[MODULE_TEXT];
		out->function_data =
			function_data(file, words + (out->layout == GO_LAYOUT_1_20 ? 2 : 0));
	}
	return out->text;
}
