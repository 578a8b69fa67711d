#include "recorder/core/timeline.h"

void deferred_event_free(struct deferred_event *event)
{
	free(event->capture); /* NOLINT(clang-analyzer-unix.Malloc): no event is taken twice */
	free(event->mark);
	*event = (struct deferred_event){};
}

void timeline_free(struct timeline *timeline)
{
	while (timeline_has_deferred(timeline))
		deferred_event_free(&timeline->deferred.at[timeline->deferred_taken++]);
	vec_free(&timeline->deferred);
	timeline->changes_taken = timeline->changes.len;
	timeline_drop_taken(timeline);
	vec_free(&timeline->changes);
	map_free(&timeline->open_spans);
}

bool timeline_add_change(struct timeline *timeline, const struct change *change, struct error *err)
{
	size_t at = timeline->changes.len;
	struct change copy = *change;

	if (!vec_reserve(&timeline->changes, at + 1) ||
	    (change->command && !(copy.command = strdup(change->command))))
		return fail_memory(err);
	timeline->changes.len++;
	for (; at > timeline->changes_taken && timeline->changes.at[at - 1].time > change->time;
	     at--)
		timeline->changes.at[at] = timeline->changes.at[at - 1];
	timeline->changes.at[at] = copy;
	return true;
}

void timeline_drop_taken(struct timeline *timeline)
{
	for (size_t i = 0; i < timeline->changes_taken; i++)
		free((char *)timeline->changes.at[i].command);
	vec_drop_front(&timeline->changes, timeline->changes_taken);
	timeline->changes_taken = 0;
}

/* The copy has what it points to behind it. */
static struct deferred_mark *copy_mark(const struct deferred_mark *mark)
{
	size_t comm_size = strlen(mark->thread.comm) + 1, types_size = strlen(mark->types) + 1;
	struct deferred_mark *copy =
		malloc(sizeof(*copy) + comm_size + types_size + mark->body.left);
	char *behind;

	if (!copy)
		return NULL;
	*copy = *mark;
	behind = (char *)(copy + 1);
	copy->thread.comm = memcpy(behind, mark->thread.comm, comm_size);
	copy->types = memcpy(behind + comm_size, mark->types, types_size);
	if (mark->body.left)
		copy->body.at =
			memcpy(behind + comm_size + types_size, mark->body.at, mark->body.left);
	return copy;
}

bool timeline_defer(struct timeline *timeline, struct deferred_event event, struct error *err)
{
	if (!vec_reserve(&timeline->deferred, timeline->deferred.len + 1) ||
	    (event.mark ? !(event.mark = copy_mark(event.mark)) :
			  event.capture && !(event.capture = capture_copy(event.capture))))
		return fail_memory(err);
	event.order = timeline->order++;
	timeline->is_unsorted |=
		timeline->deferred.len && vec_last(&timeline->deferred)->time > event.time;
	timeline->deferred.at[timeline->deferred.len++] = event;
	return true;
}

static int compare_times(const void *left, const void *right)
{
	const struct deferred_event *a = left, *b = right;

	return COMPARE(a->time, b->time) ?: COMPARE(a->order, b->order);
}

static const struct deferred_event *take_earliest(struct timeline *timeline, uint64_t time)
{
	if (timeline->is_unsorted || timeline->deferred_taken > timeline->deferred.len / 2) {
		vec_drop_front(&timeline->deferred, timeline->deferred_taken);
		timeline->deferred_taken = 0;
	}
	if (timeline->is_unsorted)
		vec_sort(&timeline->deferred, compare_times);
	timeline->is_unsorted = false;
	if (!timeline_has_deferred(timeline) ||
	    timeline->deferred.at[timeline->deferred_taken].time > time)
		return NULL;
	return &timeline->deferred.at[timeline->deferred_taken++];
}

/* Clears `is_kept` for the end of a span whose beginning may not have been. */
static bool follow_span(struct map *open, const struct deferred_mark *mark, bool *is_kept)
{
	uintptr_t packed = map_get(open, mark->thread.tid, mark->span);
	struct span_nesting name = { .depth = packed >> 1, .has_doubts = packed & 1 };

	if (*is_kept)
		*is_kept = span_nesting_admit(&name, mark->is_end);
	else
		span_nesting_break(&name);
	packed = (uintptr_t)name.depth << 1 | name.has_doubts;
	if (packed)
		return map_put(open, mark->thread.tid, mark->span, packed);
	map_remove(open, mark->thread.tid, mark->span);
	return true;
}

bool timeline_take_deferred(struct timeline *timeline, uint64_t time, struct deferred_event *due,
			    struct error *err)
{
	for (const struct deferred_event *next; (next = take_earliest(timeline, time));) {
		bool is_kept = !next->needs_on || !timeline->is_off;

		*due = *next;
		/* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): no event is taken twice */
		if (due->mark && due->mark->span &&
		    !follow_span(&timeline->open_spans, due->mark, &is_kept))
			return fail_memory(err);
		if (deferred_is_trigger(due))
			timeline_switch(timeline, due->time, due->is_on);
		else if (is_kept)
			break;
		deferred_event_free(due);
	}
	return true;
}

void timeline_switch(struct timeline *timeline, uint64_t time, bool is_on)
{
	time = MAX(time, timeline->switched_at);
	if (timeline->is_off)
		timeline->off_ns += time - timeline->switched_at;
	timeline->switched_at = time;
	timeline->is_off = !is_on;
}

uint64_t timeline_recorded_time(const struct timeline *timeline, uint64_t time)
{
	return (timeline->is_off ? timeline->switched_at : MAX(time, timeline->switched_at)) -
	       timeline->off_ns;
}
