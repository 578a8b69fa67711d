/* A few lines on where threads were blocked, on what, and who kept them waiting. */
#include "base/text.h"
#include "base/units.h"
#include "reader/profile/blocked.h"
#include "reader/trace/wall.h"
#include "reader/views/report/view.h"

#define MOST_PLACES 8
#define MOST_IDLE_PLACES 3
#define LEAST_PERCENT 1
#define MOST_WAKERS 2
/* A waker with less of a place's time is left out, and one that lacks less stands for all. */
#define LEAST_WAKER_PERCENT 10

static void write_states(const struct report_view *view, const uint64_t *by_state, uint64_t whole)
{
	static const char *const names[STATE_COUNT] = { NULL, "running", "blocked",
							"waiting for a CPU" };
	const char *before = "\n# Over all threads: ";

	for (enum thread_state state = STATE_RUNNING; state < STATE_COUNT; state++) {
		if (!trace_state_event(&view->profile->trace, state))
			continue;
		fprintf(view->screen->out, "%s%s %s (%.1f%%)", before,
			say_duration((double)by_state[state]).text, names[state],
			percent_of(by_state[state], whole));
		before = ", ";
	}
	fputc('\n', view->screen->out);
}

static void write_locks(FILE *out, const struct wait_place *place)
{
	if (!place->locks.len)
		return;
	fputs(" on ", out);
	text_put(out, place->locks.at[0].name);
	if (place->locks.len > 1)
		fprintf(out, " and %s more", say_count(place->locks.len - 1).text);
}

static bool names_children(const struct wait_place *place)
{
	return place->is_for_child && place->locks.len == 1 && place->wakers.len &&
	       percent_of(place->wakers.at[0].ns, place->ns) >= LEAST_WAKER_PERCENT;
}

static void write_wakers(FILE *out, const struct wait_place *place)
{
	for (size_t i = 0; i < MIN(place->wakers.len, MOST_WAKERS); i++) {
		double percent = percent_of(place->wakers.at[i].ns, place->ns);

		if (percent < LEAST_WAKER_PERCENT)
			break;
		fputs(i					       ? " and " :
		      names_children(place)		       ? " for " :
		      place->held_ns >= place->wakers.at[0].ns ? ", held by " :
								 ", woken by ",
		      out);
		text_put(out, place->wakers.at[i].name);
		if (percent <= 100 - LEAST_WAKER_PERCENT)
			fprintf(out, " (%.0f%%)", percent);
	}
}

static void write_place(FILE *out, const struct wait_place *place, uint64_t whole)
{
	fprintf(out, "%6.2f%%  %9s  ", percent_of(place->ns, whole),
		say_duration((double)place->ns).text);
	for (size_t i = place->call_count; i--;) {
		text_put(out, place->calls[i].function->name);
		if (i)
			fputs(place->calls[i].is_direct ? " > " : " > ... > ", out);
	}
	if (place->callee) {
		fputs(" > ", out);
		text_put(out, place->callee->name);
	}
	if (!names_children(place))
		write_locks(out, place);
	write_wakers(out, place);
	fputc('\n', out);
}

/* Idle threads may have nearly all the time, so the others are measured without them. */
static void write_places(const struct report_view *view, const struct wait_summary *waits,
			 bool is_idle, uint64_t whole)
{
	uint64_t measure = is_idle ? whole : whole - waits->idle_ns, hidden_ns = 0;
	size_t most = is_idle && percent_of(whole - waits->idle_ns, whole) >= LEAST_PERCENT ?
			      MOST_IDLE_PLACES :
			      MOST_PLACES;
	size_t shown = 0, hidden = 0;

	vec_each (place, &waits->places) {
		if (place->is_idle != is_idle)
			continue;
		if (shown == most || percent_of(place->ns, measure) < LEAST_PERCENT) {
			hidden++;
			hidden_ns += place->ns;
			continue;
		}
		if (!shown++) {
			if (is_idle)
				screen_printf(view->screen, COLOR_BOLD,
					      "   Wall       Time  Idle in (%s that hardly ran)",
					      say_counted(waits->idle_threads, "thread").text);
			else
				screen_printf(view->screen, COLOR_BOLD,
					      "   Wall       Time  Blocked in");
			fputc('\n', view->screen->out);
		}
		write_place(view->screen->out, place, whole);
	}
	if (percent_of(hidden_ns, measure) >= LEAST_PERCENT)
		screen_printf(view->screen, COLOR_DIM, "# and %s %s in %s\n",
			      say_duration((double)hidden_ns).text, is_idle ? "idle" : "blocked",
			      say_counted(hidden, "other place").text);
}

bool view_write_waits(const struct report_view *view)
{
	const struct profile *profile = view->profile;
	AUTO(wait_summary_free) struct wait_summary waits = {};
	uint64_t by_state[STATE_COUNT] = {}, whole = 0;

	if (sort_keys_have(&view->options->keys, SORT_SYMBOL) &&
	    !wait_summary_make(&waits, profile))
		return false;
	vec_each (bucket, &profile->buckets) {
		if (!bucket_is_of(profile, bucket, &profile->trace.wall))
			continue;
		by_state[context_state(&profile->contexts.at[bucket->context])] +=
			bucket->cost.weight;
		whole += bucket->cost.weight;
	}
	write_states(view, by_state, whole);
	if (waits.gil_ns)
		fprintf(view->screen->out,
			"# Of the blocked time, %s (%.1f%%) was waiting for the GIL\n",
			say_duration((double)waits.gil_ns).text,
			percent_of(waits.gil_ns, by_state[STATE_BLOCKED]));
	write_places(view, &waits, false, whole);
	write_places(view, &waits, true, whole);
	return true;
}
