#include "reader/views/diff/modules.h"

#include <ctype.h>
#include <math.h>

#include "reader/profile/binaries.h"

void modules_free(struct modules *modules)
{
	vec_free(&modules->all);
	map_free(&modules->by_stem);
	map_free(&modules->by_dso);
}

struct module *module_of(const struct modules *modules, const struct dso *dso)
{
	struct module *module = map_get_pointer(&modules->by_dso, (uintptr_t)dso, 0);

	return module && module->merged_into ? module->merged_into : module;
}

static double unnamed_share(const struct module *module, enum side side)
{
	return percent_of(module->unnamed[side], module->named[side] + module->unnamed[side]);
}

bool module_is_lopsided(const struct module *module)
{
	return module->sides == BOTH_SIDES &&
	       fabs(unnamed_share(module, OLD) - unnamed_share(module, NEW)) > 50 &&
	       MIN(unnamed_share(module, OLD), unnamed_share(module, NEW)) < 10;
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

	return cookie_equal(&x->content, &y->content) || cookie_equal(&x->code, &y->code) ||
	       (cookie_equal(&x->build_id, &y->build_id) &&
		!cookie_contradicts(&x->code, &y->code));
}

static bool add_dso(struct modules *modules, const struct dso *dso, enum side side)
{
	const char *stem = pool_string(modules->strings, stem_of(dso->base_name).text);
	struct module *module = map_get_pointer(&modules->by_stem, (uintptr_t)stem, 0);

	if (!module) {
		module = arena_alloc(&modules->strings->arena, sizeof(*module));
		if (!stem || !module || !vec_push(&modules->all, module) ||
		    !map_put_pointer(&modules->by_stem, (uintptr_t)stem, 0, module))
			return false;
		module->binary = dso->binary;
	}
	module->name = dso->base_name;
	module->sides |= 1 << side;
	module->has_builds |= !is_same_build(module->binary, dso->binary);
	return map_put_pointer(&modules->by_dso, (uintptr_t)dso, 0, module);
}

static bool add_trace(struct modules *modules, const struct sided_trace *trace)
{
	vec_each (binary, &trace->profile.trace.binaries)
		if ((*binary)->dso && !add_dso(modules, (*binary)->dso, trace->side))
			return false;
	vec_each (frame, &trace->profile.frames) {
		struct module *module = module_of(modules, frame->function->dso);

		if (!module)
			continue;
		module->has_lines[trace->side] |= frame->place.line;
		if (!frame->is_inlined)
			(frame->function->is_unnamed ? module->unnamed :
						       module->named)[trace->side]++;
	}
	return true;
}

static bool is_single(const struct module *module, enum side side)
{
	return module->sides == 1U << side && !module->merged_into &&
	       binary_is_file(module->binary);
}

static void merge(struct module *old, struct module *new)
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
	return !function->is_unnamed && !streq(function->name, "main") &&
	       !streq(function->name, "_start") && !ends_with(function->name, "@plt");
}

/* The set of (module, name) for modules that only one side has. */
static bool gather_names(const struct modules *modules, const struct sides *sides,
			 struct map *names)
{
	vec_each (trace, sides) {
		vec_each (each, &trace->profile.functions) {
			const struct module *module = module_of(modules, (*each)->dso);
			const char *name;

			if (!module || !is_single(module, trace->side) || !is_telling(*each))
				continue;
			name = pool_string(modules->strings, (*each)->name);
			if (!name || !map_put(names, (uintptr_t)module, (uintptr_t)name, 1))
				return false;
		}
	}
	return true;
}

/* The share of the smaller one's names that the other has too; 2 for the very same code. */
static double likeness(const struct map *names, const struct module *old, const struct module *new)
{
	size_t counts[SIDES] = {}, shared = 0;

	if (is_same_build(old->binary, new->binary))
		return 2;
	map_each (entry, names) {
		counts[OLD] += entry->a == (uintptr_t)old;
		counts[NEW] += entry->a == (uintptr_t) new;
		shared += entry->a == (uintptr_t)old && map_get(names, (uintptr_t) new, entry->b);
	}
	return percent_of(shared, MIN(counts[OLD], counts[NEW])) / 100;
}

static void merge_alike(struct modules *modules, const struct map *names)
{
	vec_each (old, &modules->all) {
		struct module *best = NULL;
		double most = 0;

		vec_each (new, &modules->all) {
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
static void merge_last_programs(struct modules *modules)
{
	struct module *left[SIDES] = { NULL };
	size_t counts[SIDES] = {};

	vec_each (module, &modules->all) {
		for (enum side side = OLD; side < SIDES; side++) {
			if (is_single(*module, side) &&
			    !ends_with(stem_of((*module)->name).text, ".so")) {
				left[side] = *module;
				counts[side]++;
			}
		}
	}
	if (counts[OLD] == 1 && counts[NEW] == 1)
		merge(left[OLD], left[NEW]);
}

bool modules_pair(struct modules *modules, const struct sides *sides, struct pool *strings)
{
	AUTO(map_free) struct map names = {};

	*modules = (struct modules){ .strings = strings };
	vec_each (trace, sides)
		if (!add_trace(modules, trace))
			return false;
	if (!gather_names(modules, sides, &names))
		return false;
	merge_alike(modules, &names);
	merge_last_programs(modules);
	return true;
}
