/* Operands of SDT notes are taken apart as the assembler would, or else not at all. */
#include <elf.h>
#include <inttypes.h>

#include "base/buffer.h"
#include "probe/operand.h"
#include "tests/unit/harness.h"

static const struct {
	unsigned machine;
	const char *list, *expected;
} cases[] = {
	{ .machine = EM_X86_64, .list = "", .expected = "" },
	{ .machine = EM_X86_64,
	  .list = "-4@$5 -8@$-7 8@$0x10",
	  .expected = "s4 5; s8 -7; u8 16; " },
	{ .machine = EM_X86_64,
	  .list = "8@%rax -4@%r10d 2@%cx -1@%sil",
	  .expected = "u8 ax; s4 r10; u2 cx; s1 si; " },
	{ .machine = EM_X86_64,
	  .list = "1@%ah 1@%r8b 8@%rsp",
	  .expected = "u1 ax>>8; u1 r8; u8 sp; " },
	{ .machine = EM_X86_64,
	  .list = "-8@8(%r8) -4@-4(%rbp) 8@(%rdi)",
	  .expected = "s8 [r8+8]; s4 [bp-4]; u8 [di+0]; " },
	{ .machine = EM_X86_64,
	  .list = "-8@(%rax,%r9,8) 1@-96(%rbp,%rax,8)",
	  .expected = "s8 [ax,r9*8+0]; u1 [bp,ax*8-96]; " },
	{ .machine = EM_X86_64,
	  .list = "8@arr(,%r9,8) 2@nums(%rax,%rax)",
	  .expected = "u8 [<arr>,r9*8+0]; u2 [<nums>ax,ax*1+0]; " },
	{ .machine = EM_X86_64,
	  .list = "4@g(%rip) 8@8+gs(%rip) 8@gs-8(%rip)",
	  .expected = "u4 [<g>+0]; u8 [<gs>+8]; u8 [<gs>-8]; " },
	{ .machine = EM_X86_64,
	  .list = "4@si(%rip) 4@rip(%rip) 4@n.0(%rip)",
	  .expected = "u4 [<si>+0]; u4 [<rip>+0]; u4 [<n.0>+0]; " },
	{ .machine = EM_X86_64, .list = "4@v1 8@$text+2", .expected = "u4 [<v1>+0]; u8 <text>2; " },
	{ .machine = EM_X86_64, .list = "8f@%rsi 4f@-32(%rbp)", .expected = "f8 si; f4 [bp-32]; " },
	{ .machine = EM_X86_64,
	  .list = "-4@5 8@rax -4@DWORD PTR -4[rbp]",
	  .expected = "s4 5; u8 ax; s4 [bp-4]; " },
	{ .machine = EM_X86_64,
	  .list = "8@QWORD PTR [rax+r9*8] 8@QWORD PTR g[rip+8]",
	  .expected = "u8 [ax,r9*8+0]; u8 [<g>+8]; " },
	{ .machine = EM_X86_64,
	  .list = "8@QWORD PTR arr[0+rdi*8]",
	  .expected = "u8 [<arr>,di*8+0]; " },
	{ .machine = EM_X86_64,
	  .list = "8@[rax + 8*rcx - 16] 8@[4*rcx + arr]",
	  .expected = "u8 [ax,cx*8-16]; u8 [<arr>,cx*4+0]; " },
	{ .machine = EM_X86_64, .list = "4@dword ptr [rip + g]", .expected = "u4 [<g>+0]; " },
	{ .machine = EM_X86_64, .list = "%rdi 8(%rsp) $3", .expected = "u8 di; u8 [sp+8]; u8 3; " },
	{ .machine = EM_X86_64,
	  .list = "-4@%fs:tl@tpoff 8f@%xmm0 8f@xmm1 4@%eax",
	  .expected = "?; ?; ?; u4 ax; " },
	{ .machine = EM_X86_64,
	  .list = "16f@8(%rsp) 3@%rax 2f@%ax 0@%al 8@",
	  .expected = "?; ?; ?; ?; ?; " },
	{ .machine = EM_X86_64,
	  .list = "8@8(%rip) 8@a-b(%rip) 8@g@GOTPCREL(%rip)",
	  .expected = "?; ?; ?; " },
	{ .machine = EM_X86_64,
	  .list = "8@[rax-rbx] 8@(%rax,%rbx,16) 8@(%rax,%rbx,%rcx) 8@%",
	  .expected = "?; ?; ?; ?; " },
	{ .machine = EM_386, .list = "8(%esp) %eax", .expected = "u4 [sp+8]; u4 ax; " },
	{ .machine = EM_386,
	  .list = "4@4+g@GOTOFF(%ebx,%eax,4)",
	  .expected = "u4 [<g-GOT>bx,ax*4+4]; " },
	{ .machine = EM_386,
	  .list = "4@DWORD PTR g@GOTOFF[ebx+4]",
	  .expected = "u4 [<g-GOT>bx+4]; " },
	{ .machine = EM_AARCH64,
	  .list = "-4@5 -8@-7 4@#3 8@x0 -4@w30",
	  .expected = "s4 5; s8 -7; u4 3; u8 x0; s4 x30; " },
	{ .machine = EM_AARCH64,
	  .list = "-4@[x11] -4@[sp, 96] 8@[x29, #-8]",
	  .expected = "s4 [x11+0]; s4 [sp+96]; u8 [x29-8]; " },
	{ .machine = EM_AARCH64,
	  .list = "8@[x0, x1, lsl 3] 4@[x0, w1, uxtw #2]",
	  .expected = "u8 [x0,x1*8+0]; u4 [x0,x1*4+0]; " },
	{ .machine = EM_AARCH64,
	  .list = "8f@d0 8@x31 4@[x0, w1, sxtw 2] 4@[x0, #:lo12:g]",
	  .expected = "?; ?; ?; ?; " },
};

static void describe(struct buffer *out, const struct operand *operand)
{
	if (operand->kind == OPERAND_UNKNOWN) {
		buffer_printf(out, "?");
		return;
	}
	buffer_printf(out, "%s%u %s",
		      operand->is_float	 ? "f" :
		      operand->is_signed ? "s" :
					   "u",
		      operand->size, operand->kind == OPERAND_MEMORY ? "[" : "");
	if (*operand->symbol)
		buffer_printf(out, "<%s%s>", operand->symbol, operand->is_from_got ? "-GOT" : "");
	buffer_printf(out, "%s%s", operand->base.name, operand->base.shift ? ">>8" : "");
	if (*operand->index.name)
		buffer_printf(out, ",%s*%u", operand->index.name, operand->scale);
	if (operand->kind != OPERAND_REGISTER)
		buffer_printf(out, operand->kind == OPERAND_MEMORY ? "%+" PRId64 "]" : "%" PRId64,
			      operand->displacement);
}

TEST_LOOP(operands_are_taken_apart, ARRAY_SIZE(cases))
{
	AUTO(buffer_free) struct buffer found = {};
	struct operand operand;

	for (const char *list = cases[_i].list; operand_next(&list, cases[_i].machine, &operand);) {
		describe(&found, &operand);
		buffer_printf(&found, "; ");
	}
	ck_assert_str_eq(buffer_text(&found), cases[_i].expected);
}

TEST_LOOP(a_list_that_is_cut_short_is_not_overrun, ARRAY_SIZE(cases))
{
	for (size_t len = 0; len < strlen(cases[_i].list); len++) {
		AUTO_FREE char *cut = strndup(cases[_i].list, len);
		const char *list = cut;
		struct operand operand;

		while (operand_next(&list, cases[_i].machine, &operand))
			ck_assert(operand.text + operand.text_len <= cut + len);
		ck_assert_ptr_eq(list, cut + len);
	}
}

TEST(registers_are_where_the_kernel_saves_them)
{
	const char *x86 = "8@(%rdi,%rsp)", *arm = "8@[sp, x2]";
	struct operand operand;

	ck_assert(operand_next(&x86, EM_X86_64, &operand));
	ck_assert_uint_eq(operand.base.saved_at, 112);
	ck_assert_uint_eq(operand.index.saved_at, 152);
	ck_assert_uint_eq(operand_pc_saved_at(EM_X86_64), 128);
	ck_assert(operand_next(&arm, EM_AARCH64, &operand));
	ck_assert_uint_eq(operand.base.saved_at, 248);
	ck_assert_uint_eq(operand.index.saved_at, 16);
	ck_assert_uint_eq(operand_pc_saved_at(EM_AARCH64), 256);
}
