#include "dso/dwarf/line_table.h"

#include <dwarf.h>

#include "base/range_sort.h"
#include "dso/elf/bytes.h"

#define FIRST_ROW ((struct line_row){ .file = 1, .line = 1 })

struct line_parser {
	struct dso_module *mod;
	const struct line_sections *sections;
	struct cursor in;
	size_t offset_size;
};

/* Reads a field of a DWARF 5 entry into the member of `out` that suits its form. */
static void read_field(struct line_parser *parser, uint64_t form, struct line_file *out)
{
	struct cursor *in = &parser->in;

	switch (form) {
	case DW_FORM_string:
		out->name = cursor_c_string(in);
		break;
	case DW_FORM_strp:
	case DW_FORM_line_strp:
		out->name = cursor_string_at(form == DW_FORM_strp ? parser->sections->str :
								    parser->sections->line_str,
					     cursor_little_endian(in, parser->offset_size));
		break;
	case DW_FORM_udata:
		out->directory = cursor_uint(in);
		break;
	case DW_FORM_data1:
		out->directory = cursor_u8(in);
		break;
	case DW_FORM_data2 ... DW_FORM_data8:
		out->directory = cursor_little_endian(in, 2 << (form - DW_FORM_data2));
		break;
	case DW_FORM_data16:
		out->md5 = cursor_take(in, MD5_SIZE).at;
		break;
	case DW_FORM_block:
		cursor_blob(in);
		break;
	default:
		cursor_spoil(in);
	}
}

static struct line_file read_entry(struct line_parser *parser, struct cursor format,
				   unsigned fields)
{
	struct line_file entry = { .name = "" };

	while (fields--) {
		uint64_t content = cursor_uint(&format);
		struct line_file field = { .name = "" };

		read_field(parser, cursor_uint(&format), &field);
		if (content == DW_LNCT_path)
			entry.name = field.name;
		else if (content == DW_LNCT_directory_index)
			entry.directory = field.directory;
		else if (content == DW_LNCT_MD5)
			entry.md5 = field.md5;
	}
	return entry;
}

static bool read_list(struct line_parser *parser, struct line_files *out)
{
	unsigned fields = cursor_u8(&parser->in);
	struct cursor format = parser->in;

	for (unsigned i = 0; i < 2 * fields; i++)
		cursor_uint(&parser->in);
	for (size_t count = cursor_count(&parser->in); count && !parser->in.overran; count--)
		if (!module_push(parser->mod, out, read_entry(parser, format, fields)))
			return false;
	return true;
}

/* Before DWARF 5 the lists count from 1, and end with an empty name. */
static bool read_old_list(struct line_parser *parser, bool of_files, struct line_files *out)
{
	struct line_file entry = { .name = "" };

	while (module_push(parser->mod, out, entry)) {
		entry.name = cursor_c_string(&parser->in);
		if (!*entry.name)
			return true;
		if (of_files) {
			entry.directory = cursor_uint(&parser->in);
			cursor_uint(&parser->in); /* time */
			cursor_uint(&parser->in); /* size */
		}
	}
	return false;
}

bool line_table_read(struct dso_module *mod, const struct line_sections *sections, uint64_t offset,
		     const char *build_directory, struct line_table *out)
{
	struct line_parser parser = { .mod = mod,
				      .sections = sections,
				      .in = cursor_from(sections->line, offset) };
	struct cursor table = cursor_contribution(&parser.in, &parser.offset_size);
	struct cursor *in = &parser.in;
	unsigned version = cursor_u16(&table);

	if (version < 2 || version > 5)
		return false;
	if (version >= 5)
		cursor_u16(&table); /* the sizes of an address and of a segment selector */
	*in = cursor_take(&table, cursor_little_endian(&table, parser.offset_size));
	out->program = table;
	out->build_directory = build_directory;
	out->instruction_size = cursor_u8(in);
	if (version >= 4)
		cursor_u8(in); /* operations in an instruction, for VLIW machines */
	cursor_u8(in);	       /* default_is_stmt */
	out->line_base = (int8_t)cursor_u8(in);
	out->line_range = cursor_u8(in);
	out->opcode_base = cursor_u8(in);
	out->operand_counts = cursor_take(in, (uint64_t)out->opcode_base - 1);
	if (version < 5) {
		if (!read_old_list(&parser, false, &out->directories) ||
		    !read_old_list(&parser, true, &out->files))
			return false;
		out->directories.at[0].name = build_directory;
	} else if (!read_list(&parser, &out->directories) || !read_list(&parser, &out->files)) {
		return false;
	}
	return !in->overran && out->line_range;
}

/* NULL, for lack of memory, passes through. */
static const char *join(struct dso_module *mod, const char *directory, const char *name)
{
	if (!name || name[0] == '/' || !*directory)
		return name;
	while (starts_with(name, "./"))
		name += strlen("./");
	return module_printf(mod, "%s%s%s", directory, ends_with(directory, "/") ? "" : "/", name);
}

static const char *full_path(struct dso_module *mod, const struct line_table *table,
			     const struct line_file *file)
{
	const char *path = file->name;

	if (file->directory >= table->directories.len)
		return path;
	/* Directory 0 is the build's own, to which the others are relative. */
	if (file->directory)
		path = join(mod, table->directories.at[file->directory].name, path);
	path = join(mod, table->directories.at[0].name, path);
	if (!streq(table->directories.at[0].name, table->build_directory))
		path = join(mod, table->build_directory, path);
	return path;
}

const char *line_table_path(struct dso_module *mod, struct line_table *table, uint64_t file)
{
	struct line_file *entry = file < table->files.len ? &table->files.at[file] : NULL;

	if (!entry || !*entry->name)
		return "";
	if (!entry->path) {
		entry->path = full_path(mod, table, entry) ?: "";
		if (entry->md5 && *entry->path)
			module_check(mod, map_put_pointer(&mod->md5_by_path, (uintptr_t)entry->path,
							  0, entry->md5));
	}
	return entry->path;
}

/* The state machine that runs a line program. */
struct line_machine {
	struct line_table *table;
	struct range code;
	struct cursor in;
	struct line_row row;
	size_t first; /* the first row of the open sequence */
};

/* The steps of the machine are false when out of memory. */
static inline bool add_row(struct line_machine *machine)
{
	struct line_table *table = machine->table;

	/* Of the rows at one address, only the last describes an instruction. */
	if (table->rows.len > machine->first &&
	    vec_last(&table->rows)->address == machine->row.address)
		table->rows.len--;
	return vec_push(&table->rows, machine->row);
}

static bool end_sequence(struct line_machine *machine)
{
	struct line_table *table = machine->table;
	struct line_sequence sequence = { .range.end = machine->row.address,
					  .first = machine->first,
					  .count = table->rows.len - machine->first };

	machine->row = FIRST_ROW;
	if (sequence.count)
		sequence.range.start = table->rows.at[sequence.first].address;
	if (!range_holds(machine->code, sequence.range.start) ||
	    sequence.range.start >= sequence.range.end) {
		table->rows.len = machine->first;
		return true;
	}
	machine->first = table->rows.len;
	return vec_push(&table->sequences, sequence);
}

static bool run_extended(struct line_machine *machine)
{
	struct cursor operation = cursor_blob(&machine->in);
	uint8_t opcode = cursor_u8(&operation);

	if (opcode == DW_LNE_set_address)
		machine->row.address = cursor_little_endian(&operation, MIN(operation.left, 8));
	return opcode != DW_LNE_end_sequence || end_sequence(machine);
}

static bool run_standard(struct line_machine *machine, uint8_t opcode)
{
	const struct line_table *table = machine->table;
	struct line_row *row = &machine->row;
	struct cursor *in = &machine->in;

	switch (opcode) {
	case 0:
		return run_extended(machine);
	case DW_LNS_copy:
		return add_row(machine);
	case DW_LNS_advance_pc:
		row->address += cursor_uint(in) * table->instruction_size;
		break;
	case DW_LNS_advance_line:
		row->line += (uint32_t)cursor_sleb(in);
		break;
	case DW_LNS_set_file:
		row->file = cursor_uint(in);
		break;
	case DW_LNS_const_add_pc:
		row->address += (uint64_t)table->instruction_size *
				((UINT8_MAX - table->opcode_base) / table->line_range);
		break;
	case DW_LNS_fixed_advance_pc:
		row->address += cursor_u16(in);
		break;
	default:
		for (unsigned left = table->operand_counts.at[opcode - 1]; left; left--)
			cursor_uint(in);
	}
	return true;
}

static bool run_special(struct line_machine *machine, uint8_t opcode)
{
	const struct line_table *table = machine->table;
	uint8_t step = opcode - table->opcode_base;

	machine->row.address += (uint64_t)table->instruction_size * (step / table->line_range);
	machine->row.line += table->line_base + step % table->line_range;
	return add_row(machine);
}

static void run(struct dso_module *mod, struct line_table *table, struct range code)
{
	struct line_machine machine = {
		.table = table, .code = code, .in = table->program, .row = FIRST_ROW
	};
	bool has_memory = true;

	table->has_run = true;
	while (has_memory && machine.in.left) {
		uint8_t opcode = cursor_u8(&machine.in);

		has_memory = opcode < table->opcode_base ? run_standard(&machine, opcode) :
							   run_special(&machine, opcode);
	}
	module_check(mod, has_memory && ranges_sort(&table->sequences));
	if (machine.in.overran)
		module_warn(mod, WARNING_LINES,
			    "a line table is cut short, so some lines are missing");
}

static const struct line_row *find_row(const struct line_row *rows, size_t count, uint64_t address)
{
	while (count > 1) {
		size_t half = count / 2;

		if (rows[half].address <= address)
			rows += half;
		count -= half;
	}
	return rows;
}

void line_table_describe(struct dso_module *mod, struct line_table *table, struct range code,
			 uint64_t address, struct place *place)
{
	const struct line_sequence *sequence;
	const struct line_row *row;

	if (!table->has_run)
		run(mod, table, code);
	sequence = ranges_find_first(&table->sequences, address);
	if (!sequence)
		return;
	row = find_row(&table->rows.at[sequence->first], sequence->count, address);
	place->file = line_table_path(mod, table, row->file);
	place->line = row->line;
}

void line_table_free(struct line_table *table)
{
	vec_free(&table->directories);
	vec_free(&table->files);
	vec_free(&table->rows);
	vec_free(&table->sequences);
}
