#include "dso/elf/go_table.h"

#include "base/vec.h"
#include "dso/elf/bytes.h"
#include "dso/elf/go_module.h"

/* From Go's runtime/symtab.go. */
#define FLAG_TOP_FRAME 1
#define FLAG_SP_WRITE 2
#define PCDATA_INLINE_INDEX 2
#define FUNCDATA_INLINE_TREE 3

#define DEEPEST_INLINING 256
/* How many inline trees are read to see where they are. */
#define TREES_TO_TRY 32

struct go_table {
	const struct elf_file *file;
	struct go_module module;
};

/* runtime._func. Its tables, each from an address to a number, are given by their offsets. */
struct function {
	uint64_t entry;
	const char *name;
	uint32_t sp_table, file_table, line_table, inline_table;
	uint32_t first_file;
	uint8_t flags;
	uint64_t inline_tree; /* an address, or 0 */
};

bool go_table_is_expected(const struct elf_file *file)
{
	GElf_Shdr header;

	return elf_file_section(file, ".gopclntab", &header) ||
	       elf_file_section(file, ".go.buildinfo", &header);
}

struct go_table *go_table_open(const struct elf_file *file)
{
	struct go_table table = { .file = file }, *kept;

	if (!go_table_is_expected(file) || !go_module_find(file, &table.module))
		return NULL;
	kept = malloc(sizeof(*kept));
	if (kept)
		*kept = table;
	return kept;
}

void go_table_close(struct go_table *table)
{
	free(table);
}

/* Go 1.18 turned addresses into 32-bit offsets. */
static size_t address_size(const struct go_module *module)
{
	return module->layout == GO_LAYOUT_1_16 ? module->word : sizeof(uint32_t);
}

/* "" unless a name begins at `offset`. */
static const char *name_at(const struct go_module *module, uint32_t offset)
{
	if (offset >= module->names.left || (offset && module->names.at[offset - 1]))
		return "";
	return cursor_string_at(module->names, offset);
}

static uint64_t read_inline_tree(const struct go_module *module, struct cursor data)
{
	uint32_t offset;

	if (module->layout == GO_LAYOUT_1_16) {
		cursor_take(&data, (module->functions.left - data.left) % module->word);
		return cursor_item(&data, FUNCDATA_INLINE_TREE, module->word);
	}
	offset = cursor_item(&data, FUNCDATA_INLINE_TREE, sizeof(offset));
	return module->function_data && offset != UINT32_MAX ? module->function_data + offset : 0;
}

static bool read_function(const struct go_module *module, struct cursor in, struct function *out)
{
	struct cursor tables;
	uint64_t table_count;
	uint8_t data_count;

	out->entry = module->text + cursor_little_endian(&in, address_size(module));
	out->name = name_at(module, cursor_u32(&in));
	cursor_take(&in, 2 * sizeof(uint32_t)); /* args, deferreturn */
	out->sp_table = cursor_u32(&in);
	out->file_table = cursor_u32(&in);
	out->line_table = cursor_u32(&in);
	table_count = cursor_u32(&in);
	out->first_file = cursor_u32(&in);
	if (module->layout == GO_LAYOUT_1_20)
		cursor_u32(&in); /* startLine */
	cursor_u8(&in);		 /* funcID */
	out->flags = cursor_u8(&in);
	cursor_u8(&in);
	data_count = cursor_u8(&in);
	tables = cursor_take(&in, table_count * sizeof(uint32_t));
	out->inline_table = cursor_item(&tables, PCDATA_INLINE_INDEX, sizeof(uint32_t));
	out->inline_tree = data_count > FUNCDATA_INLINE_TREE ? read_inline_tree(module, in) : 0;
	return !in.overran && *out->name;
}

/* What one of a function's tables gives for `address`; -1 if it does not reach so far. */
static int32_t value_at(const struct go_module *module, const struct function *function,
			uint32_t table, uint64_t address)
{
	struct cursor in = cursor_from(module->values, table);
	uint64_t end = function->entry;
	uint32_t value = UINT32_MAX;

	for (bool is_first = true; table; is_first = false) {
		uint32_t step = (uint32_t)cursor_sint(&in);

		end += cursor_uint(&in) * module->instruction_size;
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
static bool find_function(const struct go_module *module, uint64_t address, struct function *out)
{
	struct cursor list = module->functions;
	size_t size = address_size(module);
	uint64_t low = 0, high = module->function_count;

	while (high - low > 1) {
		uint64_t middle = low + (high - low) / 2;

		if (module->text + cursor_item(&list, 2 * middle, size) <= address)
			low = middle;
		else
			high = middle;
	}
	return read_function(module, cursor_from(list, cursor_item(&list, 2 * low + 1, size)),
			     out) &&
	       out->entry && out->entry <= address &&
	       value_at(module, out, out->sp_table, address) >= 0;
}

bool go_table_frame(const struct go_table *table, uint64_t address, struct go_frame *out)
{
	struct function function;

	if (!find_function(&table->module, address, &function))
		return false;
	*out = (struct go_frame){
		.sp_delta = value_at(&table->module, &function, function.sp_table, address),
		/* Go 1.16 has no flags. */
		.is_top =
			(function.flags & FLAG_TOP_FRAME) || streq(function.name, "runtime.goexit"),
		.writes_sp = function.flags & FLAG_SP_WRITE,
		.name = function.name,
	};
	return true;
}

static struct place place_at(const struct go_module *module, const struct function *function,
			     uint64_t address)
{
	int32_t file = value_at(module, function, function->file_table, address);
	int32_t line = value_at(module, function, function->line_table, address);
	struct cursor files = module->unit_files;
	uint32_t name = cursor_item(&files, (uint64_t)function->first_file + (uint32_t)file, 4);
	struct place place = PLACE_UNKNOWN;

	place.function = function->name;
	if (file >= 0 && line >= 0 && !files.overran) {
		place.file = cursor_string_at(module->file_names, name);
		place.line = line;
	}
	return place;
}

/* Reads a runtime.inlinedCall: the callee's name, and an address that stands for the call site. */
static const char *read_call(const struct go_module *module, const struct function *function,
			     struct cursor tree, uint64_t index, uint64_t *site)
{
	bool is_short = module->layout == GO_LAYOUT_1_20;
	struct cursor in = cursor_from(tree, is_short ? 16 * index + 4 : 20 * index + 12);
	const char *name = name_at(module, cursor_u32(&in));

	*site = function->entry + cursor_u32(&in);
	return in.overran ? "" : name;
}

/* From a wrong base a tree is noise, and seldom has the start of a name and a site in its function.
 */
static bool trees_make_sense(const struct go_table *table)
{
	const struct go_module *module = &table->module;
	struct cursor list = module->functions;
	unsigned tried = 0, sound = 0;

	for (uint64_t i = 0; i < module->function_count && tried < TREES_TO_TRY; i++) {
		uint64_t offset = cursor_item(&list, 2 * i + 1, address_size(module)), site;
		struct function function;
		const char *name;

		if (!read_function(module, cursor_from(list, offset), &function) ||
		    !function.inline_table)
			continue;
		name = read_call(module, &function, elf_bytes_at(table->file, function.inline_tree),
				 0, &site);
		tried++;
		sound += *name && name != name_at(module, 0) &&
			 value_at(module, &function, function.sp_table, site) >= 0;
	}
	return 4 * sound >= 3 * tried;
}

bool go_table_find_inlines(struct go_table *table)
{
	struct go_module *module = &table->module;

	for (size_t i = 0; i < GO_MODULE_LAYOUTS; i++) {
		module->function_data = module->function_data_guesses[i];
		if (trees_make_sense(table))
			return true;
	}
	module->function_data = 0;
	return false;
}

bool go_table_is_known(const struct go_table *table)
{
	unsigned release = go_release(table->file);

	return table->module.layout == GO_LAYOUT_1_16 || (release && release <= GO_NEWEST_RELEASE);
}

/* Appends the inlined calls at `*address`, outward, and moves it to the outermost call site. */
static bool add_calls(const struct go_table *table, const struct function *function,
		      uint64_t *address, struct places *out)
{
	const struct go_module *module = &table->module;
	int32_t index = value_at(module, function, function->inline_table, *address);
	struct cursor tree;
	uint64_t at = *address;

	if (index < 0 || !function->inline_tree)
		return true;
	tree = elf_bytes_at(table->file, function->inline_tree);
	while (index >= 0) {
		struct place place = place_at(module, function, at);

		place.function = read_call(module, function, tree, index, &at);
		if (!*place.function || out->len == DEEPEST_INLINING ||
		    value_at(module, function, function->sp_table, at) < 0) {
			out->len = 0;
			return true;
		}
		if (!vec_push(out, place))
			return false;
		index = value_at(module, function, function->inline_table, at);
	}
	*address = at;
	return true;
}

bool go_table_places(const struct go_table *table, uint64_t address, bool with_inlines,
		     struct places *out)
{
	struct place place = PLACE_UNKNOWN;
	struct function function;

	out->len = 0;
	if (!find_function(&table->module, address, &function))
		return true;
	place.function = function.name;
	if (!with_inlines)
		return vec_push(out, place);
	if (!add_calls(table, &function, &address, out) ||
	    !vec_push(out, place_at(&table->module, &function, address)))
		return false;
	for (size_t low = 0, high = out->len - 1; low < high; low++, high--) {
		place = out->at[low];
		out->at[low] = out->at[high];
		out->at[high] = place;
	}
	return true;
}
