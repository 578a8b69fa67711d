#include "recorder/runtimes/jit/frames.h"

#include <xxhash.h>

#include "dso/unwind/traced.h"

#define MOST_KNOWN 65536
#define PROLOGUE_INSTRUCTIONS 3
/* Code is not freed and replaced sooner than this after it has run. */
#define TRUST_NS (50 * NS_PER_MS)

struct jit_frame {
	const struct rule *rule;
	uint64_t checked_at;
	uint64_t hash; /* of the code around it */
};

static size_t read_code(void *memory, uint64_t address, void *to, size_t size)
{
	size_t in_page = MIN(size, SMALLEST_PAGE - address % SMALLEST_PAGE);

	if (process_memory_read(memory, address, to, size))
		return size;
	return process_memory_read(memory, address, to, in_page) ? in_page : 0;
}

/* V8's baseline code starts by loading two registers, and has a builtin make its frame. */
static bool is_before_prologue(const struct code_source *code, uint64_t address)
{
	uint8_t bytes[(PROLOGUE_INSTRUCTIONS + 1) * CODE_AFTER] = {};
	union rule_draft callee;
	struct flow flow = { .goes_on = true };
	size_t at = 0;

	code->read(code->context, address, bytes, sizeof(bytes));
	for (int i = 0; i < PROLOGUE_INSTRUCTIONS && flow.goes_on && !flow.kind; i++) {
		at += flow.length;
		flow = code->arch->flow(bytes + at, code->arch->word);
	}
	if (flow.kind != FLOW_CALL)
		return false;
	rule_from_exit(&callee.rule, code, address + at + flow.target, true);
	return callee.rule.builds_callers_frame;
}

static const struct rule *work_out(struct jit_frames *frames, struct jit_process *process,
				   const struct arch *arch, uint64_t address, bool exact)
{
	struct code_source code = { .arch = arch, .read = read_code, .context = &process->memory };
	union rule_draft draft = { .room = "" };

	rule_from_exit(&draft.rule, &code, address, exact);
	if (exact && is_before_prologue(&code, address)) {
		draft = (union rule_draft){ .room = "" };
		rule_from_frame_size(&draft.rule, arch, 0);
		draft.rule.trace = TRACE_PROVEN;
	}
	draft.rule.follows_call = exact || code_follows_call(&code, address);
	return rule_pool_keep(&frames->rules, &draft.rule);
}

static void forget(struct jit_frames *frames)
{
	vec_free(&frames->known);
	map_free(&frames->numbers);
}

const struct rule *jit_frames_rule(struct jit_frames *frames, struct jit_process *process,
				   const struct arch *arch, uint64_t address, bool exact,
				   uint64_t time)
{
	size_t number = map_get(&frames->numbers, address, exact);
	struct jit_frame fresh = {}, *known = number ? &frames->known.at[number - 1] : &fresh;

	if (!number || time > known->checked_at + TRUST_NS) {
		struct code_fingerprint print = jit_process_fingerprint(process, address);
		uint64_t hash = XXH3_64bits(print.bytes, sizeof(print.bytes));

		if (print.range.end && (!number || hash != known->hash))
			known->rule = work_out(frames, process, arch, address, exact);
		known->hash = hash;
		known->checked_at = monotonic_ns();
	}
	if (number || !fresh.rule)
		return known->rule;
	if (frames->known.len == MOST_KNOWN)
		forget(frames);
	/* Without memory it is only worked out again. */
	if (vec_push(&frames->known, fresh))
		map_put(&frames->numbers, address, exact, frames->known.len);
	return fresh.rule;
}

void jit_frames_free(struct jit_frames *frames)
{
	forget(frames);
	rule_pool_free(&frames->rules);
}
