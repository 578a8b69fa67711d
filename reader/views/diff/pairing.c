#include "reader/views/diff/pairing.h"

/* How much of two functions' keys must agree. */
enum closeness {
	EXACT,
	ANY_SIGNATURE,
	ANY_FILE,
	ANY_MODULE,
};

void pairing_free(struct pairing *pairing)
{
	modules_free(&pairing->modules);
	vec_free(&pairing->units);
	pool_free(&pairing->strings);
}

/* Pooled strings are told apart by their addresses, and so is the key that is made of those. */
static uintptr_t key_of_unit(struct pairing *pairing, const struct unit *unit,
			     enum closeness closeness)
{
	char text[80];

	snprintf(text, sizeof(text), "%p%p%p%p", (void *)unit->name,
		 closeness < ANY_SIGNATURE ? (void *)unit->signature : NULL,
		 closeness < ANY_FILE ? (void *)unit->file : NULL,
		 closeness < ANY_MODULE ? (void *)unit->module : NULL);
	return (uintptr_t)pool_string(&pairing->strings, text);
}

static bool describe_unit(struct pairing *pairing, const struct function *function,
			  struct unit *unit)
{
	struct module *module = module_of(&pairing->modules, function->dso);
	struct function lump = { .unit = "", .signature = "", .detail = "" };
	struct pool *strings = &pairing->strings;

	/* The same address in two builds is not the same code. */
	if (module &&
	    (module_is_lopsided(module) || (function->is_unnamed && module->has_builds))) {
		lump.name = pool_string(strings,
					path_printf("[%s code in %s]",
						    module_is_lopsided(module) ? "all" : "unnamed",
						    module->name)
						.text);
		function = &lump;
	} else if (module && function->is_unnamed && strchr(function->name, '+')) {
		lump.name = pool_string(
			strings,
			path_printf("%s%s", module->name, strrchr(function->name, '+')).text);
		function = &lump;
	}
	if (!function->name)
		return false;
	*unit = (struct unit){ .name = pool_string(strings, function->name),
			       .file = pool_string(strings, function->unit),
			       .signature = pool_string(strings, function->signature),
			       .detail = function->detail,
			       .folded = function->folded,
			       .module = module,
			       .same_as = pairing->units.len };
	return unit->name && unit->file && unit->signature;
}

static bool add_functions(struct pairing *pairing, struct sided_trace *trace, struct map *by_key)
{
	vec_each (function, &trace->profile.functions) {
		struct unit unit, *known;
		uintptr_t key;

		if (!describe_unit(pairing, *function, &unit) ||
		    !(key = key_of_unit(pairing, &unit, EXACT)))
			return false;
		if (!map_get(by_key, key, 0) && (!vec_push(&pairing->units, unit) ||
						 !map_put(by_key, key, 0, pairing->units.len)))
			return false;
		known = &pairing->units.at[map_get(by_key, key, 0) - 1];
		known->sides |= 1 << trace->side;
		known->detail = *unit.detail ? unit.detail : known->detail;
		if (!vec_push(&trace->units, known->same_as))
			return false;
	}
	return true;
}

static bool is_single(const struct pairing *pairing, const struct unit *unit)
{
	return unit->sides != BOTH_SIDES && unit == &pairing->units.at[unit->same_as];
}

/* util.c#2 is the second of that name to be linked, which another build may number otherwise. */
static bool have_one_name(const char *a, const char *b)
{
	size_t len = strcspn(a, "#");

	return len == strcspn(b, "#") && strncmp(a, b, len) == 0;
}

/* Private functions of two files are one only if the first file is gone and the second is new. */
static bool may_be_one(const struct map *files, const struct unit *old, const struct unit *new)
{
	return have_one_name(old->file, new->file) || !*old->file || !*new->file ||
	       (!map_get(files, (uintptr_t)old->file, NEW) &&
		!map_get(files, (uintptr_t) new->file, OLD));
}

#define AMBIGUOUS UINTPTR_MAX

/* Pairs what is left over, wherever each side has exactly one with the key. */
static bool pair_leftovers(struct pairing *pairing, const struct map *files,
			   enum closeness closeness)
{
	AUTO(map_free) struct map singles = {};

	vec_each (unit, &pairing->units) {
		enum side side = unit->sides == 1 << NEW;
		uintptr_t key;

		if (!is_single(pairing, unit))
			continue;
		key = key_of_unit(pairing, unit, closeness);
		if (!key || !map_put(&singles, key, side,
				     map_get(&singles, key, side) ? AMBIGUOUS : unit->same_as + 1))
			return false;
	}
	map_each (entry, &singles) {
		uintptr_t other = map_get(&singles, entry->a, NEW);
		struct unit *old, *new;

		if (entry->b != OLD || entry->value.number == AMBIGUOUS || !other ||
		    other == AMBIGUOUS)
			continue;
		old = &pairing->units.at[entry->value.number - 1];
		new = &pairing->units.at[other - 1];
		/* A function may move from a program into a library, but not into the kernel. */
		if (may_be_one(files, old, new) && old->module && new->module &&
		    old->module->binary->record.kind == new->module->binary->record.kind) {
			old->same_as = new->same_as;
			new->sides = BOTH_SIDES;
		}
	}
	return true;
}

static struct unit *root_of(struct pairing *pairing, struct unit *unit)
{
	while (unit != &pairing->units.at[unit->same_as]) {
		unit->same_as = pairing->units.at[unit->same_as].same_as;
		unit = &pairing->units.at[unit->same_as];
	}
	return unit;
}

/* The one that names the most functions lends its name. */
static void unite(struct pairing *pairing, struct unit *a, struct unit *b)
{
	a = root_of(pairing, a);
	b = root_of(pairing, b);
	if (a->folded.len < b->folded.len)
		a->same_as = b->same_as;
	else
		b->same_as = a->same_as;
	a->sides = b->sides = a->sides | b->sides;
}

static struct strings names_of(struct unit *unit)
{
	return unit->folded.len ? unit->folded : (struct strings){ .at = &unit->name, .len = 1 };
}

static bool is_group(const struct unit *unit)
{
	return unit->folded.len || (starts_with(unit->signature, unit->name) &&
				    unit->signature[strlen(unit->name)] == '#');
}

static uintptr_t key_of_name(struct pairing *pairing, const struct unit *unit, const char *name)
{
	struct unit bare = { .name = pool_string(&pairing->strings, name), .module = unit->module };

	return bare.name ? key_of_unit(pairing, &bare, ANY_FILE) : 0;
}

/*
 * Two builds may fold other functions together, or number namesakes otherwise, as rustc does its
 * closures by a hash. What is left over of those can only be compared as a whole.
 */
static bool pair_groups(struct pairing *pairing)
{
	AUTO(map_free) struct map groups = {}, sides = {};

	vec_each (unit, &pairing->units) {
		struct strings names = is_group(unit) ? names_of(unit) : (struct strings){};

		if (!is_single(pairing, unit))
			continue;
		if (!map_put(&sides, (uintptr_t)unit, 0, unit->sides))
			return false;
		vec_each (name, &names) {
			uintptr_t key = key_of_name(pairing, unit, *name);

			if (!key || !map_put_pointer(&groups, key, unit->sides, unit))
				return false;
		}
	}
	vec_each (unit, &pairing->units) {
		uintptr_t side = groups.len ? map_get(&sides, (uintptr_t)unit, 0) : 0;
		struct strings names = side ? names_of(unit) : (struct strings){};

		vec_each (name, &names) {
			struct unit *other = map_get_pointer(
				&groups, key_of_name(pairing, unit, *name), side ^ BOTH_SIDES);

			if (other)
				unite(pairing, unit, other);
		}
	}
	return true;
}

static bool pair_functions(struct pairing *pairing, struct sides *sides)
{
	AUTO(map_free) struct map by_key = {}, files = {};

	vec_each (trace, sides)
		if (!add_functions(pairing, trace, &by_key))
			return false;
	vec_each (unit, &pairing->units)
		for (enum side side = OLD; side < SIDES; side++)
			if ((unit->sides >> side & 1) &&
			    !map_put(&files, (uintptr_t)unit->file, side, 1))
				return false;
	for (enum closeness closeness = ANY_SIGNATURE; closeness <= ANY_MODULE; closeness++)
		if (!pair_leftovers(pairing, &files, closeness))
			return false;
	if (!pair_groups(pairing))
		return false;
	vec_each (trace, sides)
		vec_each (index, &trace->units)
			*index = root_of(pairing, &pairing->units.at[*index])->same_as;
	return true;
}

/* The frame that the one at `at` may have been inlined into by the other build; else `at` itself.
 */
static size_t find_host(const struct pairing *pairing, const struct sided_trace *trace,
			const struct frame_list *stack, size_t at)
{
	const struct module *module = pairing->units.at[unit_of(trace, stack->at[at])].module;

	if (!module || !module->has_builds ||
	    (module->has_lines[!trace->side] && !trace->profile.options->no_inline))
		return at;
	for (size_t i = at; i < stack->len; i++) {
		const struct unit *unit = &pairing->units.at[unit_of(trace, stack->at[i])];

		if (unit->module != module)
			break;
		if (unit->sides == BOTH_SIDES)
			return i;
	}
	return at;
}

struct balance {
	double self[SIDES], in_lone_callees[SIDES];
};

/*
 * Without DWARF, a function that only one build inlined seems to be gone, and its caller slower.
 * They are put together again where the caller has gained at least half of what vanished.
 */
static bool find_absorbers(struct pairing *pairing, const struct sides *sides)
{
	struct balance *balances =
		arena_alloc(&pairing->strings.arena, pairing->units.len * sizeof(*balances));
	AUTO(frame_list_free) struct frame_list stack = {};

	if (!balances)
		return false;
	vec_each (trace, sides) {
		vec_each (bucket, &trace->profile.buckets) {
			struct balance *balance;
			size_t host;

			if (sided_run_of(trace, bucket) == RUN_LEFT_OUT)
				continue;
			if (!profile_expand(&trace->profile, bucket, &stack))
				return false;
			host = find_host(pairing, trace, &stack, 0);
			balance = &balances[unit_of(trace, stack.at[host])];
			(host ? balance->in_lone_callees : balance->self)[trace->side] +=
				sided_mean_cost(sides, trace, bucket);
		}
	}
	for (size_t i = 0; i < pairing->units.len; i++)
		for (enum side side = OLD; side < SIDES; side++)
			pairing->units.at[i].absorbs[side] =
				balances[i].in_lone_callees[side] > 0 &&
				balances[i].self[!side] - balances[i].self[side] >=
					balances[i].in_lone_callees[side] / 2;
	return true;
}

bool pairing_make(struct pairing *pairing, struct sides *sides)
{
	*pairing = (struct pairing){};
	return modules_pair(&pairing->modules, sides, &pairing->strings) &&
	       pair_functions(pairing, sides) && find_absorbers(pairing, sides);
}

bool pairing_expand(const struct pairing *pairing, const struct sided_trace *trace,
		    const struct bucket *bucket, struct frame_list *stack)
{
	size_t kept = 0;

	if (!profile_expand(&trace->profile, bucket, stack))
		return false;
	for (size_t i = 0; i < stack->len; i++) {
		size_t host = find_host(pairing, trace, stack, i);

		if (pairing->units.at[unit_of(trace, stack->at[host])].absorbs[trace->side])
			i = host;
		stack->at[kept++] = stack->at[i];
	}
	stack->len = kept;
	return true;
}
