/*
 * Go's tables, alone and through the symbolizer. The parts are .text, the table, the module, its
 * inline trees, the version, and a symbol table with its strings.
 */
#include "dso/elf/go_table.h"
#include "dso/symbolize/symbolizer.h"
#include "tests/fuzz/elf_forge.h"

enum {
	TEXT,
	TABLE,
	MODULE,
	TREES
};

static const struct forged_section sections[] = {
	{ .name = ".text", .type = SHT_PROGBITS },
	{ .name = ".gopclntab", .type = SHT_PROGBITS },
	{ .name = ".noptrdata", .type = SHT_PROGBITS },
	{ .name = ".rodata", .type = SHT_PROGBITS },
	{ .name = ".go.buildinfo", .type = SHT_PROGBITS },
	{ .name = ".symtab", .type = SHT_SYMTAB, .link = 7 },
	{ .name = ".strtab", .type = SHT_STRTAB },
};

static void run(struct cursor in)
{
	AUTO_CLOSE int fd = elf_forge(cursor_u8(&in) % 2 ? EM_386 : EM_X86_64, sections,
				      ARRAY_SIZE(sections), &in);
	struct dso_files files = { .binary = fd, .debug = -1, .label = "program" };
	struct places places = {};
	struct go_table *table;
	struct elf_file file;
	struct go_frame frame;
	struct error err;
	struct symbolizer *symbolizer = symbolizer_open(&files, NAME_INLINES, &fuzz_listener, &err);

	INSIST(symbolizer && elf_file_open(&file, fd, &err));
	table = go_table_open(&file);
	for (uint64_t address = FORGED_AT(TEXT) - 1; address < FORGED_AT(TEXT) + 48; address += 6) {
		if (table && go_table_frame(table, address, &frame))
			fuzz_touch_string(frame.name);
		INSIST(symbolizer_lookup(symbolizer, address, &places, &err));
		vec_each (place, &places) {
			fuzz_touch_string(place->function);
			fuzz_touch_string(place->file);
		}
	}
	vec_free(&places);
	go_table_close(table);
	elf_file_close(&file);
	symbolizer_close(symbolizer);
}

/* The list of functions and the one function, with tables at the offsets that put_table() has. */
static void put_functions(struct buffer *seed, uint32_t layout)
{
	bool is_old = layout == GO_LAYOUT_1_16;
	uint64_t entry = is_old ? FORGED_AT(TEXT) : 0;
	size_t size = is_old ? 8 : 4;

	buffer_little_endian(seed, entry, size);
	buffer_little_endian(seed, 4 * size, size);
	buffer_little_endian(seed, entry + 32, size);
	buffer_little_endian(seed, 0, size);
	buffer_little_endian(seed, entry, size);
	buffer_bytes(seed, (uint32_t[9]){ 0, 0, 0, 1, 1, 4, 3 },
		     layout == GO_LAYOUT_1_20 ? 36 : 32);
	put_literal(seed, "\0\0\0\4");
	buffer_bytes(seed, (uint32_t[]){ 0, 0, 9 }, 12);
	for (unsigned i = 0; i < 4; i++)
		buffer_little_endian(seed, is_old ? FORGED_AT(TREES) : 0, size);
}

/* Returns where the names begin. */
static size_t put_table(struct buffer *seed, uint32_t layout)
{
	static const char names[] = "main.main\0main.add", files[] = "/src/main.go";
	static const char values[] = "\0\x02\x20\0\x14\x10\x02\x10\0\0\x08\x02\x08\x01\x10";
	size_t sizes[] = { sizeof(names), 4, sizeof(files), sizeof(values), 0 };
	size_t start = layout == GO_LAYOUT_1_16 ? 64 : 72, offset = start;

	buffer_little_endian(seed, layout, 4);
	put_literal(seed, "\0\0\1\x08");
	buffer_bytes(seed, (uint64_t[]){ 1, 1, FORGED_AT(TEXT) }, start - 48);
	for (size_t i = 0; i < ARRAY_SIZE(sizes); offset += sizes[i++])
		buffer_little_endian(seed, offset, 8);
	buffer_bytes(seed, names, sizeof(names));
	buffer_little_endian(seed, 0, 4);
	buffer_bytes(seed, files, sizeof(files));
	buffer_bytes(seed, values, sizeof(values));
	put_functions(seed, layout);
	return start;
}

static void sow(struct seeds *seeds)
{
	static const uint32_t layouts[] = { GO_LAYOUT_1_16, GO_LAYOUT_1_18, GO_LAYOUT_1_20 };

	for (size_t i = 0; i < ARRAY_SIZE(layouts); i++) {
		uint64_t module[44] = {
			FORGED_AT(TABLE), [20] = FORGED_AT(TEXT), [22] = FORGED_AT(TEXT)
		};
		struct buffer seed = {};

		put_literal(&seed, "\0the code does not matter, only its size" PART);
		module[1] = FORGED_AT(TABLE) + put_table(&seed, layouts[i]);
		for (size_t word = 35; word < ARRAY_SIZE(module); word++)
			module[word] = FORGED_AT(TREES);
		put_literal(&seed, PART);
		buffer_bytes(&seed, module, sizeof(module));
		put_literal(&seed, PART);
		buffer_bytes(&seed, (uint32_t[]){ 0, 10, 2, 10, 2 }, 20);
		put_literal(&seed, PART);
		put_literal(&seed, "a header of thirty-two bytes ...\x08go1.27.3" PART);
		put_symbol_parts(&seed, "main.main", 32);
		seed_take(seeds, &seed);
	}
}

FUZZ_TARGET("go", 2000)
