/* The part of a report that says in a few lines where threads were blocked. */
#include "base/text.h"
#include "base/units.h"
#include "reader/profile/wall.h"
#include "reader/views/report/view.h"

#define MOST_PLACES 5
#define LEAST_PERCENT 1

struct wait_place {
	const struct function *function, *callee; /* the callee may be NULL */
	struct cost cost;
};

struct wait_summary {
	VEC(struct wait_place) places;
	struct map by_functions;
	struct frame_list stack;
	struct cost by_state[STATE_COUNT];
};

static void waits_free(struct wait_summary *waits)
{
	vec_free(&waits->places);
	map_free(&waits->by_functions);
	vec_free(&waits->stack);
}

static bool add_blocked(struct wait_summary *waits, const struct profile *profile,
			const struct bucket *bucket)
{
	struct wait_place place = { .cost = bucket->cost };
	size_t depth, known;

	if (!profile_expand(profile, bucket, &waits->stack))
		return false;
	depth = bucket_self_depth(profile, bucket, &waits->stack);
	place.function = waits->stack.at[depth]->function;
	place.callee = depth ? waits->stack.at[depth - 1]->function : NULL;
	known = map_get(&waits->by_functions, (uintptr_t)place.function, (uintptr_t)place.callee);
	if (known)
		cost_add(&waits->places.at[known - 1].cost, place.cost);
	return known || (vec_push(&waits->places, place) &&
			 map_put(&waits->by_functions, (uintptr_t)place.function,
				 (uintptr_t)place.callee, waits->places.len));
}

static int compare_places(const void *left, const void *right)
{
	const struct wait_place *a = left, *b = right;

	return COMPARE(b->cost.weight, a->cost.weight) ?:
							 strcmp(a->function->name, b->function->name);
}

static void write_states(const struct report_view *view, const struct wait_summary *waits,
			 uint64_t whole)
{
	static const char *const names[STATE_COUNT] = { NULL, "running", "blocked",
							"waiting for a CPU" };
	const char *before = "\n# Over all threads: ";

	for (enum thread_state state = STATE_RUNNING; state < STATE_COUNT; state++) {
		uint64_t ns = waits->by_state[state].weight;

		if (!trace_state_event(&view->profile->trace, state))
			continue;
		fprintf(view->screen->out, "%s%s %s (%.1f%%)", before,
			say_duration((double)ns).text, names[state], percent_of(ns, whole));
		before = ", ";
	}
	fputc('\n', view->screen->out);
}

static void write_places(const struct report_view *view, const struct wait_summary *waits,
			 uint64_t whole)
{
	FILE *out = view->screen->out;

	for (size_t i = 0; i < MIN(waits->places.len, MOST_PLACES); i++) {
		const struct wait_place *place = &waits->places.at[i];

		if (percent_of(place->cost.weight, whole) < LEAST_PERCENT)
			break;
		if (!i) {
			screen_printf(view->screen, COLOR_BOLD, "   Wall       Time  Blocked in");
			fputc('\n', out);
		}
		fprintf(out, "%6.2f%%  %9s  ", percent_of(place->cost.weight, whole),
			say_duration((double)place->cost.weight).text);
		text_put(out, place->function->name);
		if (place->callee) {
			fputs(" > ", out);
			text_put(out, place->callee->name);
		}
		fputc('\n', out);
	}
}

bool view_write_waits(const struct report_view *view)
{
	const struct profile *profile = view->profile;
	bool has_places = sort_keys_have(&view->options->keys, SORT_SYMBOL);
	AUTO(waits_free) struct wait_summary waits = {};
	uint64_t whole = 0;

	vec_each (bucket, &profile->buckets) {
		enum thread_state state = context_state(&profile->contexts.at[bucket->context]);

		cost_add(&waits.by_state[state], bucket->cost);
		whole += state ? bucket->cost.weight : 0;
		if (state == STATE_BLOCKED && has_places && !add_blocked(&waits, profile, bucket))
			return false;
	}
	vec_sort(&waits.places, compare_places);
	write_states(view, &waits, whole);
	write_places(view, &waits, whole);
	return true;
}
