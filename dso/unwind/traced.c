#include "dso/unwind/traced.h"

#define BLOCK 2048

/* The code that was read last. */
struct code_block {
	struct code_reader reader;
	const struct code_source *code;
	uint64_t address;
	size_t size;
	uint8_t bytes[BLOCK + 2 * CODE_AFTER];
};

static const uint8_t *read_instruction(void *context, uint64_t address)
{
	struct code_block *block = context;

	if (address - block->address >= block->size) {
		size_t size = block->code->read(block->code->context, address, block->bytes,
						sizeof(block->bytes));

		memset(block->bytes + size, 0, sizeof(block->bytes) - size);
		block->address = address;
		block->size = MIN(size, BLOCK);
	}
	return block->size ? block->bytes + (address - block->address) : NULL;
}

static const struct code_reader *start_reading(struct code_block *block,
					       const struct code_source *code)
{
	block->reader = (struct code_reader){ .read = read_instruction,
					      .context = block,
					      .word = code->arch->word };
	block->code = code;
	block->address = block->size = 0;
	return &block->reader;
}

/* With an entry of 0, it is by the way out. */
void rule_from_entry(struct rule *rule, const struct code_source *code, uint64_t entry,
		     uint64_t address, bool exact)
{
	const struct arch *arch = code->arch;
	enum trace_result result = TRACE_UNKNOWN;
	struct frame_layout layout;
	struct code_block block;

	if (arch->trace)
		result = arch->trace(start_reading(&block, code), entry, address, exact, &layout);
	*rule = (struct rule){ .kind = result == TRACE_ENDS_THREAD ? RULE_ROOT : RULE_NONE };
	if (result >= TRACE_JUMPS)
		rule_from_layout(rule, arch, &layout);
	rule->trace = result;
}

void rule_from_exit(struct rule *rule, const struct code_source *code, uint64_t address, bool exact)
{
	rule_from_entry(rule, code, 0, address, exact);
}

bool code_frame_depth(const struct code_source *code, uint64_t entry, uint64_t address, bool exact,
		      uint32_t *depth)
{
	struct code_block block;

	return code->arch->frame_depth &&
	       code->arch->frame_depth(start_reading(&block, code), entry, address, exact, depth);
}

bool code_moves_sp(const struct code_source *code, struct range range)
{
	struct code_block block;

	return code->arch->moves_sp &&
	       code->arch->moves_sp(start_reading(&block, code), range.start, range.end);
}

bool code_follows_call(const struct code_source *code, uint64_t address)
{
	uint8_t bytes[CODE_BEFORE + CODE_AFTER] = {};
	int64_t target;

	code->read(code->context, address - CODE_BEFORE, bytes, sizeof(bytes));
	return code->arch->call_before(bytes, &target) != CALL_NONE;
}
