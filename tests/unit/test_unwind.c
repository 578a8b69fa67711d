/* What the tests of real programs meet only by chance: odd expressions, and code with no CFI. */
#include <dlfcn.h>
#include <fcntl.h>
#include <stdio.h>

#include <dwarf.h>

#include "dso/arch/x86.h"
#include "dso/elf/bytes.h"
#include "dso/elf/file.h"
#include "dso/unwind/table.h"
#include "dso/unwind/traced.h"
#include "tests/unit/harness.h"

static const uint64_t stack[] = { 11, 22 };

static struct unwind_state small_machine(void)
{
	struct unwind_state machine = { .arch = &arch_x86_64,
					.stack_address = 0x1000,
					.stack = (const uint8_t *)stack,
					.stack_size = sizeof(stack) };

	unwind_state_set(&machine, arch_x86_64.sp, 0x1000);
	return machine;
}

static const struct {
	Dwarf_Op ops[2];
	enum outcome outcome;
} expressions[] = {
	{ .ops = { { .atom = DW_OP_breg7, .number = 8 }, { .atom = DW_OP_deref } },
	  .outcome = OUTCOME_DONE },
	{ .ops = { { .atom = DW_OP_breg7, .number = 9 }, { .atom = DW_OP_deref } },
	  .outcome = OUTCOME_OFF_STACK },
	{ .ops = { { .atom = DW_OP_breg7, .number = -8 }, { .atom = DW_OP_deref } },
	  .outcome = OUTCOME_OFF_STACK },
	{ .ops = { { .atom = DW_OP_breg3 }, { .atom = DW_OP_nop } }, .outcome = OUTCOME_INVALID },
	{ .ops = { { .atom = DW_OP_lit1 }, { .atom = DW_OP_plus } }, .outcome = OUTCOME_INVALID },
	{ .ops = { { .atom = DW_OP_nop }, { .atom = DW_OP_skip, .number = -4, .offset = 1 } },
	  .outcome = OUTCOME_INVALID },
};

TEST_LOOP(expressions_stay_in_bounds, ARRAY_SIZE(expressions))
{
	struct unwind_state machine = small_machine();
	struct cfi_expression expression = { .ops = expressions[_i].ops, .count = 2 };
	uint64_t value = 0;

	ck_assert_int_eq(expression_evaluate(expression, &machine, 0, &value),
			 expressions[_i].outcome);
	ck_assert(expressions[_i].outcome != OUTCOME_DONE || value == 22);
}

TEST(a_rule_that_fails_changes_nothing)
{
	struct unwind_state machine = small_machine();
	union rule_draft draft;

	rule_from_frame_size(&draft.rule, machine.arch, 16);
	ck_assert_int_eq(rule_apply(&draft.rule, &machine), OUTCOME_OFF_STACK);
	ck_assert_uint_eq(machine.registers.value[machine.arch->sp], 0x1000);
	rule_from_frame_size(&draft.rule, machine.arch, 8);
	ck_assert_int_eq(rule_apply(&draft.rule, &machine), OUTCOME_DONE);
	ck_assert_uint_eq(machine.registers.value[machine.arch->pc], 22);
}

#define SETUP "\x55\x48\x89\xe5"
#define CODE(text) (text), .size = sizeof(text) - 1

static const struct {
	const char *code;
	size_t size;
	bool has_record;
} functions[] = {
	{ .code = CODE(SETUP "\x53"), .has_record = true },
	{ .code = CODE("\x55\x53"), .has_record = false },
	{ .code = CODE(SETUP "\x5d\x99"), .has_record = false },
	/* The next function, after an epilogue; and after a tail call and padding. */
	{ .code = CODE(SETUP "\x5d\xc3\x53"), .has_record = false },
	{ .code = CODE(SETUP "\x5d\xe9\x00\x01\x00\x00\x66\x0f\x1f\x44\x00\x00\x53"),
	  .has_record = false },
	/* The same function, after an early return that a branch skips. */
	{ .code = CODE(SETUP "\x74\x02\x5d\xc3\x53"), .has_record = true },
	/* An operand that only looks like such a branch. */
	{ .code = CODE(SETUP "\x66\xb8\x74\x02\x5d\xc3\x53"), .has_record = false },
};

static const struct {
	const char *code;
	size_t size;
} instructions[] = {
	{ .code = CODE("\x48\xb8\1\2\3\4\5\6\7\x08") },	    /* movabs */
	{ .code = CODE("\x66\xc7\x44\x24\x08\1\2") },	    /* movw $n, 8(%rsp) */
	{ .code = CODE("\xf7\xc1\1\2\3\4") },		    /* test $n, %ecx */
	{ .code = CODE("\xf7\xf9") },			    /* idiv %ecx */
	{ .code = CODE("\x66\x0f\x3a\x0f\xc1\x08") },	    /* palignr */
	{ .code = CODE("\xc5\xf8\x77") },		    /* vzeroupper */
	{ .code = CODE("\x62\xe1\xfe\x48\x6f\x46\x01") },   /* vmovdqu64 */
	{ .code = CODE("\x66\x2e\x0f\x1f\x84\0\0\0\0\0") }, /* nopw */
};

TEST_LOOP(instructions_are_split, ARRAY_SIZE(instructions))
{
	uint8_t code[CODE_AFTER] = {};

	memcpy(code, instructions[_i].code, instructions[_i].size);
	ck_assert_uint_eq(x86_split(code, 8).length, instructions[_i].size);
}

TEST_LOOP(a_neighbours_frame_pointer_is_not_taken, ARRAY_SIZE(functions))
{
	uint8_t code[64] = {};
	struct code_window window = {
		.code = code, .size = 32, .site = functions[_i].size, .address = 0x1000
	};

	memcpy(code, functions[_i].code, functions[_i].size);
	ck_assert_int_eq(arch_x86_64.scan_entry(&window, 8).from_record != 0,
			 functions[_i].has_record);
}

#define TRACED_AT 0x1000
enum {
	BX = 3,
	BP = 6,
	SP = 7
};

/* Each is asked about at its start. The frame ends `frame` bytes above register `base`. */
static const struct {
	const char *code;
	size_t size;
	enum trace_result trace;
	unsigned base;
	int frame;
} ways_out[] = {
	/* push %rbp; mov %rsp, %rbp; leave; ret */
	{ .code = CODE(SETUP "\xc9\xc3"), .trace = TRACE_PROVEN, .base = SP, .frame = 8 },
	{ .code = CODE("\xc9\xc3"), .trace = TRACE_PROVEN, .base = BP, .frame = 16 },
	/* call *%rax; add $32, %rsp; pop %rbp; ret */
	{ .code = CODE("\xff\xd0\x48\x83\xc4\x20\x5d\xc3"),
	  .trace = TRACE_LIKELY,
	  .base = SP,
	  .frame = 48 },
	/* je 1f; jmp *%rax; 1: pop %rbx; ret */
	{ .code = CODE("\x74\x02\xff\xe0\x5b\xc3"),
	  .trace = TRACE_PROVEN,
	  .base = SP,
	  .frame = 16 },
	/* mov %rbx, %rsp; pop %rbx; ret */
	{ .code = CODE("\x48\x89\xdc\x5b\xc3"), .trace = TRACE_PROVEN, .base = BX, .frame = 16 },
	/* V8 drops its arguments: leave; pop %rcx; lea (%rsp,%rax,8), %rsp; push %rcx; ret */
	{ .code = CODE("\xc9\x59\x48\x8d\x24\xc4\x51\xc3"),
	  .trace = TRACE_PROVEN,
	  .base = BP,
	  .frame = 16 },
	/* mov (%rdi), %rax; jmp *8(%rax) */
	{ .code = CODE("\x48\x8b\x07\xff\x60\x08"), .trace = TRACE_JUMPS, .base = SP, .frame = 8 },
	/* A call that never returns, and then the next function. */
	{ .code = CODE("\xff\xd0" SETUP "\x5d\xc3"), .trace = TRACE_NO_WAY },
	{ .code = CODE("\xeb\xfe"), .trace = TRACE_NO_WAY },
	/* Into another fiber: mov (%rdi), %rsp; ret */
	{ .code = CODE("\x48\x8b\x27\xc3"), .trace = TRACE_UNKNOWN },
	/* mov $60, %eax; syscall */
	{ .code = CODE("\xb8\x3c\0\0\0\x0f\x05"), .trace = TRACE_ENDS_THREAD },
};

static size_t read_sample(void *context, uint64_t address, void *to, size_t size)
{
	struct cursor rest = cursor_from(*(struct cursor *)context, address - TRACED_AT);

	size = MIN(size, rest.left);
	if (size)
		memcpy(to, rest.at, size);
	return size;
}

TEST_LOOP(the_way_out_shows_the_frame, ARRAY_SIZE(ways_out))
{
	struct cursor bytes = cursor_over(ways_out[_i].code, ways_out[_i].size);
	struct code_source code = { .arch = &arch_x86_64, .read = read_sample, .context = &bytes };
	union rule_draft draft;

	rule_from_exit(&draft.rule, &code, TRACED_AT, true);
	ck_assert_int_eq(draft.rule.trace, ways_out[_i].trace);
	ck_assert_uint_eq(draft.rule.cfa.base, ways_out[_i].base);
	ck_assert_int_eq(draft.rule.cfa.offset, ways_out[_i].frame);
}

/* Backwards, so that a row is met before the epilogue whose state it undoes. */
TEST(each_address_of_libc_has_the_rule_of_its_own_row)
{
	const struct arch *arch = arch_of_host(sizeof(long));
	AUTO(arena_free) struct arena arena = {};
	struct unwind_table *table;
	struct elf_file file;
	struct error err;
	GElf_Shdr text;
	Dwarf_CFI *cfi;
	Dl_info libc;
	size_t compared = 0;
	int fd;

	ck_assert(dladdr(stdin, &libc));
	fd = open(libc.dli_fname, O_RDONLY);
	ck_assert(elf_file_open(&file, fd, &err) && elf_file_section(&file, ".text", &text));
	table = unwind_table_open(fd, arch);
	cfi = dwarf_getcfi_elf(file.elf);
	for (uint64_t at = MIN(text.sh_size, 100000); at--;) {
		const struct rule *rule = unwind_table_rule(table, text.sh_offset + at, true);
		union rule_draft own = { .room = "" };
		AUTO_FREE Dwarf_Frame *row = NULL;

		if (dwarf_cfi_addrframe(cfi, text.sh_addr + at, &row) != 0 ||
		    !rule_from_cfi(&own.rule, arch, row, &arena) || own.rule.kind != RULE_CALLER)
			continue;
		compared++;
		/* The code overrules some rows, and all the more within an instruction. */
		if (!arch->trace_frame && !rule->trace &&
		    (rule->cfa.base != own.rule.cfa.base ||
		     rule->cfa.offset != own.rule.cfa.offset))
			ck_abort_msg("another rule at %#zx", (size_t)(text.sh_addr + at));
	}
	ck_assert_uint_gt(compared, 10000);
	dwarf_cfi_end(cfi);
	unwind_table_close(table);
	elf_file_close(&file);
	close(fd);
}
