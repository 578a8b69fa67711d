#include "reader/views/diff/dso_pairs.h"

#include <ctype.h>
#include <math.h>

#include "reader/profile/binaries.h"

void dso_pairs_free(struct dso_pairs *dsos)
{
	vec_free(&dsos->all);
	map_free(&dsos->by_stem);
	map_free(&dsos->by_dso);
	map_free(&dsos->tails);
}

struct dso_pair *dso_pair_of(const struct dso_pairs *dsos, const struct dso *dso)
{
	struct dso_pair *pair = map_get_pointer(&dsos->by_dso, (uintptr_t)dso, 0);

	return pair && pair->merged_into ? pair->merged_into : pair;
}

static double unnamed_share(const struct dso_pair *pair, enum side side)
{
	return percent_of(pair->unnamed[side], pair->named[side] + pair->unnamed[side]);
}

bool dso_pair_is_lopsided(const struct dso_pair *pair)
{
	return pair->sides == BOTH_SIDES &&
	       fabs(unnamed_share(pair, OLD) - unnamed_share(pair, NEW)) > 50 &&
	       MIN(unnamed_share(pair, OLD), unnamed_share(pair, NEW)) < 10;
}

/* libfoo.so.1.2 and libfoo-1.2.so are both libfoo.so. */
static struct path stem_of(const char *name)
{
	const char *suffix = strstr(name, ".so"), *end = suffix;

	if (!suffix || (suffix[3] && suffix[3] != '.'))
		return path_printf("%s", name);
	while (end > name && (isdigit((unsigned char)end[-1]) || end[-1] == '.'))
		end--;
	end = end > name && end < suffix && end[-1] == '-' ? end - 1 : suffix;
	return path_printf("%.*s.so", (int)(end - name), name);
}

static bool is_same_build(const struct binary *a, const struct binary *b)
{
	const struct cookies *x = &a->record.identity.cookies, *y = &b->record.identity.cookies;

	if (binary_is_script(a))
		return a->record.identity.size == b->record.identity.size &&
		       a->record.identity.mtime_ns == b->record.identity.mtime_ns;
	return cookie_equal(&x->content, &y->content) || cookie_equal(&x->code, &y->code) ||
	       (cookie_equal(&x->build_id, &y->build_id) &&
		!cookie_contradicts(&x->code, &y->code));
}

static uintptr_t script_key(const struct dso_pairs *dsos, const struct dso *dso)
{
	return (uintptr_t)pool_string(dsos->strings, path_base(dso->base_name));
}

/* A script's name has folders only in those traces where a namesake was sampled too. */
static bool measure_tails(struct dso_pairs *dsos, const struct diff_input *trace)
{
	vec_each (binary, &trace->profile.trace.binaries) {
		const struct dso *dso = (*binary)->dso;
		uintptr_t key, parts = 1;

		if (!dso || !dso_is_script(dso))
			continue;
		for (const char *at = dso->base_name; *at; at++)
			parts += *at == '/';
		key = script_key(dsos, dso);
		if (!key ||
		    !map_put(&dsos->tails, key, 0, MAX(parts, map_get(&dsos->tails, key, 0))))
			return false;
	}
	return true;
}

static bool is_in_command(const struct trace *trace, const struct dso *dso)
{
	vec_each (word, &trace->command.argv)
		if (streq(path_base(*word), path_base(dso->base_name)))
			return true;
	return false;
}

static bool add_dso(struct dso_pairs *dsos, const struct dso *dso, const struct diff_input *trace)
{
	bool is_script = dso_is_script(dso);
	const char *name = is_script ? path_tail(dso->binary->record.path,
						 map_get(&dsos->tails, script_key(dsos, dso), 0)) :
				       dso->base_name;
	const char *stem = pool_string(dsos->strings, is_script ? name : stem_of(name).text);
	struct dso_pair *pair = map_get_pointer(&dsos->by_stem, (uintptr_t)stem, is_script);

	if (!pair) {
		pair = arena_alloc(&dsos->strings->arena, sizeof(*pair));
		if (!stem || !pair || !vec_push(&dsos->all, pair) ||
		    !map_put_pointer(&dsos->by_stem, (uintptr_t)stem, is_script, pair))
			return false;
		pair->binary = dso->binary;
	}
	pair->name = name;
	pair->sides |= 1 << trace->side;
	pair->is_main_script |= is_script && is_in_command(&trace->profile.trace, dso);
	pair->has_builds |= !is_same_build(pair->binary, dso->binary);
	return map_put_pointer(&dsos->by_dso, (uintptr_t)dso, 0, pair);
}

static bool add_trace(struct dso_pairs *dsos, const struct diff_input *trace)
{
	vec_each (binary, &trace->profile.trace.binaries)
		if ((*binary)->dso && !add_dso(dsos, (*binary)->dso, trace))
			return false;
	vec_each (frame, &trace->profile.frames) {
		struct dso_pair *pair = dso_pair_of(dsos, frame->function->dso);

		if (!pair)
			continue;
		pair->has_lines[trace->side] |= frame->place.line;
		if (!frame->is_inlined)
			(frame->function->is_unnamed ? pair->unnamed : pair->named)[trace->side]++;
	}
	return true;
}

static bool is_single(const struct dso_pair *pair, enum side side)
{
	return pair->sides == 1U << side && !pair->merged_into &&
	       (binary_is_file(pair->binary) || binary_is_script(pair->binary));
}

static void merge(struct dso_pair *old, struct dso_pair *new)
{
	old->merged_into = new;
	new->sides = BOTH_SIDES;
	new->has_builds |= old->has_builds || !is_same_build(old->binary, new->binary);
	new->has_lines[OLD] = old->has_lines[OLD];
	new->named[OLD] = old->named[OLD];
	new->unnamed[OLD] = old->unnamed[OLD];
}

/* Every program has these, so they say nothing of which it is. Nor are Python's libraries renamed.
 */
static bool is_telling(const struct function *function)
{
	return !binary_is_python_library(function->dso->binary) && !function->is_unnamed &&
	       *function->name != '<' && !streq(function->name, "main") &&
	       !streq(function->name, "_start") && !ends_with(function->name, "@plt");
}

/* A telling name in a binary that only one side has. */
struct name_use {
	const char *name; /* pooled */
	struct dso_pair *pair;
};

struct name_uses {
	struct name_use *at;
	size_t len, cap;
};

static bool gather_names(const struct dso_pairs *dsos, const struct diff_inputs *inputs,
			 struct name_uses *uses)
{
	AUTO(map_free) struct map seen = {};

	vec_each (trace, inputs) {
		vec_each (each, &trace->profile.functions) {
			struct name_use use = { .pair = dso_pair_of(dsos, (*each)->dso) };

			if (!use.pair || !is_single(use.pair, trace->side) || !is_telling(*each))
				continue;
			use.name = pool_string(dsos->strings, (*each)->name);
			use.pair->telling +=
				!map_get(&seen, (uintptr_t)use.pair, (uintptr_t)use.name);
			if (!use.name ||
			    !map_intern(&seen, (uintptr_t)use.pair, (uintptr_t)use.name, uses, use))
				return false;
		}
	}
	return true;
}

static int compare_uses(const void *left, const void *right)
{
	const struct name_use *a = left, *b = right;

	return COMPARE((uintptr_t)a->name, (uintptr_t)b->name) ?:
		       COMPARE(a->pair->sides, b->pair->sides);
}

/* By an old binary and a new one, the number of names that both have. */
static bool count_shared(struct name_uses *uses, struct map *shared)
{
	vec_sort(uses, compare_uses);
	for (size_t i = 0; i < uses->len; i++) {
		for (size_t j = i + 1; j < uses->len && uses->at[j].name == uses->at[i].name; j++) {
			const struct dso_pair *old = uses->at[i].pair, *new = uses->at[j].pair;

			if (old->sides != new->sides &&
			    !map_put(shared, (uintptr_t)old, (uintptr_t) new,
				     map_get(shared, (uintptr_t)old, (uintptr_t) new) + 1))
				return false;
		}
	}
	return true;
}

/* The share of the smaller one's names that the other has too; 2 for the same code or role. */
static double likeness(const struct map *shared, const struct dso_pair *old,
		       const struct dso_pair *new)
{
	bool is_script = binary_is_script(old->binary);

	if (is_script != binary_is_script(new->binary))
		return 0;
	if (is_script ? old->is_main_script && new->is_main_script :
			is_same_build(old->binary, new->binary))
		return 2;
	return percent_of(map_get(shared, (uintptr_t)old, (uintptr_t) new),
			  MIN(old->telling, new->telling)) /
	       100;
}

static void merge_alike(struct dso_pairs *dsos, const struct map *shared)
{
	vec_each (old, &dsos->all) {
		struct dso_pair *best = NULL;
		double most = 0;

		if (!is_single(*old, OLD))
			continue;
		vec_each (new, &dsos->all) {
			double how = is_single(*new, NEW) ? likeness(shared, *old, *new) : 0;

			if (how > most) {
				most = how;
				best = *new;
			}
		}
		if (best && most >= 0.5)
			merge(*old, best);
	}
}

/* If one program is left over on each side, they are what is being compared. */
static void merge_last_programs(struct dso_pairs *dsos)
{
	struct dso_pair *left[SIDES] = { NULL };
	size_t counts[SIDES] = {};

	vec_each (pair, &dsos->all) {
		for (enum side side = OLD; side < SIDES; side++) {
			if (is_single(*pair, side) && binary_is_file((*pair)->binary) &&
			    !ends_with(stem_of((*pair)->name).text, ".so")) {
				left[side] = *pair;
				counts[side]++;
			}
		}
	}
	if (counts[OLD] == 1 && counts[NEW] == 1)
		merge(left[OLD], left[NEW]);
}

bool dso_pairs_make(struct dso_pairs *dsos, const struct diff_inputs *inputs, struct pool *strings)
{
	AUTO_VEC struct name_uses uses = {};
	AUTO(map_free) struct map shared = {};

	*dsos = (struct dso_pairs){ .strings = strings };
	vec_each (trace, inputs)
		if (!measure_tails(dsos, trace))
			return false;
	vec_each (trace, inputs)
		if (!add_trace(dsos, trace))
			return false;
	if (!gather_names(dsos, inputs, &uses) || !count_shared(&uses, &shared))
		return false;
	merge_alike(dsos, &shared);
	merge_last_programs(dsos);
	return true;
}
