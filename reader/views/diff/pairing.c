#include "reader/views/diff/pairing.h"

/* How much of two functions' keys must agree. */
enum closeness {
	EXACT,
	ANY_SIGNATURE,
	ANY_FILE,
	ANY_DSO,
};

void pairing_free(struct pairing *pairing)
{
	dso_pairs_free(&pairing->dsos);
	vec_free(&pairing->pairs);
	pool_free(&pairing->strings);
}

/* Pooled strings are told apart by their addresses, and so is the key that is made of those. */
static uintptr_t key_of_pair(struct pairing *pairing, const struct function_pair *pair,
			     enum closeness closeness)
{
	char text[80];

	snprintf(text, sizeof(text), "%p%p%p%p", (void *)pair->name,
		 closeness < ANY_SIGNATURE ? (void *)pair->signature : NULL,
		 closeness < ANY_FILE ? (void *)pair->file : NULL,
		 closeness < ANY_DSO ? (void *)pair->dso : NULL);
	return (uintptr_t)pool_string(&pairing->strings, text);
}

static bool describe_pair(struct pairing *pairing, const struct function *function,
			  struct function_pair *pair)
{
	struct dso_pair *dso = dso_pair_of(&pairing->dsos, function->dso);
	struct function lump = { .unit = "", .signature = "", .detail = "" };
	struct pool *strings = &pairing->strings;

	/* The same address in two builds is not the same code, nor is it in two runs of a JIT. */
	if (dso &&
	    (dso_pair_is_lopsided(dso) ||
	     (function->is_unnamed &&
	      (dso->has_builds || function->dso->binary->record.kind == OBJECT_ANONYMOUS)))) {
		lump.name = pool_string(strings,
					path_printf("[%s code in %s]",
						    dso_pair_is_lopsided(dso) ? "all" : "unnamed",
						    dso->name)
						.text);
		function = &lump;
	} else if (dso && function->is_unnamed && strchr(function->name, '+')) {
		lump.name = pool_string(
			strings, path_printf("%s%s", dso->name, strrchr(function->name, '+')).text);
		function = &lump;
	}
	if (!function->name)
		return false;
	*pair = (struct function_pair){ .name = pool_string(strings, function->name),
					.label = pool_string(strings,
							     function->label ?: function->name),
					.file = pool_string(strings, function->unit),
					.signature = pool_string(strings, function->signature),
					.detail = function->detail,
					.folded = function->folded,
					.dso = dso,
					.same_as = pairing->pairs.len };
	return pair->name && pair->label && pair->file && pair->signature;
}

static bool add_functions(struct pairing *pairing, struct diff_input *trace, struct map *by_key)
{
	vec_each (function, &trace->profile.functions) {
		struct function_pair pair, *known;
		uintptr_t key, number;

		if (!describe_pair(pairing, *function, &pair) ||
		    !(key = key_of_pair(pairing, &pair, EXACT)) ||
		    !(number = map_intern(by_key, key, 0, &pairing->pairs, pair)))
			return false;
		known = &pairing->pairs.at[number - 1];
		known->sides |= 1 << trace->side;
		known->label = pair.label;
		known->detail = *pair.detail ? pair.detail : known->detail;
		if (!vec_push(&trace->pairs, known->same_as))
			return false;
	}
	return true;
}

static bool is_single(const struct pairing *pairing, const struct function_pair *pair)
{
	return pair->sides != BOTH_SIDES && pair == &pairing->pairs.at[pair->same_as];
}

/* util.c#2 is the second of that name to be linked, which another build may number otherwise. */
static bool have_one_name(const char *a, const char *b)
{
	size_t len = strcspn(a, "#");

	return len == strcspn(b, "#") && strncmp(a, b, len) == 0;
}

/* Private functions of two files are one only if the first file is gone and the second is new. */
static bool may_be_one(const struct map *files, const struct function_pair *old,
		       const struct function_pair *new)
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

	vec_each (pair, &pairing->pairs) {
		enum side side = pair->sides == 1 << NEW;
		uintptr_t key;

		/* The <module> of one file is not that of another. */
		if (!is_single(pairing, pair) ||
		    (closeness == ANY_DSO && pair->label != pair->name))
			continue;
		key = key_of_pair(pairing, pair, closeness);
		if (!key || !map_put(&singles, key, side,
				     map_get(&singles, key, side) ? AMBIGUOUS : pair->same_as + 1))
			return false;
	}
	map_each (entry, &singles) {
		uintptr_t other = map_get(&singles, entry->a, NEW);
		struct function_pair *old, *new;

		if (entry->b != OLD || entry->value.number == AMBIGUOUS || !other ||
		    other == AMBIGUOUS)
			continue;
		old = &pairing->pairs.at[entry->value.number - 1];
		new = &pairing->pairs.at[other - 1];
		/* A function may move from a program into a library, but not into the kernel. */
		if (may_be_one(files, old, new) && old->dso && new->dso &&
		    old->dso->binary->record.kind == new->dso->binary->record.kind) {
			old->same_as = new->same_as;
			new->sides = BOTH_SIDES;
		}
	}
	return true;
}

static struct function_pair *root_of(struct pairing *pairing, struct function_pair *pair)
{
	while (pair != &pairing->pairs.at[pair->same_as]) {
		pair->same_as = pairing->pairs.at[pair->same_as].same_as;
		pair = &pairing->pairs.at[pair->same_as];
	}
	return pair;
}

/* The one that names the most functions lends its name. */
static void unite(struct pairing *pairing, struct function_pair *a, struct function_pair *b)
{
	a = root_of(pairing, a);
	b = root_of(pairing, b);
	if (a->folded.len < b->folded.len)
		a->same_as = b->same_as;
	else
		b->same_as = a->same_as;
	a->sides = b->sides = a->sides | b->sides;
}

static struct strings names_of(struct function_pair *pair)
{
	return pair->folded.len ? pair->folded : (struct strings){ .at = &pair->name, .len = 1 };
}

static bool is_group(const struct function_pair *pair)
{
	return pair->folded.len || (starts_with(pair->signature, pair->name) &&
				    pair->signature[strlen(pair->name)] == '#');
}

static uintptr_t key_of_name(struct pairing *pairing, const struct function_pair *pair,
			     const char *name)
{
	struct function_pair bare = { .name = pool_string(&pairing->strings, name),
				      .dso = pair->dso };

	return bare.name ? key_of_pair(pairing, &bare, ANY_FILE) : 0;
}

/*
 * Two builds may fold other functions together, or number namesakes otherwise, as rustc does its
 * closures by a hash. What is left over of those can only be compared as a whole.
 */
static bool pair_groups(struct pairing *pairing)
{
	AUTO(map_free) struct map groups = {}, sides = {};

	vec_each (pair, &pairing->pairs) {
		struct strings names = is_group(pair) ? names_of(pair) : (struct strings){};

		if (!is_single(pairing, pair))
			continue;
		if (!map_put(&sides, (uintptr_t)pair, 0, pair->sides))
			return false;
		vec_each (name, &names) {
			uintptr_t key = key_of_name(pairing, pair, *name);

			if (!key || !map_put_pointer(&groups, key, pair->sides, pair))
				return false;
		}
	}
	vec_each (pair, &pairing->pairs) {
		uintptr_t side = groups.len ? map_get(&sides, (uintptr_t)pair, 0) : 0;
		struct strings names = side ? names_of(pair) : (struct strings){};

		vec_each (name, &names) {
			struct function_pair *other = map_get_pointer(
				&groups, key_of_name(pairing, pair, *name), side ^ BOTH_SIDES);

			if (other)
				unite(pairing, pair, other);
		}
	}
	return true;
}

static bool pair_functions(struct pairing *pairing, struct diff_inputs *inputs)
{
	AUTO(map_free) struct map by_key = {}, files = {};

	vec_each (trace, inputs)
		if (!add_functions(pairing, trace, &by_key))
			return false;
	vec_each (pair, &pairing->pairs)
		for (enum side side = OLD; side < SIDES; side++)
			if ((pair->sides >> side & 1) &&
			    !map_put(&files, (uintptr_t)pair->file, side, 1))
				return false;
	for (enum closeness closeness = ANY_SIGNATURE; closeness <= ANY_DSO; closeness++)
		if (!pair_leftovers(pairing, &files, closeness))
			return false;
	if (!pair_groups(pairing))
		return false;
	vec_each (trace, inputs)
		vec_each (index, &trace->pairs)
			*index = root_of(pairing, &pairing->pairs.at[*index])->same_as;
	return true;
}

/* The frame that the one at `at` may have been inlined into by the other build; else `at` itself.
 */
static size_t find_host(const struct pairing *pairing, const struct diff_input *trace,
			const struct frame_list *stack, size_t at)
{
	const struct dso_pair *dso = pairing->pairs.at[pair_of(trace, stack->at[at])].dso;

	if (!dso || !dso->has_builds || binary_is_script(dso->binary) ||
	    (dso->has_lines[!trace->side] && !trace->profile.options->no_inline))
		return at;
	for (size_t i = at; i < stack->len; i++) {
		const struct function_pair *pair = &pairing->pairs.at[pair_of(trace, stack->at[i])];

		if (pair->dso != dso)
			break;
		if (pair->sides == BOTH_SIDES)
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
static bool find_absorbers(struct pairing *pairing, const struct diff_inputs *inputs)
{
	struct balance *balances =
		arena_alloc(&pairing->strings.arena, pairing->pairs.len * sizeof(*balances));
	AUTO(input_cursor_free) struct input_cursor cursor = { .inputs = inputs };

	while (balances && input_cursor_next(&cursor)) {
		const struct diff_input *trace = cursor.trace;
		size_t host = find_host(pairing, trace, &cursor.stack.frames, 0);
		struct balance *balance = &balances[pair_of(trace, cursor.stack.frames.at[host])];

		(host ? balance->in_lone_callees : balance->self)[trace->side] +=
			input_mean_cost(inputs, trace, cursor.stack.bucket);
	}
	if (!balances || cursor.stack.failed)
		return false;
	for (size_t i = 0; i < pairing->pairs.len; i++)
		for (enum side side = OLD; side < SIDES; side++)
			pairing->pairs.at[i].absorbs[side] =
				balances[i].in_lone_callees[side] > 0 &&
				balances[i].self[!side] - balances[i].self[side] >=
					balances[i].in_lone_callees[side] / 2;
	return true;
}

static void note_first_lines(struct pairing *pairing, const struct diff_input *trace)
{
	vec_each (frame, &trace->profile.frames) {
		struct range *lines =
			&pairing->pairs.at[pair_of(trace, frame)].first_lines[trace->side];
		uint64_t line = frame->place.entry;

		if (line && dso_is_script(frame->function->dso))
			*lines = (struct range){ .start = MIN(lines->start ?: line, line),
						 .end = MAX(lines->end, line) };
	}
}

/* Namesakes, such as lambdas, must have moved together: else each side may have sampled others. */
static bool has_known_move(const struct function_pair *pair)
{
	struct range old = pair->first_lines[OLD], new = pair->first_lines[NEW];

	return old.start && new.start &&
	       pair->dso->has_builds &&old.end - old.start == new.end - new.start &&
	       !streq(pair->name, "<module>");
}

bool pairing_make(struct pairing *pairing, struct diff_inputs *inputs)
{
	*pairing = (struct pairing){};
	if (!dso_pairs_make(&pairing->dsos, inputs, &pairing->strings) ||
	    !pair_functions(pairing, inputs))
		return false;
	vec_each (trace, inputs)
		note_first_lines(pairing, trace);
	vec_each (pair, &pairing->pairs)
		if (has_known_move(pair) &&
		    pair->first_lines[OLD].start != pair->first_lines[NEW].start)
			pair->dso->has_moves = true;
	return find_absorbers(pairing, inputs);
}

uint32_t pairing_line(const struct pairing *pairing, const struct diff_input *trace,
		      const struct inline_frame *frame)
{
	const struct function_pair *pair = &pairing->pairs.at[pair_of(trace, frame)];
	uint32_t line = frame->place.line;

	if (!has_known_move(pair))
		return pair->dso->has_moves && pair->sides == BOTH_SIDES ? 0 : line;
	return line - pair->first_lines[trace->side].start + pair->first_lines[NEW].start;
}

bool pairing_next_stack(const struct pairing *pairing, struct input_cursor *cursor)
{
	struct frame_list *stack = &cursor->stack.frames;
	size_t kept = 0;

	if (!input_cursor_next(cursor))
		return false;
	for (size_t i = 0; i < stack->len; i++) {
		size_t host = find_host(pairing, cursor->trace, stack, i);

		if (pairing->pairs.at[pair_of(cursor->trace, stack->at[host])]
			    .absorbs[cursor->trace->side])
			i = host;
		stack->at[kept++] = stack->at[i];
	}
	stack->len = kept;
	cursor->stack.self = bucket_self_depth(cursor->stack.profile, cursor->stack.bucket, stack);
	return true;
}
