#include "recorder/runtimes/jit/prologues.h"

#include <xxhash.h>

#include "base/io.h"

#define MOST_OUTLOOKS 65536
/* Code is not freed and replaced sooner than this after it has run. */
#define TRUST_NS (50 * NS_PER_MS)

struct known_outlook {
	struct outlook outlook;
	uint64_t checked_at;
	uint64_t hash; /* of the code around it */
};

void outlooks_free(struct outlooks *outlooks)
{
	vec_free(&outlooks->all);
	map_free(&outlooks->by_address);
}

/* The window ends where the pages beside the address's own cannot be read. */
static bool look(struct runtime *runtime, const struct arch *arch, uint64_t address,
		 struct outlook *outlook)
{
	uint8_t code[OUTLOOK_BEFORE + OUTLOOK_AFTER + CODE_AFTER] = {};
	uint64_t start = address - OUTLOOK_BEFORE, end = address + OUTLOOK_AFTER, at = start;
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
	*outlook = arch->outlook(&(struct code_window){
		.code = code, .size = at - start, .site = OUTLOOK_BEFORE, .address = start });
	outlook->follows_call =
		arch->call_before(code + OUTLOOK_BEFORE - CODE_BEFORE, &target) != CALL_NONE;
	return true;
}

bool outlooks_find(struct outlooks *outlooks, struct runtime *runtime, const struct arch *arch,
		   uint64_t address, uint64_t time, struct outlook *outlook)
{
	size_t number = map_get(&outlooks->by_address, address, 0);
	struct known_outlook fresh = {}, *known = number ? &outlooks->all.at[number - 1] : &fresh;

	if (!number || time > known->checked_at + TRUST_NS) {
		struct code_print print = runtime_print(runtime, address);
		uint64_t hash = XXH3_64bits(print.bytes, sizeof(print.bytes));

		if ((!number || (print.range.end && hash != known->hash)) &&
		    !look(runtime, arch, address, &known->outlook))
			return false;
		known->hash = hash;
		known->checked_at = monotonic_ns();
	}
	*outlook = known->outlook;
	if (number)
		return true;
	if (outlooks->all.len == MOST_OUTLOOKS)
		outlooks_free(outlooks);
	/* Without memory it is only worked out again. */
	if (vec_push(&outlooks->all, fresh))
		map_put(&outlooks->by_address, address, 0, outlooks->all.len);
	return true;
}
