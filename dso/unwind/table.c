#include "dso/unwind/table.h"

#include "dso/unwind/compile.h"

#define ENTRY_STUB_SIZE 128
#define ROW_BLOCK 512

/* Which of an offset's rules is meant. The lowest bit is for exactness. */
enum {
	KEY_BEST = 0,
	KEY_TRACED = 2,
	KEY_SCANNED = 4,
	KEY_SINCE = 6, /* plus twice the entry */
};

/* Among a table's numbers, 0 and 1 are for depths. */
#define KEY_CALLEE 2

/* A range of a file to which one row of its CFI applies. */
struct known_row {
	struct range offsets;
	const struct rule *rule;
	const struct known_row *next; /* that touches the same block */
};

struct unwind_table {
	struct unwind_file file;
	struct map rules;   /* by offset and key */
	struct map rows;    /* by block, for exact addresses */
	struct map numbers; /* depths and callees: 1 if there is none, or else 2 more than it is */
	struct rule_pool pool;
};

struct unwind_table *unwind_table_open(int ticket, const struct arch *arch)
{
	struct unwind_table *table = calloc(1, sizeof(*table));

	if (table && unwind_file_open(&table->file, ticket, arch, &table->pool.arena))
		return table;
	unwind_table_close(table);
	return NULL;
}

void unwind_table_close(struct unwind_table *table)
{
	if (!table)
		return;
	unwind_file_close(&table->file);
	map_free(&table->rules);
	map_free(&table->rows);
	map_free(&table->numbers);
	rule_pool_free(&table->pool);
	free(table);
}

struct cfi_tables *unwind_table_cfi(struct unwind_table *table)
{
	return &table->file.cfi;
}

static const struct rule *add_row(struct unwind_table *table, uint64_t offset)
{
	struct known_row known = { .next = map_get_pointer(&table->rows, offset / ROW_BLOCK, 0) };
	union rule_draft draft = { .room = "" };
	const void *copy;

	if (!compile_row(&table->file, offset, &draft.rule, &known.offsets))
		return NULL;
	known.rule = rule_pool_keep(&table->pool, &draft.rule);
	copy = known.rule ? arena_copy(&table->pool.arena, &known, sizeof(known)) : NULL;
	if (copy)
		map_put_pointer(&table->rows, offset / ROW_BLOCK, 0, copy);
	return known.rule;
}

/* A program is interrupted at ever new addresses, but in few rows. */
static const struct rule *rule_of_row(struct unwind_table *table, uint64_t offset)
{
	for (const struct known_row *each = map_get_pointer(&table->rows, offset / ROW_BLOCK, 0);
	     each; each = each->next)
		if (range_holds(each->offsets, offset))
			return each->rule;
	return add_row(table, offset);
}

static const struct rule *add_rule(struct unwind_table *table, uint64_t offset, uint64_t key)
{
	union rule_draft draft = { .room = "" };
	const struct rule *rule;
	bool exact = key & 1;

	if (key >= KEY_SINCE)
		compile_since(&table->file, (key - KEY_SINCE) / 2, offset, exact, &draft.rule);
	else if (key >= KEY_SCANNED)
		draft.rule.scan = unwind_file_scan(&table->file, offset, exact);
	else if (key >= KEY_TRACED)
		compile_traced(&table->file, offset, exact, &draft.rule);
	else if (!compile_best(&table->file, offset, exact, &draft.rule))
		return NULL;
	rule = rule_pool_keep(&table->pool, &draft.rule);
	return rule && map_put_pointer(&table->rules, offset, key, rule) ? rule : NULL;
}

static const struct rule *rule_by_key(struct unwind_table *table, uint64_t offset, uint64_t key)
{
	const struct rule *rule = map_get_pointer(&table->rules, offset, key);

	if (!rule && key == KEY_BEST + 1)
		rule = rule_of_row(table, offset);
	return rule ?: add_rule(table, offset, key);
}

const struct rule *unwind_table_rule(struct unwind_table *table, uint64_t offset, bool exact)
{
	return rule_by_key(table, offset, KEY_BEST + exact);
}

const struct rule *unwind_table_traced(struct unwind_table *table, uint64_t offset, bool exact)
{
	return rule_by_key(table, offset, KEY_TRACED + exact);
}

const struct rule *unwind_table_scanned(struct unwind_table *table, uint64_t offset, bool exact)
{
	return rule_by_key(table, offset, KEY_SCANNED + exact);
}

const struct rule *unwind_table_rule_since(struct unwind_table *table, uint64_t entry,
					   uint64_t offset, bool exact)
{
	return rule_by_key(table, offset, KEY_SINCE + 2 * entry + exact);
}

struct flow unwind_table_flow(const struct unwind_table *table, uint64_t offset)
{
	return unwind_file_flow(&table->file, offset);
}

bool unwind_table_closure_parent(const struct unwind_table *table, uint64_t offset,
				 uint64_t *parent)
{
	uint64_t address;

	return table->file.go && loads_address(table->file.elf.loads, offset, &address) &&
	       go_table_closure_parent(table->file.go, address, &address) &&
	       loads_offset(table->file.elf.loads, address, parent);
}

bool unwind_table_callee(struct unwind_table *table, uint64_t offset, uint64_t *target)
{
	uint64_t known = map_get(&table->numbers, offset, KEY_CALLEE);

	if (!known) {
		known = unwind_file_callee(&table->file, offset, target) ? *target + 2 : 1;
		map_put(&table->numbers, offset, KEY_CALLEE, known);
	}
	*target = known - 2;
	return known > 1;
}

bool unwind_table_frame_depth(struct unwind_table *table, uint64_t offset, bool exact,
			      uint32_t *depth)
{
	uint64_t known = map_get(&table->numbers, offset, exact);

	if (!known) {
		known = unwind_file_frame_depth(&table->file, offset, exact, depth) ?
				*depth + UINT64_C(2) :
				1;
		map_put(&table->numbers, offset, exact, known);
	}
	*depth = known - 2;
	return known > 1;
}

bool unwind_table_near_entry(const struct unwind_table *table, uint64_t offset)
{
	uint64_t address;

	return loads_address(table->file.elf.loads, offset, &address) &&
	       address - table->file.elf.header.e_entry < ENTRY_STUB_SIZE;
}
