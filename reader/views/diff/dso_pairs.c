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

/* Every program has these, so they say nothing of which it is. */
static bool is_telling(const struct function *function)
{
	return !function->is_unnamed && *function->name != '<' && !streq(function->name, "main") &&
	       !streq(function->name, "_start") && !ends_with(function->name, "@plt");
}

/* The set of (pair, name) for binaries that only one side has. */
static bool gather_names(const struct dso_pairs *dsos, const struct diff_inputs *inputs,
			 struct map *names)
{
	vec_each (trace, inputs) {
		vec_each (each, &trace->profile.functions) {
			const struct dso_pair *pair = dso_pair_of(dsos, (*each)->dso);
			const char *name;

			if (!pair || !is_single(pair, trace->side) || !is_telling(*each))
				continue;
			name = pool_string(dsos->strings, (*each)->name);
			if (!name || !map_put(names, (uintptr_t)pair, (uintptr_t)name, 1))
				return false;
		}
	}
	return true;
}

/* The share of the smaller one's names that the other has too; 2 for the same code or role. */
static double likeness(const struct map *names, const struct dso_pair *old,
		       const struct dso_pair *new)
{
	size_t counts[SIDES] = {}, shared = 0;

	if (binary_is_script(old->binary) != binary_is_script(new->binary))
		return 0;
	if (old->is_main_script && new->is_main_script)
		return 2;
	if (!binary_is_script(old->binary) && is_same_build(old->binary, new->binary))
		return 2;
	map_each (entry, names) {
		counts[OLD] += entry->a == (uintptr_t)old;
		counts[NEW] += entry->a == (uintptr_t) new;
		shared += entry->a == (uintptr_t)old && map_get(names, (uintptr_t) new, entry->b);
	}
	return percent_of(shared, MIN(counts[OLD], counts[NEW])) / 100;
}

static void merge_alike(struct dso_pairs *dsos, const struct map *names)
{
	vec_each (old, &dsos->all) {
		struct dso_pair *best = NULL;
		double most = 0;

		vec_each (new, &dsos->all) {
			double how = is_single(*old, OLD) && is_single(*new, NEW) ?
					     likeness(names, *old, *new) :
					     0;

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
	AUTO(map_free) struct map names = {};

	*dsos = (struct dso_pairs){ .strings = strings };
	vec_each (trace, inputs)
		if (!measure_tails(dsos, trace))
			return false;
	vec_each (trace, inputs)
		if (!add_trace(dsos, trace))
			return false;
	if (!gather_names(dsos, inputs, &names))
		return false;
	merge_alike(dsos, &names);
	merge_last_programs(dsos);
	return true;
}
