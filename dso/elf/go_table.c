#include "dso/elf/go_table.h"

#include "base/vec.h"
#include "dso/elf/bytes.h"
#include "dso/elf/relocations.h"

/* From Go's runtime/symtab.go. */
#define FLAG_TOP_FRAME 1
#define FLAG_SP_WRITE 2
#define PCDATA_INLINE_INDEX 2
#define FUNCDATA_INLINE_TREE 3

#define GO_MODULE_LAYOUTS 3
#define DEEPEST_INLINING 256
#define MOST_CLOSURES 32
/* How many inline trees are read to see where they are. */
#define TREES_TO_TRY 32

struct go_table {
	const struct elf_file *file;
	uint32_t layout;
	uint8_t instruction_size, word;
	uint64_t function_count;
	struct cursor names, unit_files, file_names, values, functions;
	uint64_t text;		/* what functions count from; 0 before Go 1.18 */
	uint64_t function_data; /* what inline trees count from; 0 before 1.18, or if unknown */
	uint64_t function_data_guesses[GO_MODULE_LAYOUTS]; /* one for each layout of the module */
};

/* runtime._func. Its tables, each from an address to a number, are given by their offsets. */
struct go_function {
	uint64_t entry;
	const char *name;
	uint32_t sp_table, file_table, line_table, inline_table;
	uint32_t first_file;
	uint8_t flags;
	uint64_t inline_tree; /* an address, or 0 */
};

/* Fields of runtime.moduledata, in words. */
enum {
	MODULE_TABLE = 0,
	MODULE_NAMES = 1,
	MODULE_FIRST_FUNCTION = 20,
	MODULE_TEXT = 22,
	MODULE_WORDS = 44,
};

/* Where its `gofunc` is since Go 1.27, 1.20 and 1.18. The table does not show which. */
static const uint8_t function_data_words[GO_MODULE_LAYOUTS] = { 43, 40, 38 };

/* Of .go.buildinfo. Since Go 1.18 the version follows it, as a length and text. */
#define BUILD_INFO_HEADER 32

static bool read_header(const struct elf_file *file, struct cursor table, struct go_table *out)
{
	struct cursor *parts[] = { &out->names, &out->unit_files, &out->file_names, &out->values,
				   &out->functions };
	struct cursor in = table;
	uint64_t previous = 0;

	*out = (struct go_table){ .file = file, .layout = cursor_u32(&in) };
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
static uint64_t find_table(const struct elf_file *file, struct go_table *out)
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
	Elf_Scn *section = elf_file_section(file, ".rela.dyn", NULL);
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

static bool read_module(const struct elf_file *file, struct go_table *out)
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

bool go_table_is_expected(const struct elf_file *file)
{
	return elf_file_section(file, ".gopclntab", NULL) ||
	       elf_file_section(file, ".go.buildinfo", NULL);
}

struct go_table *go_table_open(const struct elf_file *file)
{
	struct go_table *table = go_table_is_expected(file) ? malloc(sizeof(*table)) : NULL;

	if (table && read_module(file, table))
		return table;
	free(table);
	return NULL;
}

void go_table_close(struct go_table *table)
{
	free(table);
}

/* Go 1.18 turned addresses into 32-bit offsets. */
static size_t address_size(const struct go_table *table)
{
	return table->layout == GO_LAYOUT_1_16 ? table->word : sizeof(uint32_t);
}

/* "" unless a name begins at `offset`. */
static const char *name_at(const struct go_table *table, uint32_t offset)
{
	if (offset >= table->names.left || (offset && table->names.at[offset - 1]))
		return "";
	return cursor_string_at(table->names, offset);
}

static uint64_t read_inline_tree(const struct go_table *table, struct cursor data)
{
	uint32_t offset;

	if (table->layout == GO_LAYOUT_1_16) {
		cursor_take(&data, (table->functions.left - data.left) % table->word);
		return cursor_item(&data, FUNCDATA_INLINE_TREE, table->word);
	}
	offset = cursor_item(&data, FUNCDATA_INLINE_TREE, sizeof(offset));
	return table->function_data && offset != UINT32_MAX ? table->function_data + offset : 0;
}

static bool read_function(const struct go_table *table, struct cursor in, struct go_function *out)
{
	struct cursor tables;
	uint64_t table_count;
	uint8_t data_count;

	out->entry = table->text + cursor_little_endian(&in, address_size(table));
	out->name = name_at(table, cursor_u32(&in));
	cursor_take(&in, 2 * sizeof(uint32_t)); /* args, deferreturn */
	out->sp_table = cursor_u32(&in);
	out->file_table = cursor_u32(&in);
	out->line_table = cursor_u32(&in);
	table_count = cursor_u32(&in);
	out->first_file = cursor_u32(&in);
	if (table->layout == GO_LAYOUT_1_20)
		cursor_u32(&in); /* startLine */
	cursor_u8(&in);		 /* funcID */
	out->flags = cursor_u8(&in);
	cursor_u8(&in);
	data_count = cursor_u8(&in);
	tables = cursor_take(&in, table_count * sizeof(uint32_t));
	out->inline_table = cursor_item(&tables, PCDATA_INLINE_INDEX, sizeof(uint32_t));
	out->inline_tree = data_count > FUNCDATA_INLINE_TREE ? read_inline_tree(table, in) : 0;
	return !in.overran && *out->name;
}

/* What one of a function's tables gives for `address`; -1 if it does not reach so far. */
static int32_t value_at(const struct go_table *table, const struct go_function *function,
			uint32_t values, uint64_t address)
{
	struct cursor in = cursor_from(table->values, values);
	uint64_t end = function->entry;
	uint32_t value = UINT32_MAX;

	for (bool is_first = true; values; is_first = false) {
		uint32_t step = (uint32_t)cursor_sint(&in);

		end += cursor_uint(&in) * table->instruction_size;
		if (in.overran || (!step && !is_first))
			break;
		value += step;
		if (address < end)
			return (int32_t)value;
	}
	return -1;
}

/*
 * The list has only the start of each function. Its own tables show where it ends, and so keep its
 * name off the padding or the C code that follows.
 */
static uint64_t function_index(const struct go_table *table, uint64_t address)
{
	struct cursor list = table->functions;
	size_t size = address_size(table);
	uint64_t low = 0, high = table->function_count;

	while (high - low > 1) {
		uint64_t middle = low + (high - low) / 2;

		if (table->text + cursor_item(&list, 2 * middle, size) <= address)
			low = middle;
		else
			high = middle;
	}
	return low;
}

static bool function_at(const struct go_table *table, uint64_t index, struct go_function *out)
{
	struct cursor list = table->functions;
	uint64_t offset = cursor_item(&list, 2 * index + 1, address_size(table));

	return read_function(table, cursor_from(list, offset), out);
}

static bool find_function(const struct go_table *table, uint64_t address, struct go_function *out)
{
	return function_at(table, function_index(table, address), out) && out->entry &&
	       out->entry <= address && value_at(table, out, out->sp_table, address) >= 0;
}

/* The compiler names a closure after its function, and the linker puts it soon after that. */
bool go_table_closure_parent(const struct go_table *table, uint64_t address, uint64_t *parent)
{
	struct go_function function;
	const char *name, *suffix;
	uint64_t index = function_index(table, address);

	if (!function_at(table, index, &function))
		return false;
	name = function.name;
	suffix = strrchr(name, '.');
	if (!suffix || strncmp(suffix, ".func", strlen(".func")) != 0)
		return false;
	for (int i = 0; i < MOST_CLOSURES && index && function_at(table, --index, &function); i++) {
		*parent = function.entry;
		if (strncmp(function.name, name, suffix - name) == 0 &&
		    !function.name[suffix - name])
			return true;
	}
	return false;
}

bool go_table_frame(const struct go_table *table, uint64_t address, struct go_frame *out)
{
	struct go_function function;

	if (!find_function(table, address, &function))
		return false;
	*out = (struct go_frame){
		.sp_delta = value_at(table, &function, function.sp_table, address),
		/* Go 1.16 has no flags. */
		.is_top =
			(function.flags & FLAG_TOP_FRAME) || streq(function.name, "runtime.goexit"),
		.writes_sp = function.flags & FLAG_SP_WRITE,
		.name = function.name,
	};
	return true;
}

static struct place place_at(const struct go_table *table, const struct go_function *function,
			     uint64_t address)
{
	int32_t file = value_at(table, function, function->file_table, address);
	int32_t line = value_at(table, function, function->line_table, address);
	struct cursor files = table->unit_files;
	uint32_t name = cursor_item(&files, (uint64_t)function->first_file + (uint32_t)file, 4);
	struct place place = PLACE_UNKNOWN;

	place.function = function->name;
	if (file >= 0 && line >= 0 && !files.overran) {
		place.file = cursor_string_at(table->file_names, name);
		place.line = line;
	}
	return place;
}

/* Reads a runtime.inlinedCall: the callee's name, and an address that stands for the call site. */
static const char *read_call(const struct go_table *table, const struct go_function *function,
			     struct cursor tree, uint64_t index, uint64_t *site)
{
	bool is_short = table->layout == GO_LAYOUT_1_20;
	struct cursor in = cursor_from(tree, is_short ? 16 * index + 4 : 20 * index + 12);
	const char *name = name_at(table, cursor_u32(&in));

	*site = function->entry + cursor_u32(&in);
	return in.overran ? "" : name;
}

/* From a wrong base a tree is noise: it seldom has a name, and a site in its function. */
static bool trees_make_sense(const struct go_table *table)
{
	struct cursor list = table->functions;
	unsigned tried = 0, sound = 0;

	for (uint64_t i = 0; i < table->function_count && tried < TREES_TO_TRY; i++) {
		uint64_t offset = cursor_item(&list, 2 * i + 1, address_size(table)), site;
		struct go_function function;
		const char *name;

		if (!read_function(table, cursor_from(list, offset), &function) ||
		    !function.inline_table)
			continue;
		name = read_call(table, &function, elf_bytes_at(table->file, function.inline_tree),
				 0, &site);
		tried++;
		sound += *name && name != name_at(table, 0) &&
			 value_at(table, &function, function.sp_table, site) >= 0;
	}
	return 4 * sound >= 3 * tried;
}

bool go_table_find_inlines(struct go_table *table)
{
	for (size_t i = 0; i < GO_MODULE_LAYOUTS; i++) {
		table->function_data = table->function_data_guesses[i];
		if (trees_make_sense(table))
			return true;
	}
	table->function_data = 0;
	return false;
}

bool go_table_is_known(const struct go_table *table)
{
	unsigned release = go_release(table->file);

	return table->layout == GO_LAYOUT_1_16 || (release && release <= GO_NEWEST_RELEASE);
}

/* Appends the inlined calls at `*address`, outward, and moves it to the outermost call site. */
static bool add_calls(const struct go_table *table, const struct go_function *function,
		      uint64_t *address, struct places *out)
{
	int32_t index = value_at(table, function, function->inline_table, *address);
	struct cursor tree;
	uint64_t at = *address;

	if (index < 0 || !function->inline_tree)
		return true;
	tree = elf_bytes_at(table->file, function->inline_tree);
	while (index >= 0) {
		struct place place = place_at(table, function, at);

		place.function = read_call(table, function, tree, index, &at);
		if (!*place.function || out->len == DEEPEST_INLINING ||
		    value_at(table, function, function->sp_table, at) < 0) {
			out->len = 0;
			return true;
		}
		if (!vec_push(out, place))
			return false;
		index = value_at(table, function, function->inline_table, at);
	}
	*address = at;
	return true;
}

bool go_table_places(const struct go_table *table, uint64_t address, bool with_inlines,
		     struct places *out)
{
	struct place place = PLACE_UNKNOWN;
	struct go_function function;

	out->len = 0;
	if (!find_function(table, address, &function))
		return true;
	place.function = function.name;
	if (!with_inlines)
		return vec_push(out, place);
	if (!add_calls(table, &function, &address, out) ||
	    !vec_push(out, place_at(table, &function, address)))
		return false;
	for (size_t low = 0, high = out->len - 1; low < high; low++, high--) {
		place = out->at[low];
		out->at[low] = out->at[high];
		out->at[high] = place;
	}
	return true;
}
