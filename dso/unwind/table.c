#include "dso/unwind/table.h"

#include "base/io.h"
#include "base/parking.h"
#include "base/range.h"
#include "dso/elf/go_table.h"
#include "dso/unwind/cfi_tables.h"
#include "dso/unwind/traced.h"

#define ENTRY_STUB_SIZE 128
#define LONGEST_PROLOGUE 256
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
	const struct arch *arch;
	int ticket;
	struct elf_file file;
	struct go_table *go;
	struct cfi_tables cfi;
	struct code_source code;
	struct map rules;   /* by offset and key */
	struct map rows;    /* by block, for exact addresses */
	struct map numbers; /* depths and callees: 1 if there is none, or else 2 more than it is */
	struct rule_pool pool;
};

/* The bytes around an address; zero where the file has none. */
struct code_around {
	uint8_t before[CODE_BEFORE], after[CODE_AFTER];
};

/* It also readies the descriptor that libelf has, so it must precede the reading of any section. */
static int fd_of(const struct unwind_table *table)
{
	return parked_borrow(table->ticket);
}

static size_t read_by_address(void *context, uint64_t address, void *to, size_t size)
{
	const struct unwind_table *table = context;
	uint64_t offset;
	ssize_t got = loads_offset(table->file.loads, address, &offset) ?
			      pread(fd_of(table), to, size, (off_t)offset) :
			      0;

	return MAX(got, 0);
}

struct unwind_table *unwind_table_open(int ticket, const struct arch *arch)
{
	struct unwind_table *table = calloc(1, sizeof(*table));
	struct error ignored;

	if (!table)
		return NULL;
	if (!elf_file_open(&table->file, parked_borrow(ticket), &ignored) ||
	    table->file.header.e_machine != arch->machine) {
		unwind_table_close(table);
		return NULL;
	}
	table->arch = arch;
	table->ticket = ticket;
	table->code =
		(struct code_source){ .arch = arch, .read = read_by_address, .context = table };
	table->go = go_table_open(&table->file);
	cfi_tables_open(&table->cfi, &table->file, ticket);
	return table;
}

void unwind_table_close(struct unwind_table *table)
{
	if (!table)
		return;
	cfi_tables_close(&table->cfi);
	go_table_close(table->go);
	elf_file_close(&table->file);
	map_free(&table->rules);
	map_free(&table->rows);
	map_free(&table->numbers);
	rule_pool_free(&table->pool);
	free(table);
}

struct cfi_tables *unwind_table_cfi(struct unwind_table *table)
{
	return &table->cfi;
}

static struct code_around read_code(const struct unwind_table *table, uint64_t offset)
{
	struct code_around code = {};

	(void)read_at(fd_of(table), &code, sizeof(code), offset - CODE_BEFORE);
	return code;
}

static bool find_thunk(const struct unwind_table *table, uint64_t address, struct thunk *out)
{
	uint8_t code[2 * THUNK_REACH] = {};
	uint64_t offset;

	return table->arch->find_thunk && loads_offset(table->file.loads, address, &offset) &&
	       pread(fd_of(table), code, sizeof(code), (off_t)(offset - THUNK_REACH)) >
		       THUNK_REACH &&
	       table->arch->find_thunk(code + THUNK_REACH, table->arch->word, out);
}

static bool has_pushed_in_thunk(const void *table, uint64_t address)
{
	struct thunk thunk;

	return find_thunk(table, address, &thunk) && thunk.pushed;
}

static struct entry_scan scan_entry(const struct unwind_table *table, uint64_t offset,
				    uint64_t address)
{
	uint8_t code[ENTRY_SCAN_BEFORE + ENTRY_SCAN_AFTER + CODE_AFTER] = {};
	size_t before = MIN(offset, ENTRY_SCAN_BEFORE);

	/* The file may end sooner. */
	if (pread(fd_of(table), code, before + ENTRY_SCAN_AFTER, (off_t)(offset - before)) <
	    (ssize_t)before)
		return (struct entry_scan){};
	return table->arch->scan_entry(&(struct code_window){ .code = code,
							      .size = before + ENTRY_SCAN_AFTER,
							      .site = before,
							      .address = address - before },
				       table->arch->word);
}

/* The code is read from where the row starts, as what precedes that may be another function. */
static void correct_row(const struct unwind_table *table, Dwarf_Frame *row, uint64_t address,
			struct rule *rule)
{
	const struct arch *arch = table->arch;
	bool is_unbuilt =
		rule->cfa.kind == IS_REGISTER && rule->cfa.base == arch->sp && !rule->cfa.offset;
	uint8_t code[2 * LONGEST_PROLOGUE + CODE_AFTER] = {};
	struct code_window window = { .code = code, .size = 2 * LONGEST_PROLOGUE };
	struct frame_layout layout;
	Dwarf_Addr start = address;

	dwarf_frame_info(row, &start, NULL, NULL);
	window.site = MIN(address - start, LONGEST_PROLOGUE);
	window.address = address - window.site;
	if (table->code.read(table->code.context, window.address, code, window.size) &&
	    arch->trace_frame(&window, is_unbuilt, &layout))
		rule_from_layout(rule, arch, &layout);
}

/*
 * In each retpoline gcc says that the frame has two words, as is true of a thunk that stands alone.
 * After an inline one, that holds for the rest of the function. True if the rule was affected.
 */
static bool undo_retpolines(const struct unwind_table *table, struct cfi_table *cfi,
			    uint64_t address, struct rule *rule)
{
	struct stray_test test = { .offset = UINT64_C(2) * table->arch->word,
				   .is_stray = has_pushed_in_thunk,
				   .context = table };
	uint64_t offset;

	if (!table->arch->find_thunk || rule->cfa.kind != IS_REGISTER ||
	    rule->cfa.offset != (int32_t)test.offset || rule->cfa.base == table->arch->fp ||
	    !cfi_offset_without_strays(&cfi->entry, address, &test, &offset))
		return false;
	rule->cfa.offset = (int32_t)offset;
	return true;
}

/* What assembly gets that is marked as a function, and has no other directive. */
static bool says_no_frame(const struct arch *arch, const struct rule *rule)
{
	return rule->kind == RULE_CALLER && rule->cfa.kind == IS_REGISTER &&
	       rule->cfa.base == arch->sp && rule->cfa.offset == (int32_t)arch->word;
}

static void check_no_frame(const struct unwind_table *table, uint64_t address, bool exact,
			   struct rule *rule)
{
	union rule_draft draft = { .room = "" };

	rule_from_exit(&draft.rule, &table->code, address + !exact, exact);
	if (draft.rule.trace >= TRACE_LIKELY && !rule_has_same_frame(&draft.rule, rule))
		memcpy(rule, &draft, rule_size(&draft.rule));
}

static bool compile_cfi(struct unwind_table *table, uint64_t address, bool exact, struct rule *rule)
{
	AUTO_FREE Dwarf_Frame *row = NULL;
	struct cfi_table *cfi = cfi_tables_find(&table->cfi, address, &row);

	if (!cfi)
		return true;
	if (!rule_from_cfi(rule, table->arch, row, &table->pool.arena))
		return false;
	undo_retpolines(table, cfi, address, rule);
	if (exact && rule->kind == RULE_CALLER && table->arch->trace_frame)
		correct_row(table, row, address, rule);
	if (says_no_frame(table->arch, rule))
		check_no_frame(table, address, exact, rule);
	return true;
}

static enum go_role go_role_of(const struct arch *arch, const struct go_frame *frame)
{
	if (arch != &arch_x86_64)
		return GO_NONE;
	if (!frame->writes_sp)
		return !frame->sp_delta			      ? GO_FRAMELESS :
		       streq(frame->name, "runtime.schedule") ? GO_SCHEDULES :
								GO_KEEPS_RECORD;
	if (streq(frame->name, "runtime.morestack"))
		return GO_GROWS_STACK;
	return frame->sp_delta ? GO_SWITCHES : GO_SKIPS_CALLER;
}

/*
 * False if it is not Go code. The scheduler's stack starts at mcall, which leaves a goroutine's,
 * and gogo belongs to neither the stack that it leaves nor the one that it enters.
 */
static bool compile_go(const struct unwind_table *table, uint64_t address, bool exact,
		       struct rule *rule)
{
	struct go_frame frame;
	enum go_role role;

	if (!table->go || !go_table_frame(table->go, address, &frame))
		return false;
	/* Go takes its signal handler for a root, since it reads no signal frames. */
	frame.is_top &= table->arch != &arch_x86_64 || !streq(frame.name, "runtime.sigtramp");
	if (frame.is_top || streq(frame.name, "runtime.mcall") || streq(frame.name, "gogo")) {
		rule->kind = RULE_ROOT;
		return true;
	}
	role = go_role_of(table->arch, &frame);
	if (frame.writes_sp && !role)
		return true;
	rule_from_frame_size(rule, table->arch, frame.sp_delta);
	if (role && frame.sp_delta && !exact)
		rule_add_frame_record(rule, table->arch);
	rule->go_role = role;
	/* A signal handler makes it seem that the interrupted instruction called these. */
	rule->was_injected = !table->arch->link && (streq(frame.name, "runtime.asyncPreempt") ||
						    streq(frame.name, "runtime.sigpanic"));
	return true;
}

static bool compile_tables(struct unwind_table *table, uint64_t address, bool exact,
			   struct rule *rule)
{
	return compile_go(table, address, exact, rule) || compile_cfi(table, address, exact, rule);
}

/* The frame is as it was where the thunk began, but for what the thunk has pushed. */
static bool compile_thunk(struct unwind_table *table, uint64_t address, struct thunk thunk,
			  struct rule *rule)
{
	const struct arch *arch = table->arch;

	address -= thunk.from_start;
	if (!thunk.is_frameless && !compile_tables(table, address, true, rule))
		return false;
	if (thunk.is_frameless)
		rule_from_frame_size(rule, arch, 0);
	else if (rule->kind == RULE_NONE)
		rule_from_exit(rule, &table->code, address, true);
	if (rule->cfa.kind == IS_REGISTER && rule->cfa.base == arch->sp)
		rule->cfa.offset += (int32_t)thunk.pushed;
	return true;
}

static bool is_trampoline(const struct trampoline *trampoline, const struct code_around *code,
			  bool exact)
{
	const uint8_t *earlier = (const uint8_t *)code + CODE_BEFORE - trampoline->call_at;

	return memcmp(code->after, trampoline->code, trampoline->size) == 0 ||
	       (exact && memcmp(earlier, trampoline->code, trampoline->size) == 0);
}

static bool compile(struct unwind_table *table, uint64_t offset, bool exact, struct rule *rule)
{
	const struct arch *arch = table->arch;
	struct code_around code = read_code(table, offset);
	struct thunk thunk;
	uint64_t address;
	int64_t target;

	if (is_trampoline(&arch->trampoline, &code, exact)) {
		rule_from_trampoline(rule, arch);
		return true;
	}
	if (!loads_address(table->file.loads, offset - !exact, &address))
		return true;
	if (exact && find_thunk(table, address, &thunk))
		return compile_thunk(table, address, thunk, rule);
	if (!compile_tables(table, address, exact, rule))
		return false;
	if (rule->kind == RULE_NONE && exact && arch->is_leaving(code.after))
		rule_from_frame_size(rule, arch, 0);
	if (rule->kind == RULE_NONE)
		rule_from_exit(rule, &table->code, address + !exact, exact);
	rule->follows_call = arch->call_before((const uint8_t *)&code, &target) != CALL_NONE;
	return true;
}

/* gcc starts a row within each thunk. A thunk with just one row ends where that does. */
static bool ends_in_thunk(const struct unwind_table *table, const struct rule *rule, uint64_t end)
{
	return has_pushed_in_thunk(table, end) || (rule->cfa.offset == (int32_t)table->arch->word &&
						   has_pushed_in_thunk(table, end - 1));
}

/*
 * A program is interrupted at ever new addresses, but in few rows. NULL unless a plain row of
 * CFI is all that there is to know.
 */
static const struct rule *rule_of_row(struct unwind_table *table, uint64_t offset)
{
	struct known_row known = { .next = map_get_pointer(&table->rows, offset / ROW_BLOCK, 0) };
	AUTO_FREE Dwarf_Frame *row = NULL;
	union rule_draft draft = { .room = "" };
	struct cfi_table *cfi;
	Dwarf_Addr end;
	uint64_t address;
	const void *copy;

	for (const struct known_row *each = known.next; each; each = each->next)
		if (range_holds(each->offsets, offset))
			return each->rule;
	if (table->go || table->arch->trace_frame ||
	    !loads_address(table->file.loads, offset, &address))
		return NULL;
	cfi = cfi_tables_find(&table->cfi, address, &row);
	/* In .debug_frame gcc starts no row for a thunk. */
	if (!cfi || !cfi->entry.section.is_eh ||
	    !rule_from_cfi(&draft.rule, table->arch, row, &table->pool.arena) ||
	    draft.rule.kind != RULE_CALLER || dwarf_frame_info(row, NULL, &end, NULL) < 0 ||
	    undo_retpolines(table, cfi, address, &draft.rule) ||
	    ends_in_thunk(table, &draft.rule, end))
		return NULL;
	if (says_no_frame(table->arch, &draft.rule) &&
	    code_moves_sp(&table->code, address, end - address))
		return NULL;
	/* libdw gives too early a start for a row that restores an earlier state. */
	known.offsets = range_of(offset, end - address);
	known.rule = rule_pool_keep(&table->pool, &draft.rule);
	copy = known.rule ? arena_copy(&table->pool.arena, &known, sizeof(known)) : NULL;
	if (copy)
		map_put_pointer(&table->rows, offset / ROW_BLOCK, 0, copy);
	return known.rule;
}

static void compile_other(struct unwind_table *table, uint64_t offset, uint64_t key,
			  struct rule *rule)
{
	uint64_t address = OFFSET_ELSEWHERE, entry;
	bool exact = key & 1;
	struct thunk thunk;

	if (offset != OFFSET_ELSEWHERE &&
	    !loads_address(table->file.loads, offset - !exact, &address))
		return;
	address += !exact;
	if (exact && find_thunk(table, address, &thunk))
		return;
	if (key < KEY_SCANNED)
		rule_from_exit(rule, &table->code, address, exact);
	else if (key < KEY_SINCE)
		rule->scan = scan_entry(table, offset, address);
	else if (loads_address(table->file.loads, (key - KEY_SINCE) / 2, &entry))
		rule_from_entry(rule, &table->code, entry, address, exact);
}

static const struct rule *add_rule(struct unwind_table *table, uint64_t offset, uint64_t key)
{
	union rule_draft draft = { .room = "" };
	const struct rule *rule;

	if (key >= KEY_TRACED)
		compile_other(table, offset, key, &draft.rule);
	else if (!compile(table, offset, key, &draft.rule))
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
	struct code_around code = read_code(table, offset);

	return table->arch->flow(code.after, table->arch->word);
}

bool unwind_table_closure_parent(const struct unwind_table *table, uint64_t offset,
				 uint64_t *parent)
{
	uint64_t address;

	return table->go && loads_address(table->file.loads, offset, &address) &&
	       go_table_closure_parent(table->go, address, &address) &&
	       loads_offset(table->file.loads, address, parent);
}

static bool find_callee(const struct unwind_table *table, uint64_t offset, uint64_t *target)
{
	struct code_around code = read_code(table, offset);
	int64_t distance = 0;
	uint64_t address;

	return table->arch->call_before((const uint8_t *)&code, &distance) == CALL_DIRECT &&
	       loads_address(table->file.loads, offset, &address) &&
	       loads_offset(table->file.loads, address + distance, target);
}

bool unwind_table_callee(struct unwind_table *table, uint64_t offset, uint64_t *target)
{
	uint64_t known = map_get(&table->numbers, offset, KEY_CALLEE);

	if (!known) {
		known = find_callee(table, offset, target) ? *target + 2 : 1;
		map_put(&table->numbers, offset, KEY_CALLEE, known);
	}
	*target = known - 2;
	return known > 1;
}

static bool measure_frame(struct unwind_table *table, uint64_t offset, bool exact, uint32_t *depth)
{
	uint64_t address, entry;

	if (!loads_address(table->file.loads, offset, &address))
		return false;
	entry = cfi_tables_bounds(&table->cfi, address - !exact).start;
	return entry && code_frame_depth(&table->code, entry, address, exact, depth);
}

bool unwind_table_frame_depth(struct unwind_table *table, uint64_t offset, bool exact,
			      uint32_t *depth)
{
	uint64_t known = map_get(&table->numbers, offset, exact);

	if (!known) {
		known = measure_frame(table, offset, exact, depth) ? *depth + UINT64_C(2) : 1;
		map_put(&table->numbers, offset, exact, known);
	}
	*depth = known - 2;
	return known > 1;
}

bool unwind_table_near_entry(const struct unwind_table *table, uint64_t offset)
{
	uint64_t address;

	return loads_address(table->file.loads, offset, &address) &&
	       address - table->file.header.e_entry < ENTRY_STUB_SIZE;
}
