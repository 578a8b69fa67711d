/* The pass over a trace's marks that chooses spans. */
#include <fcntl.h>

#include "base/units.h"
#include "reader/profile/chosen_spans.h"
#include "reader/profile/keys.h"

/* Unless the filter says which are slow: this part of the spans, but no fewer than a sound test
 * needs, and yet a minority. */
#define SLOW_PART 100
#define FEWEST_SLOW 10
#define LARGEST_SLOW_PART 4
/*
 * Fewer count, down to that part, if they take so many times as long as the next, and by ratio that
 * is nearer to the median than to them.
 */
#define APART 1.5
#define SMALLEST_SLOW_PART 400
/* What taking a sample may add to the span that it falls in. Any that had one would be slow. */
#define SAMPLE_COST_NS 20000
/* Of each speed. Groups are of one span each, or else of enough to be of about one size. */
#define MOST_GROUPS 100
#define SMALLEST_GROUP 5

struct span_search {
	struct profile profile; /* has a trace of marks alone, and the options */
	struct chosen_spans *spans;
	const struct filter *filter;
	struct open_spans open;
	struct mark_fields fields;
	VEC(uint8_t) is_asked; /* by event: 0 if that is not known yet, or else 1 plus the answer */
	bool has_new_markers;
	uint64_t begins;
};

static void search_free(struct span_search *search)
{
	open_spans_free(&search->open);
	mark_fields_free(&search->fields);
	vec_free(&search->is_asked);
	trace_free(&search->profile.trace);
}

/* With only a field, all are. */
static bool begins_asked_spans(const struct span_search *search, const struct trace_event *event)
{
	const char *name = search->filter->span.name;
	const struct strings names = { .at = &name, .len = 1 };

	if (search->filter->span.begin)
		return event->pairing.is_asked_for;
	return !name || globs_match(&names, event_span_name(event)) || event_is_called(event, name);
}

static bool is_asked(struct span_search *search, uint32_t event)
{
	uint8_t *known = &search->is_asked.at[event];

	if (!*known)
		*known = 1 + begins_asked_spans(search, &search->profile.trace.events.at[event]);
	return *known - 1;
}

static struct span_thread *thread_of(struct chosen_spans *spans, const struct thread_record *thread)
{
	size_t place = map_intern(&spans->thread_places, thread_number(thread), thread->run,
				  &spans->threads,
				  (struct span_thread){ .run = thread->run, .tid = thread->tid });

	return place ? &spans->threads.at[place - 1] : NULL;
}

static bool take_span(struct span_search *search, const struct open_span *span,
		      const struct mark *end, const char *field)
{
	const struct span_filter *asked = &search->filter->span;
	struct span_piece piece = { .range = { .start = MIN(span->start, end->time),
					       .end = end->time },
				    .field = span->label ?: field };
	struct span_thread *thread;

	if (!asked->name && !piece.field)
		return true;
	thread = thread_of(search->spans, end->thread);
	return thread && vec_push(&thread->pieces, piece);
}

static bool take_hit(struct span_search *search, const struct mark *mark, const char *field)
{
	const struct trace_event *event = &search->profile.trace.events.at[mark->event];
	struct span_piece hit = { .range = { .start = mark->time, .end = event->namesake },
				  .field = field };
	struct span_thread *thread;

	return !field || !event->record.call_graph ||
	       ((thread = thread_of(search->spans, mark->thread)) && vec_push(&thread->hits, hit));
}

static bool take_mark(void *context, const struct mark *mark, struct error *err)
{
	struct span_search *search = context;
	struct trace *trace = &search->profile.trace;
	const struct trace_event *event = &trace->events.at[mark->event];
	const struct open_span *span;
	const char *field = NULL;

	if (search->has_new_markers) {
		search->has_new_markers = false;
		search->is_asked.len = 0;
		if (!trace_pair_markers(trace, &search->filter->span, false))
			return fail_memory(err);
	}
	if (!profile_takes_thread(&search->profile, mark->thread))
		return true;
	if (search->filter->field &&
	    !mark_fields_get(&search->fields, trace, mark, &search->spans->strings, &field, err))
		return false;
	if (!vec_extend(&search->is_asked, trace->events.len) || !take_hit(search, mark, field))
		return fail_memory(err);
	if (event_role(event) == MARKER_BEGIN) {
		search->begins += is_asked(search, mark_name(trace, mark));
		if (!open_spans_begin(&search->open, trace, mark, NULL))
			return fail_memory(err);
		search->open.last->label = field;
	}
	while (event_role(event) == MARKER_END &&
	       (span = open_spans_end(&search->open, trace, mark)))
		if (span->is_ended)
			return !is_asked(search, span->name) ||
			       take_span(search, span, mark, field) || fail_memory(err);
	return true;
}

static bool take_record(void *context, const struct record *record, struct error *err)
{
	(void)err;
	((struct span_search *)context)->has_new_markers |= record->type == RECORD_MARKER;
	return true;
}

static bool read_marks(struct span_search *search, const struct input *input, struct error *err)
{
	static const bool unwanted[1];
	struct trace *trace = &search->profile.trace;

	trace_init(trace, &silent_listener);
	trace->input =
		(struct input){ .name = input->name, .fd = fcntl(input->fd, F_DUPFD_CLOEXEC, 0) };
	trace->excerpt = (struct excerpt){ .bytes = { .start = FILE_HEADER_SIZE },
					   .skipped_types = 1U << CHUNK_SAMPLES,
					   .unwanted = unwanted,
					   .segments = ARRAY_SIZE(unwanted) };
	if (trace->input.fd < 0)
		return fail_errno(err, "%s: cannot read", input->name);
	return trace_load(trace,
			  &(struct visitor){
				  .context = search, .record = take_record, .mark = take_mark },
			  err) &&
	       (trace_pair_markers(trace, &search->filter->span, true) || fail_memory(err));
}

/* What is wrong with the question */

static const struct trace_event *find_marker(const struct trace *trace, const char *name)
{
	vec_each (event, &trace->events)
		if (event_is_marker(event) && event_is_called(event, name))
			return event;
	return NULL;
}

static bool fail_for_name(const struct trace *trace, const char *name, bool of_spans,
			  struct error *err)
{
	AUTO(buffer_free) struct buffer names = {};
	AUTO(map_free) struct map seen = {};
	const char *what = of_spans ? "span" : "marker";

	vec_each (event, &trace->events) {
		const char *each = of_spans ? event_span_name(event) : event->record.name;

		if (event_is_marker(event) && (!of_spans || event_role(event) == MARKER_BEGIN) &&
		    !map_get(&seen, (uintptr_t)each, 0) && map_put(&seen, (uintptr_t)each, 0, 1))
			buffer_printf(&names, "%s%s", names.len ? ", " : "", each);
	}
	if (names.len)
		return fail(err, "%s has no %s '%s', only %s", trace->input.name, what, name,
			    buffer_text(&names));
	return fail(err, "%s has no %s '%s', nor any other; record markers with -e PROVIDER:NAME",
		    trace->input.name, what, name);
}

static bool check_name(struct span_search *search, struct error *err)
{
	const struct span_filter *asked = &search->filter->span;
	const struct trace *trace = &search->profile.trace;
	struct chosen_spans *spans = search->spans;
	const struct trace_event *marker;

	if (asked->begin && !find_marker(trace, asked->begin))
		return fail_for_name(trace, asked->begin, false, err);
	if (asked->begin && !find_marker(trace, asked->end))
		return fail_for_name(trace, asked->end, false, err);
	vec_each (event, &trace->events) {
		uint32_t span = event->pairing.name ? event->pairing.span : event->span;
		enum marker_kind role = event_role(event);

		if (!event_is_marker(event) || (role != MARKER_BEGIN && role != MARKER_END) ||
		    !begins_asked_spans(search, &trace->events.at[span]))
			continue;
		spans->lost += event->lost;
		if (role == MARKER_BEGIN)
			spans->name = pool_string(
				&spans->strings,
				!spans->name || streq(spans->name, event_span_name(event)) ?
					event_span_name(event) :
					asked->name);
	}
	if (spans->name)
		return true;
	marker = find_marker(trace, asked->name);
	if (!marker)
		return fail_for_name(trace, asked->name, true, err);
	if (event_role(marker) == MARKER_END && marker->span != marker->namesake)
		return fail(err, "%s only ends spans; they are called %s", marker->record.name,
			    trace->events.at[marker->span].record.name);
	if (marker->pairing.name)
		return fail(err, "%s only ends spans; they are called %s", marker->record.name,
			    marker->pairing.name);
	if (starts_with(marker->record.name + 1, "probe:"))
		return fail(err, "%s is not a span; record its return too, with -e %cret%s",
			    marker->record.name, *marker->record.name, marker->record.name + 1);
	return fail(err, "%s is not a span; pair it with the marker that ends it: --span %s..END",
		    marker->record.name, marker->record.name);
}

/* Choosing */

/* Most are, and need no second copy for sorting or flattening. */
static bool are_apart(const struct span_pieces *pieces)
{
	for (size_t i = 1; i < pieces->len; i++)
		if (pieces->at[i].range.start < pieces->at[i - 1].range.end)
			return false;
	return true;
}

/* Leaves those that the filter's times take: for a comparison, only whole ones, and none twice. */
static void keep_timely(struct span_search *search, struct span_pieces *pieces)
{
	struct range times = filter_times(search->filter, search->profile.trace.span.first);
	uint64_t reach = 0;

	if (!are_apart(pieces))
		vec_sort(pieces, range_compare);
	if (!search->filter->span.is_compared) {
		vec_retain(each, pieces,
			   each->range.start < times.end && each->range.end >= times.start);
		return;
	}
	vec_retain(each, pieces,
		   each->range.start >= times.start && each->range.end <= times.end &&
			   each->range.end > reach && (reach = each->range.end));
}

static uint64_t piece_ns(const struct span_piece *piece)
{
	return piece->range.end - piece->range.start;
}

static int compare_falling(const void *left, const void *right)
{
	return COMPARE(*(const uint64_t *)right, *(const uint64_t *)left);
}

/* Ordinary spans among the slow ones would hide what those have in common. */
static bool choose_threshold(struct chosen_spans *spans, const struct span_filter *asked)
{
	AUTO_VEC VEC(uint64_t) times = {};
	size_t fewest = MAX(spans->count / SMALLEST_SLOW_PART, 1), slow;
	uint64_t median;

	vec_each (thread, &spans->threads)
		vec_each (piece, &thread->pieces)
			if (!vec_push(&times, piece_ns(piece)))
				return false;
	if (times.len < 2)
		return true;
	vec_sort(&times, compare_falling);
	median = times.at[times.len / 2];
	spans->sound_least = median + SAMPLE_COST_NS;
	if (asked->has_least)
		return true;
	slow = MAX(times.len / SLOW_PART, MIN(FEWEST_SLOW, times.len / LARGEST_SLOW_PART)) ?: 1;
	for (size_t count = slow; count >= fewest; count--) {
		double last = (double)times.at[count - 1], next = (double)times.at[count];

		if (last >= APART * next && last * (double)median >= next * next) {
			slow = count;
			break;
		}
	}
	while (slow + 1 < times.len && times.at[slow] == times.at[0])
		slow++;
	spans->slower_than = MAX(times.at[slow], spans->sound_least);
	return true;
}

struct dealt_span {
	uint64_t run;
	struct span_piece *piece;
};

static int compare_dealt(const void *left, const void *right)
{
	const struct dealt_span *a = left, *b = right;

	return COMPARE(a->piece->range.start, b->piece->range.start) ?: COMPARE(a->run, b->run);
}

/* Neighbours in time share a group, so that one stall of many requests counts as one. */
static bool deal_into_groups(struct chosen_spans *spans, enum span_speed speed)
{
	AUTO_VEC VEC(struct dealt_span) dealt = {};
	const char *field = NULL;
	size_t groups;

	vec_each (thread, &spans->threads)
		vec_each (piece, &thread->pieces)
			if ((piece_ns(piece) > spans->slower_than) == (speed == SPAN_SLOW) &&
			    !vec_push(&dealt,
				      (struct dealt_span){ .run = thread->run, .piece = piece }))
				return false;
	vec_sort(&dealt, compare_dealt);
	groups =
		dealt.len <= MOST_GROUPS ? dealt.len : MIN(dealt.len / SMALLEST_GROUP, MOST_GROUPS);
	spans->counts[speed] = dealt.len;
	spans->groups[speed] = groups;
	for (size_t i = 0; i < dealt.len; i++) {
		size_t group = i * groups / dealt.len;

		if ((!i || group != (i - 1) * groups / dealt.len) &&
		    !(field = pool_string(&spans->strings,
					  path_printf("%d %zu", speed, group).text)))
			return false;
		dealt.at[i].piece->field = field;
	}
	return true;
}

static bool add_piece(struct span_pieces *pieces, struct span_piece piece)
{
	struct span_piece *last = pieces->len ? vec_last(pieces) : NULL;

	if (!last || last->range.end != piece.range.start || last->field != piece.field)
		return vec_push(pieces, piece);
	last->range.end = piece.range.end;
	return true;
}

/* Gives each moment to the span that began last. The spans are in order. */
static bool flatten(struct span_pieces *spans)
{
	AUTO_VEC struct span_pieces open = {};
	AUTO_VEC struct span_pieces pieces = {};
	uint64_t now = 0;

	for (size_t i = 0; i <= spans->len; i++) {
		uint64_t next = i < spans->len ? spans->at[i].range.start : UINT64_MAX;

		while (open.len) {
			struct span_piece piece = *vec_last(&open);
			bool ends = piece.range.end <= next, is_instant = !piece_ns(&piece);

			piece.range = (struct range){ .start = now,
						      .end = MAX(MIN(piece.range.end, next), now) };
			if ((is_instant || piece_ns(&piece)) && !add_piece(&pieces, piece))
				return false;
			now = piece.range.end;
			if (!ends)
				break;
			open.len--;
		}
		now = next;
		if (i < spans->len && !vec_push(&open, spans->at[i]))
			return false;
	}
	vec_free(spans);
	*spans = pieces;
	pieces.at = NULL;
	return true;
}

static bool check_choice(const struct span_search *search, uint64_t paired, struct error *err)
{
	const struct span_filter *asked = &search->filter->span;
	const struct chosen_spans *spans = search->spans;
	const char *file = search->profile.trace.input.name;

	/* One side of a comparison may well have none, which is a finding. */
	if (asked->may_be_empty)
		return true;
	if (!spans->count)
		return fail(err, "%s: no span of %s %s", file, spans->name,
			    paired || !search->begins ? "passes the filter" :
							"has both its beginning and its end");
	if (asked->has_least && spans->longest <= asked->least)
		return fail(err, "%s: no span of %s is slower than %s; the slowest of %s took %s",
			    file, spans->name, say_duration((double)asked->least).text,
			    say_count(spans->count).text,
			    say_duration((double)spans->longest).text);
	if (!asked->is_compared || (spans->counts[SPAN_SLOW] && spans->counts[SPAN_ORDINARY]))
		return true;
	if (spans->count == 1)
		return fail(err, "%s has only one span of %s to compare", file, spans->name);
	if (asked->has_least)
		return fail(err, "%s: all spans of %s are slower than %s, so none is ordinary",
			    file, spans->name, say_duration((double)asked->least).text);
	return fail(
		err,
		"%s: all spans of %s take the same time, to within the %s that a sample may add",
		file, spans->name, say_duration(SAMPLE_COST_NS).text);
}

static bool choose(struct span_search *search, struct error *err)
{
	const struct span_filter *asked = &search->filter->span;
	struct chosen_spans *spans = search->spans;
	uint64_t paired = 0;

	vec_each (thread, &spans->threads) {
		paired += thread->pieces.len;
		keep_timely(search, &thread->pieces);
		spans->count += thread->pieces.len;
		vec_each (piece, &thread->pieces)
			spans->longest = MAX(spans->longest, piece_ns(piece));
		if (asked->has_least && !asked->is_compared)
			vec_retain(each, &thread->pieces, piece_ns(each) > asked->least);
		spans->kept += thread->pieces.len;
		vec_sort(&thread->hits, range_compare);
	}
	spans->unpaired = search->begins - paired;
	spans->slower_than = asked->least;
	if (asked->is_compared &&
	    (!choose_threshold(spans, asked) || !deal_into_groups(spans, SPAN_ORDINARY) ||
	     !deal_into_groups(spans, SPAN_SLOW)))
		return fail_memory(err);
	vec_each (thread, &spans->threads) {
		if (!are_apart(&thread->pieces) && !flatten(&thread->pieces))
			return fail_memory(err);
		vec_each (piece, &thread->pieces)
			spans->ns += piece_ns(piece);
	}
	return !asked->name || check_choice(search, paired, err);
}

bool profile_choose_spans(struct profile *profile, struct error *err)
{
	const struct filter *filter = &profile->options->filter;
	AUTO(search_free)
	struct span_search search = { .profile = { .options = profile->options },
				      .filter = filter,
				      .fields = { .name = filter->field } };

	if (!filter_needs_spans(filter))
		return true;
	profile->spans = search.spans = calloc(1, sizeof(*search.spans));
	if (!search.spans)
		return fail_memory(err);
	search.spans->owner = profile;
	return read_marks(&search, &profile->trace.input, err) &&
	       (!filter->span.name || check_name(&search, err)) &&
	       (!filter->field ||
		mark_fields_check(&search.fields, &search.profile.trace, SORT_KEY_NAMES, err)) &&
	       choose(&search, err);
}
