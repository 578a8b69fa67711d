#include "dso/unwind/traced.h"

#define BLOCK 2048
#define BLOCKS 8

/* The code that was read last. Ways through a function go back and forth in it. */
struct code_cache {
	struct code_reader reader;
	const struct code_source *code;
	size_t reads;
	struct code_block {
		uint64_t address;
		size_t size;
		uint8_t bytes[BLOCK + 2 * CODE_AFTER];
	} * last, blocks[BLOCKS];
};

static bool block_holds(const struct code_block *block, uint64_t address)
{
	return address - block->address < block->size;
}

static void read_block(const struct code_source *code, struct code_block *block, uint64_t address)
{
	size_t size = code->read(code->context, address, block->bytes, sizeof(block->bytes));

	memset(block->bytes + size, 0, sizeof(block->bytes) - size);
	block->address = address;
	block->size = MIN(size, BLOCK);
}

static struct code_block *find_block(struct code_cache *cache, uint64_t address)
{
	struct code_block *block;

	for (size_t i = 0; i < MIN(cache->reads, BLOCKS); i++)
		if (block_holds(&cache->blocks[i], address))
			return &cache->blocks[i];
	block = &cache->blocks[cache->reads++ % BLOCKS];
	read_block(cache->code, block, address - address % BLOCK);
	/* A segment may start within the block. */
	if (!block_holds(block, address))
		read_block(cache->code, block, address);
	return block;
}

static const uint8_t *read_instruction(void *context, uint64_t address)
{
	struct code_cache *cache = context;

	if (!cache->last || !block_holds(cache->last, address))
		cache->last = find_block(cache, address);
	return cache->last->size ? cache->last->bytes + (address - cache->last->address) : NULL;
}

static bool is_end(void *context, uint64_t address)
{
	const struct code_source *code = ((struct code_cache *)context)->code;

	return code->is_end && code->is_end(code->context, address);
}

static const struct code_reader *start_reading(struct code_cache *cache,
					       const struct code_source *code)
{
	cache->reader = (struct code_reader){ .read = read_instruction,
					      .is_end = is_end,
					      .context = cache,
					      .word = code->arch->word };
	cache->code = code;
	cache->reads = 0;
	cache->last = NULL;
	return &cache->reader;
}

/* With an entry of 0, it is by the way out. */
void rule_from_entry(struct rule *rule, const struct code_source *code, uint64_t entry,
		     uint64_t address, bool exact)
{
	const struct arch *arch = code->arch;
	enum trace_result result = TRACE_UNKNOWN;
	struct frame_layout layout;
	struct code_cache cache;

	if (arch->trace)
		result = arch->trace(start_reading(&cache, code), entry, address, exact, &layout);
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
	struct code_cache cache;

	return code->arch->frame_depth &&
	       code->arch->frame_depth(start_reading(&cache, code), entry, address, exact, depth);
}

bool code_moves_sp(const struct code_source *code, struct range range)
{
	struct code_cache cache;

	return code->arch->moves_sp &&
	       code->arch->moves_sp(start_reading(&cache, code), range.start, range.end);
}

bool code_follows_call(const struct code_source *code, uint64_t address)
{
	uint8_t bytes[CODE_BEFORE + CODE_AFTER] = {};
	int64_t target;

	code->read(code->context, address - CODE_BEFORE, bytes, sizeof(bytes));
	return code->arch->call_before(bytes, &target) != CALL_NONE;
}
