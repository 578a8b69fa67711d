#include "recorder/runtimes/jit/prologues.h"

#include <xxhash.h>

#include "base/io.h"

#define MOST_PROLOGUES 65536
/* Code is not freed and replaced sooner than this after it has run. */
#define TRUST_NS (50 * NS_PER_MS)

struct known_prologue {
	struct prologue_analysis prologue;
	uint64_t checked_at;
	uint64_t hash; /* of the code around it */
};

void prologues_free(struct prologues *prologues)
{
	vec_free(&prologues->all);
	map_free(&prologues->by_address);
}

/* The window ends where the pages beside the address's own cannot be read. */
static bool look(struct runtime *runtime, const struct arch *arch, uint64_t address,
		 struct prologue_analysis *prologue)
{
	uint8_t code[PROLOGUE_BEFORE + PROLOGUE_AFTER + CODE_AFTER] = {};
	uint64_t start = address - PROLOGUE_BEFORE, end = address + PROLOGUE_AFTER, at = start;
	int64_t target;

	for (uint64_t size; at < end; at += size) {
		size = MIN(end - at, SMALLEST_PAGE - at % SMALLEST_PAGE);
		if (runtime_peek(runtime, at, code + (at - start), size))
			continue;
		if (at + size > address)
			break;
		memset(code, 0, at + size - start);
	}
	if (at <= address || start > address)
		return false;
	*prologue = arch->analyze_prologue(&(struct code_window){
		.code = code, .size = at - start, .site = PROLOGUE_BEFORE, .address = start });
	prologue->follows_call =
		arch->call_before(code + PROLOGUE_BEFORE - CODE_BEFORE, &target) != CALL_NONE;
	return true;
}

bool prologues_find(struct prologues *prologues, struct runtime *runtime, const struct arch *arch,
		    uint64_t address, uint64_t time, struct prologue_analysis *prologue)
{
	size_t number = map_get(&prologues->by_address, address, 0);
	struct known_prologue fresh = {}, *known = number ? &prologues->all.at[number - 1] : &fresh;

	if (!number || time > known->checked_at + TRUST_NS) {
		struct code_print print = runtime_print(runtime, address);
		uint64_t hash = XXH3_64bits(print.bytes, sizeof(print.bytes));

		if ((!number || (print.range.end && hash != known->hash)) &&
		    !look(runtime, arch, address, &known->prologue))
			return false;
		known->hash = hash;
		known->checked_at = monotonic_ns();
	}
	*prologue = known->prologue;
	if (number)
		return true;
	if (prologues->all.len == MOST_PROLOGUES)
		prologues_free(prologues);
	/* Without memory it is only worked out again. */
	if (vec_push(&prologues->all, fresh))
		map_put(&prologues->by_address, address, 0, prologues->all.len);
	return true;
}
