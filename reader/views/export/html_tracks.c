#include "reader/views/export/html_tracks.h"

#include "base/units.h"

#define ALL_BUDGETS 40000
#define MOST_BUDGET 10000
#define LEAST_BUDGET 20
#define MOST_TEXT 120
#define SEVERAL_THREADS UINT32_MAX

/* One hit, or those of one slot of time. The time and the text are the first one's. */
struct track_hits {
	uint64_t time, count;
	uint32_t thread;
	int64_t least, most, last; /* of a counter */
	char text[MOST_TEXT + sizeof(CUT_STRING_SIGN)];
};

struct track_span {
	struct track_hits begin;
	uint64_t length;
	bool is_open;
};

struct track_spans {
	struct track_span *at;
	size_t len, cap;
};

struct marker_track {
	uint64_t slot; /* the time within which hits are merged; 0 if they are not */
	VEC(struct track_hits) hits;
	struct track_spans spans;
	uint64_t span_count, shortest; /* spans that are shorter are no longer kept */
};

bool tracks_init(struct tracks *tracks, struct profile *profile, uint64_t duration)
{
	const struct mark_summaries *markers = &profile->markers;
	size_t count = 0;

	vec_each (summary, &markers->by_event)
		count += summary->hits > 0;
	*tracks = (struct tracks){ .profile = profile,
				   .duration = duration,
				   .budget = MAX(MIN(ALL_BUDGETS / (count ?: 1), MOST_BUDGET),
						 LEAST_BUDGET) };
	if (!vec_extend(&tracks->all, markers->by_event.len))
		return false;
	for (size_t i = 0; i < tracks->all.len; i++)
		if (markers->by_event.at[i].hits > tracks->budget)
			tracks->all.at[i].slot = duration / tracks->budget + 1;
	return true;
}

void tracks_free(struct tracks *tracks)
{
	vec_each (track, &tracks->all) {
		vec_free(&track->hits);
		vec_free(&track->spans);
	}
	vec_free(&tracks->all);
	renderers_free(&tracks->renderers);
	open_spans_free(&tracks->open);
	buffer_free(&tracks->text);
}

static bool render(struct tracks *tracks, const struct mark *mark, struct track_hits *hit,
		   struct error *err)
{
	const struct renderer *renderer =
		renderers_get(&tracks->renderers, &tracks->profile->trace, mark->event, err);
	const char *text;
	size_t len;

	if (!renderer)
		return false;
	tracks->text.len = 0;
	renderer_text(renderer, mark, &tracks->text);
	buffer_bytes(&tracks->text, "", 1);
	if (tracks->text.failed)
		return fail_memory(err);
	text = buffer_text(&tracks->text);
	len = strnlen(text, MOST_TEXT);
	/* Not in the middle of a character. */
	while (len > MOST_TEXT - 3 && (text[len] & 0xc0) == 0x80)
		len--;
	snprintf(hit->text, sizeof(hit->text), "%.*s%s", (int)len, text,
		 text[len] ? CUT_STRING_SIGN : "");
	return true;
}

static bool joins_last(struct marker_track *track, const struct track_hits *hit)
{
	struct track_hits *last = track->hits.len ? vec_last(&track->hits) : NULL;

	if (!last || !track->slot || last->time / track->slot != hit->time / track->slot)
		return false;
	last->count++;
	last->thread = last->thread == hit->thread ? hit->thread : SEVERAL_THREADS;
	last->least = MIN(last->least, hit->last);
	last->most = MAX(last->most, hit->last);
	last->last = hit->last;
	return true;
}

static int compare_lengths(const void *left, const void *right)
{
	const struct track_span *a = left, *b = right;

	return COMPARE(b->length, a->length) ?: COMPARE(a->begin.time, b->begin.time);
}

static int compare_beginnings(const void *left, const void *right)
{
	const struct track_span *a = left, *b = right;

	return COMPARE(a->begin.time, b->begin.time) ?: COMPARE(b->length, a->length);
}

static void keep_longest(struct marker_track *track, size_t count)
{
	if (track->spans.len <= count)
		return;
	vec_sort(&track->spans, compare_lengths);
	track->spans.len = count;
	track->shortest = vec_last(&track->spans)->length;
}

static bool end_span(struct tracks *tracks, const struct open_span *open, uint64_t time)
{
	struct marker_track *track = &tracks->all.at[open->name];
	struct track_span span = { .begin = *(const struct track_hits *)open->data,
				   .is_open = !open->is_ended };

	span.length = open_span_is_instant(open) ? 0 : time - MIN(span.begin.time, time);
	track->span_count++;
	if (track->spans.len >= 2 * tracks->budget)
		keep_longest(track, tracks->budget);
	return span.length < track->shortest || vec_push(&track->spans, span);
}

static bool take_end(struct tracks *tracks, const struct mark *mark, uint64_t time)
{
	const struct open_span *span;

	while ((span = open_spans_end(&tracks->open, &tracks->profile->trace, mark))) {
		if (!end_span(tracks, span, time))
			return false;
		if (span->is_ended)
			break;
	}
	return true;
}

static bool begin_span(struct tracks *tracks, const struct mark *mark, const struct track_hits *hit)
{
	const struct open_span *left =
		open_spans_abandon(&tracks->open, &tracks->profile->trace, mark);
	struct track_hits *copy;

	if (left && !end_span(tracks, left, hit->time))
		return false;
	copy = malloc(sizeof(*copy));
	return copy && open_spans_begin(&tracks->open, &tracks->profile->trace, mark,
					memcpy(copy, hit, sizeof(*copy)));
}

bool tracks_add(struct tracks *tracks, const struct mark *mark, uint64_t time, uint32_t thread,
		struct error *err)
{
	const struct trace *trace = &tracks->profile->trace;
	enum marker_kind kind = event_role(&trace->events.at[mark->event]);
	struct marker_track *track = &tracks->all.at[mark_name(trace, mark)];
	struct track_hits hit = { .time = time, .count = 1, .thread = thread };
	bool begins = kind == MARKER_BEGIN, has_joined;

	if (kind == MARKER_END)
		return take_end(tracks, mark, time) || fail_memory(err);
	if (kind == MARKER_COUNTER && mark->types[0] == TYPE_INT64)
		hit.least = hit.most = hit.last = (int64_t)mark->values[0].integer;
	has_joined = joins_last(track, &hit);
	if (kind != MARKER_COUNTER && (begins || !has_joined) && !render(tracks, mark, &hit, err))
		return false;
	return ((has_joined || vec_push(&track->hits, hit)) &&
		(!begins || begin_span(tracks, mark, &hit))) ||
	       fail_memory(err);
}

static void begin_item(struct json *json, const struct track_hits *hits)
{
	json_array(json, NULL);
	json_uint(json, NULL, hits->time);
	json_sint(json, NULL, hits->thread == SEVERAL_THREADS ? -1 : (int64_t)hits->thread);
	json_string(json, NULL, hits->text);
}

static void write_hits(const struct marker_track *track, bool is_counter, struct json *json)
{
	vec_each (hits, &track->hits) {
		begin_item(json, hits);
		json_uint(json, NULL, hits->count);
		if (is_counter) {
			json_sint(json, NULL, hits->least);
			json_sint(json, NULL, hits->most);
			json_sint(json, NULL, hits->last);
		}
		json_end_array(json);
	}
}

static void write_spans(struct marker_track *track, size_t budget, struct json *json)
{
	keep_longest(track, budget);
	vec_sort(&track->spans, compare_beginnings);
	vec_each (span, &track->spans) {
		begin_item(json, &span->begin);
		json_uint(json, NULL, span->length);
		json_bool(json, NULL, span->is_open);
		json_end_array(json);
	}
}

static void tell_thinned(const struct marker_track *track, const struct marker_summary *summary,
			 const struct listener *to)
{
	const char *name = event_span_name(summary->event);

	if (track->spans.len < track->span_count)
		tell_note(to, "of the %s spans of %s, the timeline has the %s longest",
			  say_count(track->span_count).text, name,
			  say_count(track->spans.len).text);
	else if (track->slot)
		tell_note(to, "the timeline merges the %s hits of %s into slots of %s",
			  say_count(summary->hits).text, name,
			  say_duration((double)track->slot).text);
}

bool tracks_write(struct tracks *tracks, struct json *json, const struct listener *to)
{
	for (const struct open_span *span; (span = open_spans_drain(&tracks->open));)
		if (!end_span(tracks, span, tracks->duration))
			return false;
	json_array(json, "tracks");
	for (size_t i = 0; i < tracks->all.len; i++) {
		const struct marker_summary *summary = &tracks->profile->markers.by_event.at[i];
		struct marker_track *track = &tracks->all.at[i];

		if (!summary->event || !summary->hits || summary->event->pairing.role == MARKER_END)
			continue;
		json_object(json, NULL);
		json_string(json, "name", event_span_name(summary->event));
		json_bool(json, "isCounter", summary->readings);
		json_array(json, "hits");
		if (!summary->begins || track->slot)
			write_hits(track, summary->readings, json);
		json_end_array(json);
		json_array(json, "spans");
		write_spans(track, tracks->budget, json);
		json_end_array(json);
		json_end_object(json);
		tell_thinned(track, summary, to);
	}
	json_end_array(json);
	return true;
}
