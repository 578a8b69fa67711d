#include "dso/elf/go_module.h"

#include "dso/elf/bytes.h"
#include "dso/elf/relocations.h"

/* Fields of runtime.moduledata, in words. */
enum {
	MODULE_TABLE = 0,
	MODULE_NAMES = 1,
	MODULE_FIRST_FUNCTION = 20,
	MODULE_TEXT = 22,
	MODULE_WORDS = 44,
};

/* Where its `gofunc` is since Go 1.27, 1.20 and 1.18. The table's own layout does not show which.
 */
static const uint8_t function_data_words[GO_MODULE_LAYOUTS] = { 43, 40, 38 };

/* Of .go.buildinfo. Since Go 1.18 the version follows it, as a length and text. */
#define BUILD_INFO_HEADER 32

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
	struct relocation found, previous = {};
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

unsigned go_release(const struct elf_file *file)
{
	struct cursor in = cursor_from(elf_file_bytes(file, ".go.buildinfo"), BUILD_INFO_HEADER);
	struct cursor version = cursor_blob(&in);
	/* A build from Go's own tree is "devel go1.28-0123abc". */
	const uint8_t *at = version.left ? memmem(version.at, version.left, "go1.", 4) : NULL;
	unsigned release = 0;

	if (!at)
		return 0;
	in = cursor_from(version, at + 4 - version.at);
	for (uint8_t digit; release < 1000 && (digit = cursor_u8(&in) - '0') < 10;)
		release = 10 * release + digit;
	return release;
}

bool go_module_find(const struct elf_file *file, struct go_module *out)
{
	uint64_t table = elf_is_little_endian(file) ? find_table(file, out) : 0;
	uint64_t words[MODULE_WORDS] = {};

	if (!table)
		return false;
	/* This layout holds addresses, which lld leaves as zero in a position-independent file. */
	if (out->layout == GO_LAYOUT_1_16)
		return cursor_item(&out->functions, 0, out->word);
	if (find_module(file, table, table + (elf_bytes_at(file, table).left - out->names.left),
			words)) {
		/* The runtime checks the same. Otherwise these words have moved. */
		if (words[MODULE_FIRST_FUNCTION] ==
		    words[MODULE_TEXT] + cursor_item(&out->functions, 0, sizeof(uint32_t)))
			out->text = words[MODULE_TEXT];
		for (size_t i = 0; i < GO_MODULE_LAYOUTS; i++)
			out->function_data_guesses[i] = words[function_data_words[i]];
	}
	return out->text;
}
