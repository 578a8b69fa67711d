/*
 * What a JVM's memory holds. The first byte chooses: code, which is followed to its way out; the
 * names of a method; its lines; or the description of a compiled one.
 */
#include "recorder/runtimes/jvm/blobs.h"
#include "recorder/runtimes/jvm/exits.h"
#include "recorder/runtimes/jvm/methods.h"
#include "tests/fuzz/fuzz.h"

#define STACK 0x10000
#define SITES 32

enum input {
	INPUT_CODE,
	INPUT_NAMES,
	INPUT_LINES,
	INPUT_SCOPES,
	INPUT_COUNT
};

static bool is_sized_at(const void *context, size_t offset)
{
	(void)context;
	return offset % 3 == 0;
}

static void follow_code(struct cursor in, enum code_role role)
{
	uint8_t *code = calloc(1, in.left + CODE_AFTER);
	struct exit_search search = { .code = cursor_over(code, in.left),
				      .role = role,
				      .frame_size = 48,
				      .is_sized_at = is_sized_at };
	struct unwind_state state = { .arch = &arch_x86_64,
				      .stack_address = STACK,
				      .stack = code,
				      .stack_size = in.left,
				      .other.bytes = code };
	struct exit_rule rule;
	uint64_t value;

	INSIST(code);
	cursor_copy(&in, code, in.left);
	unwind_state_set(&state, JVM_RSP, STACK);
	unwind_state_set(&state, JVM_RBP, STACK + 16);
	for (size_t offset = 0; offset < MIN(search.code.left, SITES); offset++) {
		if (exit_find(&search, offset, &rule) == EXIT_NONE)
			continue;
		INSIST(rule.pc.base < MAX_REGISTERS);
		recipe_follow(&rule.pc, &state, &value);
		recipe_follow(&rule.sp, &state, &value);
		recipe_follow(&rule.fp, &state, &value);
	}
	free(code);
}

static void spell(struct cursor in)
{
	AUTO(buffer_free) struct buffer text = {};
	struct cursor holder = fuzz_part(&in), name = fuzz_part(&in);

	if (jvm_method_spell(&text, holder, name, in))
		fuzz_touch_string((const char *)text.at);
}

static void read_scopes(struct jvm *vm, struct cursor in)
{
	struct jvm_blob blob = { .descriptors = fuzz_part(&in) };

	blob.metadata = fuzz_part(&in);
	blob.scopes = in;
	vm->members[SIZE_OF_DESC].at = 8;
	vm->members[DESC_PC] = (struct jvm_member){ .width = 4, .is_signed = true };
	vm->members[DESC_SCOPE] = (struct jvm_member){ .at = 4, .width = 4, .is_signed = true };
	for (size_t offset = 0; offset < SITES; offset++) {
		uint32_t scope = jvm_blob_scope_at(vm, &blob, offset, offset % 2);

		jvm_blob_scope(vm, &blob, jvm_blob_scope(vm, &blob, scope).caller);
	}
}

static void run(struct cursor in)
{
	uint8_t choice = cursor_u8(&in), variant = choice / INPUT_COUNT;
	struct jvm vm = { .version = variant % 2 ? 21 : 17 };

	if (choice % INPUT_COUNT == INPUT_CODE)
		follow_code(in, variant % (CODE_INTERPRETER + 1));
	else if (choice % INPUT_COUNT == INPUT_NAMES)
		spell(in);
	else if (choice % INPUT_COUNT == INPUT_LINES)
		jvm_method_place(&vm, &(struct jvm_method){ .lines = in }, variant);
	else
		read_scopes(&vm, in);
}

static void sow(struct seeds *seeds)
{
	/* A frame that is built, realigned and left; an adapter; a return from the interpreter. */
	seed_literal(seeds, "\x00\x55\x48\x8b\xec\x48\x83\xe4\xf0\x74\x05\xe8\0\0\0\0\xc9\xc3");
	seed_literal(seeds, "\x08\x58\x4c\x8b\xec\x48\x83\xec\x10\x48\x89\x04\x24\xff\xe1");
	seed_literal(seeds, "\x0c\xc9\x41\x5d\x48\x8b\xe3\x41\xff\xe5");
	seed_literal(seeds,
		     "\1a/B$$Lambda+0x1" PART "\xed\xa0\xbd\xed\xb8\x80" PART "([[La/C;J)La/D;");
	seed_literal(seeds, "\2\xff\x00\xc8\x01\x21\x1a\0");
	seed_literal(seeds, "\3\4\0\0\0\1\0\0\0\x08\0\0\0\4\0\0\0" PART "method 1method 2" PART
			    "\0\0\1\3\1\2\1");
}

FUZZ_TARGET("jvm", 20000)
