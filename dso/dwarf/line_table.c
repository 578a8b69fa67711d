#include "dso/dwarf/line_table.h"

#include <dwarf.h>

#include "base/range_sort.h"
#include "dso/elf/bytes.h"

#define FIRST_ROW ((struct line_row){ .file = 1, .line = 1 })

struct machine {
	struct line_table *table;
	struct range code;
	struct cursor in;
	struct line_row row;
	size_t first; /* the first row of the open sequence */
};

/* The steps of the machine are false when out of memory. */
static inline bool add_row(struct machine *machine)
{
	struct line_table *table = machine->table;

	/* Of the rows at one address, only the last describes an instruction. */
	if (table->rows.len > machine->first &&
	    vec_last(&table->rows)->address == machine->row.address)
		table->rows.len--;
	return vec_push(&table->rows, machine->row);
}

static bool end_sequence(struct machine *machine)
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

static bool run_extended(struct machine *machine)
{
	struct cursor operation = cursor_blob(&machine->in);
	uint8_t opcode = cursor_u8(&operation);

	if (opcode == DW_LNE_set_address)
		machine->row.address = cursor_little_endian(&operation, MIN(operation.left, 8));
	return opcode != DW_LNE_end_sequence || end_sequence(machine);
}

static bool run_standard(struct machine *machine, uint8_t opcode)
{
	struct line_header *header = &machine->table->header;
	struct line_row *row = &machine->row;
	struct cursor *in = &machine->in;

	switch (opcode) {
	case 0:
		return run_extended(machine);
	case DW_LNS_copy:
		return add_row(machine);
	case DW_LNS_advance_pc:
		row->address += cursor_uint(in) * header->instruction_size;
		break;
	case DW_LNS_advance_line:
		row->line += (uint32_t)cursor_sleb(in);
		break;
	case DW_LNS_set_file:
		row->file = cursor_uint(in);
		break;
	case DW_LNS_const_add_pc:
		row->address += (uint64_t)header->instruction_size *
				((UINT8_MAX - header->opcode_base) / header->line_range);
		break;
	case DW_LNS_fixed_advance_pc:
		row->address += cursor_u16(in);
		break;
	default:
		for (unsigned left = header->operand_counts.at[opcode - 1]; left; left--)
			cursor_uint(in);
	}
	return true;
}

static bool run_special(struct machine *machine, uint8_t opcode)
{
	const struct line_header *header = &machine->table->header;
	uint8_t step = opcode - header->opcode_base;

	machine->row.address += (uint64_t)header->instruction_size * (step / header->line_range);
	machine->row.line += header->line_base + step % header->line_range;
	return add_row(machine);
}

static void run(struct workspace *work, struct line_table *table, struct range code)
{
	struct machine machine = {
		.table = table, .code = code, .in = table->header.program, .row = FIRST_ROW
	};
	bool has_memory = true;

	table->has_run = true;
	while (has_memory && machine.in.left) {
		uint8_t opcode = cursor_u8(&machine.in);

		has_memory = opcode < table->header.opcode_base ? run_standard(&machine, opcode) :
								  run_special(&machine, opcode);
	}
	workspace_check(work, has_memory && ranges_sort(&table->sequences));
	if (machine.in.overran)
		workspace_warn(work, TROUBLE_LINES,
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

void line_table_describe(struct workspace *work, struct line_table *table, struct range code,
			 uint64_t address, struct place *place)
{
	const struct line_sequence *sequence;
	const struct line_row *row;

	if (!table->has_run)
		run(work, table, code);
	sequence = ranges_find_first(&table->sequences, address);
	if (!sequence)
		return;
	row = find_row(&table->rows.at[sequence->first], sequence->count, address);
	place->file = line_header_path(work, &table->header, row->file);
	place->line = row->line;
}

void line_table_free(struct line_table *table)
{
	line_header_free(&table->header);
	vec_free(&table->rows);
	vec_free(&table->sequences);
}
