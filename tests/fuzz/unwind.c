/*
 * Call frame information, the decoders of machine code, and the walk that uses them. The input is a
 * byte for the arch and the kind of code; a part for each section; the offsets in the
 * code and the stack that the registers have; and the stack.
 */
#include "dso/unwind/walk.h"
#include "tests/fuzz/elf_forge.h"

#define STACK_AT 0x7000000
#define MOST_FRAMES 64
#define WALKS 8

static const struct arch *const arches[] = { &arch_x86_64, &arch_i386, &arch_aarch64 };
enum section {
	TEXT,
	SEARCH_TABLE,
	EH_FRAME,
	DEBUG_FRAME
};
static const struct forged_section sections[] = { { .name = ".text", .type = SHT_PROGBITS },
						  { .name = ".eh_frame_hdr", .type = SHT_PROGBITS },
						  { .name = ".eh_frame", .type = SHT_PROGBITS },
						  { .name = ".debug_frame",
						    .type = SHT_PROGBITS } };

struct program {
	const struct arch *arch;
	struct unwind_table *table;
	bool is_generated;
};

static bool find_code(void *context, uint64_t address, struct code_range *code)
{
	struct program *program = context;

	*code = (struct code_range){ .range = { .end = FORGED_AT(1) },
				     .table = program->is_generated ? NULL : program->table,
				     .owner = program,
				     .is_generated = program->is_generated };
	return range_holds(code->range, address);
}

static const struct rule *trace_generated(void *context, uint64_t address, bool exact)
{
	return unwind_table_traced(((struct program *)context)->table, address, exact);
}

static void walk_from(struct program *program, struct cursor *places, struct cursor stack)
{
	const struct arch *arch = program->arch;
	uint64_t chain[] = { FORGED_AT(0) + cursor_u8(places), FORGED_AT(0) + cursor_u8(places) };
	struct stack_walk walk = { .state = { .arch = arch,
					      .stack_address = STACK_AT,
					      .stack = stack.at,
					      .stack_size = stack.left },
				   .find_code = find_code,
				   .context = program,
				   .chain = chain,
				   .chain_length = chain[0] % (ARRAY_SIZE(chain) + 1),
				   .most_frames = MOST_FRAMES,
				   .is_precise = chain[1] & 2,
				   .trace_generated = trace_generated };
	struct walked_frames frames = {};

	for (unsigned i = 0; i < arch->registers; i++)
		unwind_state_set(&walk.state, i, STACK_AT + i * arch->word);
	unwind_state_set(&walk.state, arch->pc, FORGED_AT(0) + cursor_u8(places));
	unwind_state_set(&walk.state, arch->sp, STACK_AT);
	unwind_state_set(&walk.state, arch->fp, STACK_AT + cursor_u8(places));
	if (arch->link)
		unwind_state_set(&walk.state, arch->link, chain[1]);
	INSIST(walk_stack(&walk, &frames) != WALK_NO_MEMORY && frames.len <= MOST_FRAMES);
	vec_free(&frames);
	unwind_table_frame_depth(program->table, chain[0], chain[1] % 2, &(uint32_t){ 0 });
}

static void run(struct cursor in)
{
	unsigned kind = cursor_u8(&in);
	struct program program = { .arch = arches[kind % 4 % ARRAY_SIZE(arches)],
				   .is_generated = kind & 4 };
	AUTO_CLOSE int fd = elf_forge(program.arch->machine, sections, ARRAY_SIZE(sections), &in);
	struct cursor places = fuzz_part(&in);
	AUTO_FREE void *stack = fuzz_copy(in);

	program.table = unwind_table_open(fd, program.arch);
	INSIST(program.table);
	for (unsigned i = 0; i < WALKS && places.left; i++)
		walk_from(&program, &places, cursor_over(stack, in.left));
	unwind_table_close(program.table);
}

static void put_entry(struct buffer *seed, struct buffer *entry)
{
	buffer_little_endian(seed, entry->len, 4);
	buffer_bytes(seed, entry->at, entry->len);
	entry->len = 0;
}

/* One CIE, with the CFA a word above the stack pointer, and one FDE. */
static void put_frames(struct buffer *seed, const struct arch *arch, bool is_eh, struct cursor rows)
{
	AUTO(buffer_free) struct buffer entry = {};
	uint8_t link = arch->link ?: arch->pc;
	size_t start = seed->len;

	buffer_little_endian(&entry, is_eh ? 0 : UINT32_MAX, 4);
	put_literal(&entry, "\x01\0\x01");
	buffer_bytes(
		&entry,
		(uint8_t[]){ 0x80 - arch->word, link, 0x0c, arch->sp, arch->word, 0x80 | link, 1 },
		7);
	put_entry(seed, &entry);
	buffer_little_endian(&entry, is_eh ? seed->len - start + 4 : 0, 4);
	buffer_little_endian(&entry, FORGED_AT(0), arch->word);
	buffer_little_endian(&entry, 64, arch->word);
	buffer_bytes(&entry, rows.at, rows.left);
	put_entry(seed, &entry);
}

#define LITERAL(text) cursor_over(text, sizeof(text) - 1)

/* A function that sets up a frame, calls itself, and returns. */
static struct cursor code_for(const struct arch *arch, uint64_t *after_call)
{
	*after_call = arch->link ? 12 : 13;
	if (arch->link)
		return LITERAL("\xfd\x7b\xbf\xa9\xfd\x03\x00\x91\xfe\xff\xff\x97\xfd\x7b\xc1\xa8"
			       "\xc0\x03\x5f\xd6");
	return LITERAL(
		"\x55\x48\x89\xe5\x48\x83\xec\x10\xe8\xf3\xff\xff\xff\x48\x83\xc4\x10\x74\x01"
		"\x90\x5d\xc3\xcc\xcc");
}

static void put_search_table(struct buffer *seed)
{
	const int32_t fde = 18; /* the size of the CIE before it */

	put_literal(seed, "\x01\x1b\x03\x3b");
	buffer_bytes(seed, (int32_t[]){ FORGED_SIZE - 4, 1, -FORGED_SIZE, FORGED_SIZE + fde }, 16);
}

/* `section` has the rows. The search table comes with .eh_frame. */
static void sow_one(struct seeds *seeds, uint8_t kind, enum section section, struct cursor rows)
{
	const struct arch *arch = arches[kind % 4];
	struct buffer seed = {};
	uint64_t after_call;
	struct cursor code = code_for(arch, &after_call);

	buffer_bytes(&seed, &kind, 1);
	buffer_bytes(&seed, code.at, code.left);
	for (unsigned i = 1; i < ARRAY_SIZE(sections); i++) {
		put_literal(&seed, PART);
		if (i == SEARCH_TABLE && i == section)
			put_search_table(&seed);
		else if (i == section || (i == EH_FRAME && section == SEARCH_TABLE))
			put_frames(&seed, arch, i == EH_FRAME, rows);
	}
	put_literal(&seed, PART "\x0d\x0c\x00\x00\x0d\x0d\x08\x00\x0c\x0c\x10\x10" PART);
	for (size_t i = 1; i <= 4; i++) {
		buffer_little_endian(&seed, STACK_AT + 2 * i * arch->word, arch->word);
		buffer_little_endian(&seed, FORGED_AT(0) + after_call, arch->word);
	}
	seed_take(seeds, &seed);
}

static void sow(struct seeds *seeds)
{
	for (size_t kind = 0; kind < ARRAY_SIZE(arches); kind++) {
		/* Offsets and registers; then expressions, for the CFA and for two registers. */
		for (enum section section = SEARCH_TABLE; section <= EH_FRAME; section++)
			sow_one(seeds, kind, section,
				LITERAL("\x41\x0e\x10\x86\x02\x43\x0d\x06\x0a\x50\x0b\x07\x10"));
		sow_one(seeds, kind, DEBUG_FRAME,
			LITERAL("\x0f\x0b\x77\x08\x80\x00\x3f\x1a\x3b\x2a\x33\x24\x22"
				"\x10\x06\x03\x77\x00\x06\x16\x03\x07\x31\x28\x01\x00\x96\x12\x1b"));
		sow_one(seeds, kind, TEXT, LITERAL(""));
		sow_one(seeds, kind | 4, TEXT, LITERAL(""));
	}
}

FUZZ_TARGET("unwind", 2000)
