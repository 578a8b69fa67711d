#include "dso/unwind/traced.h"

#include <unistd.h>

#define BLOCK 2048

struct code_block {
	const struct file_code *code;
	uint64_t address;
	size_t size;
	uint8_t bytes[BLOCK + 2 * CODE_AFTER];
};

static const uint8_t *read_instruction(void *context, uint64_t address)
{
	struct code_block *block = context;
	uint64_t offset, before;
	ssize_t size;

	if (address - block->address < block->size)
		return block->bytes + (address - block->address);
	if (!loads_offset(block->code->file->loads, address, &offset))
		return NULL;
	before = MIN(offset, BLOCK / 4);
	size = pread(block->code->fd, block->bytes, sizeof(block->bytes), (off_t)(offset - before));
	block->size = 0;
	if (size <= (ssize_t)before)
		return NULL;
	memset(block->bytes + size, 0, sizeof(block->bytes) - size);
	block->address = address - before;
	block->size = MIN(size, BLOCK);
	return block->bytes + before;
}

/* From the entry, unless that is 0. */
static void trace(struct rule *rule, const struct file_code *code, uint64_t entry, uint64_t address,
		  bool exact)
{
	const struct arch *arch = code->arch;
	struct code_block block = { .code = code };
	struct code_reader reader = { .read = read_instruction,
				      .context = &block,
				      .word = arch->word };
	enum trace_result result = TRACE_UNKNOWN;
	struct frame_layout layout;

	if (arch->trace_to_exit)
		result = entry ? arch->trace_from_entry(&reader, entry, address, exact, &layout) :
				 arch->trace_to_exit(&reader, address, exact, &layout);
	*rule = (struct rule){ .kind = result == TRACE_ENDS_THREAD ? RULE_ROOT : RULE_NONE };
	if (result >= TRACE_JUMPS)
		rule_from_layout(rule, arch, &layout);
	rule->trace = result;
}

void rule_from_exit(struct rule *rule, const struct file_code *code, uint64_t address, bool exact)
{
	trace(rule, code, 0, address, exact);
}

void rule_from_entry(struct rule *rule, const struct file_code *code, uint64_t entry,
		     uint64_t address, bool exact)
{
	trace(rule, code, entry, address, exact);
}

bool code_moves_sp(const struct file_code *code, uint64_t offset, uint64_t size)
{
	uint8_t bytes[BLOCK + CODE_AFTER];

	if (!code->arch->moves_sp)
		return false;
	if (size > BLOCK || pread(code->fd, bytes, size, (off_t)offset) != (ssize_t)size)
		return true;
	memset(bytes + size, 0, CODE_AFTER);
	return code->arch->moves_sp(&(struct code_window){ .code = bytes, .size = size },
				    code->arch->word);
}
