/* DWARF line tables. The parts are .debug_line, without its length, and the two string sections. */
#include "dso/dwarf/line_table.h"
#include "tests/fuzz/fuzz.h"

#define MOST_LOOKUPS 64

static void describe(struct dso_module *mod, struct line_table *table, uint64_t address)
{
	struct place place = PLACE_UNKNOWN;

	line_table_describe(mod, table, (struct range){ .start = 1, .end = UINT64_MAX }, address,
			    &place);
	fuzz_touch_string(place.file);
}

static void run(struct cursor in)
{
	AUTO(buffer_free) struct buffer whole = {};
	struct cursor program = fuzz_part(&in), strings = fuzz_part(&in);
	AUTO_FREE void *str = fuzz_copy(strings);
	AUTO_FREE void *line_str = fuzz_copy(in);
	AUTO_FREE void *line = NULL;
	struct dso_module mod = { .files.label = "program", .listener = &fuzz_listener };
	struct line_table table = {};
	struct line_sections sections;

	buffer_little_endian(&whole, program.left, 4);
	buffer_bytes(&whole, program.at, program.left);
	line = fuzz_copy(cursor_over(whole.at, whole.len));
	sections = (struct line_sections){ .line = cursor_over(line, whole.len),
					   .str = cursor_over(str, strings.left),
					   .line_str = cursor_over(line_str, in.left) };
	if (line_table_read(&mod, &sections, 0, "/build", &table)) {
		describe(&mod, &table, 0x1004);
		for (size_t i = 0; i < MIN(table.rows.len, MOST_LOOKUPS); i++)
			describe(&mod, &table, table.rows.at[i].address + i % 3 - 1);
		map_each (entry, &mod.md5_by_path)
			fuzz_touch(entry->value.pointer, MD5_SIZE);
	}
	INSIST(!mod.out_of_memory);
	line_table_free(&table);
	map_free(&mod.md5_by_path);
	arena_free(&mod.arena);
}

static void sow_one(struct seeds *seeds, unsigned version, const char *lists, size_t size)
{
	static const char parameters[] = "\x01\x01\x01\xfb\x0e\x0d\0\1\1\1\1\0\0\0\1\0\0\1";
	struct buffer seed = {};

	buffer_little_endian(&seed, version, 2);
	buffer_bytes(&seed, "\x08", version >= 5 ? 2 : 0);
	buffer_little_endian(&seed, sizeof(parameters) - 1 + size, 4);
	put_literal(&seed, parameters);
	buffer_bytes(&seed, lists, size);
	/* Two sequences, with special opcodes and most of the standard ones. */
	put_literal(&seed,
		    "\0\x09\x02\0\x10\0\0\0\0\0\0\x14\x4b\x03\x7f\x02\x08\x01\x04\x01\x08\x21"
		    "\x09\x04\0\0\x01\x01\0\x09\x02\0\x20\0\0\0\0\0\0\x13\x02\x04\0\x01\x01");
	put_literal(&seed, PART "a.c\0" PART "/src\0./lib\0");
	seed_take(seeds, &seed);
}

static void sow(struct seeds *seeds)
{
	static const char old[] = "lib\0\0a.c\0\x01\0\0b.h\0\0\0\0\0";
	static const char new[] =
		"\x01\x01\x1f\x02\0\0\0\0\x05\0\0\0\x03\x01\x0e\x02\x0b\x05\x1e\x02"
		"\0\0\0\0\0ghijklmnopqrstuv\0\0\0\0\x01ghijklmnopqrstuv";

	sow_one(seeds, 4, old, sizeof(old) - 1);
	sow_one(seeds, 5, new, sizeof(new) - 1);
}

FUZZ_TARGET("lines", 20000)
