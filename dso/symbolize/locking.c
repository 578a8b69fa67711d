#include "dso/symbolize/locking.h"

#include "base/io.h"
#include "base/word_list.h"
#include "dso/arch/arch.h"
#include "dso/dwarf/module.h"
#include "dso/symbolize/demangle.h"

#define LARGEST_FUNCTION MIB
#define LARGEST_WRAPPER 512
#define DEEPEST_WRAPPER 8

struct lock_step {
	struct range range;
	struct flow flow;
	enum lock_effect effect;
	bool mentions_lock;
	size_t walk; /* the last that came here, from 1 */
};

struct lock_steps {
	struct lock_step *at;
	size_t len, cap;
};

static const struct arch *module_arch(const struct dso_module *mod)
{
	return mod->binary.elf ? arch_of_machine(mod->binary.header.e_machine) : NULL;
}

static bool read_code(const struct dso_module *mod, uint64_t address, void *code, size_t size)
{
	struct range offsets = elf_offsets_at(&mod->binary, address);

	return offsets.end - offsets.start >= size &&
	       read_at(mod->files.binary, code, size, offsets.start);
}

/* On x86 an address ends its instruction, whole or as a distance. Others build it in parts. */
static bool ends_in_address(const uint8_t *end, const struct lock_step *step, uint64_t address)
{
	struct cursor in;
	uint32_t value;

	if (!address || step->flow.length <= sizeof(value))
		return false;
	in = cursor_over(end - sizeof(value), sizeof(value));
	value = cursor_little_endian(&in, sizeof(value));
	return value == address || step->range.end + (int32_t)value == address;
}

static void decode_part(struct dso_module *mod, struct range part, uint64_t lock,
			struct lock_steps *steps)
{
	const struct arch *arch = module_arch(mod);
	size_t size = part.end - part.start;
	AUTO(arena_free) struct arena scratch = {};
	uint8_t *code = module_check(mod, arena_alloc(&scratch, size + (size_t)2 * CODE_AFTER));

	if (!arch || !code || !read_code(mod, part.start, code, size))
		return;
	for (size_t at = 0; at < size;) {
		struct lock_step step = { .flow = arch->flow(code + at, arch->word) };

		if (!step.flow.length || step.flow.length > size - at)
			return;
		step.range = range_of(part.start + at, step.flow.length);
		at += step.flow.length;
		step.mentions_lock = ends_in_address(code + at, &step, lock);
		if (!module_push(mod, steps, step))
			return;
	}
}

static enum lock_effect effect_of(struct lock_scanner *scanner, uint64_t function, unsigned depth);

/* The instructions of the function that holds `address`, in order; none if it is too large. */
static void decode(struct lock_scanner *scanner, uint64_t address, uint64_t lock, unsigned depth,
		   struct lock_steps *steps)
{
	struct dso_module *mod = symbolizer_module(scanner->symbolizer);
	AUTO_VEC struct ranges parts = {};
	struct error ignored;

	if (!module_check(mod, symbolizer_extents(scanner->symbolizer, address, &parts, &ignored) &&
				       ranges_sort(&parts)))
		return;
	vec_each (part, &parts)
		if (part->end - part->start > (depth ? LARGEST_WRAPPER : LARGEST_FUNCTION))
			return;
	vec_each (part, &parts)
		decode_part(mod, *part, lock, steps);
	vec_each (step, steps) {
		uint64_t target = step->range.start + step->flow.target;

		/* A jump out of the function is a tail call. */
		step->effect = step->flow.kind && !ranges_find(steps, target) ?
				       effect_of(scanner, target, depth + 1) :
				       EFFECT_NONE;
	}
}

static enum lock_effect effect_of_name(char *name)
{
	const char *bare = name + strspn(name, "_");

	name[strcspn(name, "@")] = '\0';
	if (is_one_of(bare, "pthread_mutex_lock|pthread_mutex_trylock|pthread_mutex_timedlock|"
			    "pthread_mutex_clocklock|mtx_lock|") ||
	    ends_with(name, "mutex::lock"))
		return EFFECT_TAKES;
	if (is_one_of(bare, "pthread_mutex_unlock|mtx_unlock|") || ends_with(name, "mutex::unlock"))
		return EFFECT_RELEASES;
	return EFFECT_NONE;
}

static enum lock_effect effect_of_code(struct lock_scanner *scanner, uint64_t function,
				       unsigned depth)
{
	AUTO_VEC struct lock_steps steps = {};
	bool takes = false, releases = false;

	decode(scanner, function, 0, depth, &steps);
	vec_each (step, &steps) {
		takes |= step->effect == EFFECT_TAKES;
		releases |= step->effect == EFFECT_RELEASES;
	}
	return takes == releases ? EFFECT_NONE : takes ? EFFECT_TAKES : EFFECT_RELEASES;
}

static enum lock_effect effect_of(struct lock_scanner *scanner, uint64_t function, unsigned depth)
{
	struct dso_module *mod = symbolizer_module(scanner->symbolizer);
	enum lock_effect effect = map_get(&scanner->effects, function, 0);
	AUTO_FREE char *name = NULL;
	const char *symbol;

	if (effect)
		return effect;
	symbol = symbolizer_symbol(scanner->symbolizer, function);
	name = module_check(mod, symbol ? name_plain(symbol) : NULL);
	/* A recursion finds this answer. */
	if (!name || !module_check(mod, map_put(&scanner->effects, function, 0, EFFECT_NONE)))
		return EFFECT_NONE;
	effect = effect_of_name(name);
	if (effect == EFFECT_NONE && depth <= DEEPEST_WRAPPER && !ends_with(symbol, "@plt"))
		effect = effect_of_code(scanner, function, depth);
	module_check(mod, map_put(&scanner->effects, function, 0, effect));
	return effect;
}

enum lock_effect lock_scanner_effect(struct lock_scanner *scanner, uint64_t address)
{
	return effect_of(scanner, address, 1);
}

struct lock_way {
	uint64_t address;
	size_t held; /* how many mutexes */
};

static bool is_held_at(struct dso_module *mod, const struct lock_steps *steps, size_t call,
		       uint64_t site)
{
	AUTO_VEC VEC(struct lock_way) ways = {};

	module_push(mod, &ways,
		    (struct lock_way){ .address = steps->at[call].range.end, .held = 1 });
	steps->at[call].walk = call + 1;
	while (ways.len) {
		struct lock_way way = ways.at[--ways.len];
		struct lock_step *step = ranges_find(steps, way.address);

		if (!step || step->walk == call + 1)
			continue;
		if (range_holds(step->range, site))
			return true;
		step->walk = call + 1;
		way.held += step->effect == EFFECT_TAKES;
		way.held -= step->effect == EFFECT_RELEASES;
		way.address = step->range.start + step->flow.target;
		if (way.held && step->flow.kind == FLOW_JUMP)
			module_push(mod, &ways, way);
		way.address = step->range.end;
		if (way.held && step->flow.goes_on)
			module_push(mod, &ways, way);
	}
	return false;
}

void lock_scanner_find(struct lock_scanner *scanner, uint64_t site, uint64_t lock,
		       struct lock_calls *out)
{
	struct dso_module *mod = symbolizer_module(scanner->symbolizer);
	AUTO_VEC struct lock_steps steps = {};
	bool is_loaded = false;

	decode(scanner, site, lock, 0, &steps);
	vec_each (step, &steps) {
		is_loaded |= step->mentions_lock;
		out->mentions_lock |= step->mentions_lock;
		if (step->effect == EFFECT_TAKES)
			module_push(mod, out,
				    (struct lock_call){ .address = step->range.start,
							.is_held = is_held_at(
								mod, &steps, step - steps.at, site),
							.is_given_lock = is_loaded });
		is_loaded &= step->flow.kind != FLOW_CALL;
	}
}

uint64_t lock_scanner_callee(const struct lock_scanner *scanner, uint64_t site)
{
	const struct dso_module *mod = symbolizer_module(scanner->symbolizer);
	const struct arch *arch = module_arch(mod);
	uint8_t code[CODE_BEFORE + CODE_AFTER] = {};
	int64_t target;

	if (!arch || !read_code(mod, site + 1 - CODE_BEFORE, code, CODE_BEFORE) ||
	    arch->call_before(code, &target) != CALL_DIRECT)
		return 0;
	return site + 1 + target;
}

void lock_scanner_free(struct lock_scanner *scanner)
{
	map_free(&scanner->effects);
}
