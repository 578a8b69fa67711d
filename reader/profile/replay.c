#include "reader/profile/replay.h"

#include "reader/profile/chosen_spans.h"
#include "reader/profile/latency.h"
#include "reader/profile/plumbing.h"

/* In the order in which those of one instant are given. */
enum replay_kind {
	ITEM_RECORD,
	ITEM_SAMPLE,
	ITEM_MARK,
};

struct replay_record {
	struct record record;
	struct arena arena;
};

/* The text of its strings follows its values, which do not point to it until it is given. */
struct replay_mark {
	struct thread_record thread;
	uint32_t event, size;
	union mark_value values[];
};

struct replay_item {
	uint64_t time, order;
	enum replay_kind kind;
	union {
		struct bucket bucket;
		struct replay_record *record;
		size_t mark_at;
	};
};

struct replay_queue {
	struct profile *profile;
	const struct replay_visitor *visitor;
	size_t chunks;		/* that have been read */
	VEC(uint64_t) earliest; /* for each chunk, the first time in it or in any after it */
	VEC(struct replay_item) held;
	struct buffer marks, spare_marks; /* used again and again, as fresh pages are slow */
	bool is_sorted;
	uint64_t order;
	size_t named;		       /* sites, wakers and locks */
	const struct latency *latency; /* whose samples stand in for the trace's, or NULL */
	size_t latency_given;
	/* The stacks of marks that are yet to come, all of one instant. */
	VEC(struct bucket) mark_stacks;
	uint64_t mark_stacks_time;
	const char *comm; /* of the last mark, pooled */
};

static void drop(struct replay_item *held)
{
	if (held->kind != ITEM_RECORD)
		return;
	arena_free(&held->record->arena);
	free(held->record);
	held->kind = ITEM_SAMPLE;
}

static void replay_free(struct replay_queue *replay)
{
	vec_each (held, &replay->held)
		drop(held);
	heap_free(replay->profile->heap);
	replay->profile->heap = NULL;
	vec_free(&replay->held);
	vec_free(&replay->earliest);
	vec_free(&replay->mark_stacks);
	buffer_free(&replay->marks);
	buffer_free(&replay->spare_marks);
}

static int compare_held(const void *left, const void *right)
{
	const struct replay_item *a = left, *b = right;

	return COMPARE(a->time, b->time)	 ?:
		       COMPARE(a->kind, b->kind) ?:
						   COMPARE(a->order, b->order);
}

static bool hold(struct replay_queue *replay, struct replay_item held, struct error *err)
{
	held.order = replay->order++;
	replay->is_sorted = !replay->held.len ||
			    (replay->is_sorted && compare_held(vec_last(&replay->held), &held) < 0);
	if (vec_push(&replay->held, held))
		return true;
	drop(&held);
	return fail_memory(err);
}

static struct replay_mark *mark_of(const struct replay_queue *replay,
				   const struct replay_item *held)
{
	return (struct replay_mark *)(replay->marks.at + held->mark_at);
}

static bool keep_mark_stack(struct replay_queue *replay, uint64_t time, const struct bucket *bucket)
{
	const struct profile *profile = replay->profile;

	if (!event_is_marker(
		    &profile->trace.events.at[profile->contexts.at[bucket->context].event]))
		return true;
	if (time != replay->mark_stacks_time)
		replay->mark_stacks.len = 0;
	replay->mark_stacks_time = time;
	return vec_push(&replay->mark_stacks, *bucket);
}

/* Each is given once, and has no samples from then on. */
static const struct bucket *take_mark_stack(struct replay_queue *replay, const struct mark *mark)
{
	const struct profile *profile = replay->profile;

	if (mark->time != replay->mark_stacks_time)
		return NULL;
	vec_each (bucket, &replay->mark_stacks) {
		const struct context *of = &profile->contexts.at[bucket->context];

		if (bucket->cost.samples && of->thread.tid == mark->thread->tid &&
		    of->thread.run == mark->thread->run &&
		    of->event == profile->trace.events.at[mark->event].namesake) {
			bucket->cost.samples = 0;
			return bucket;
		}
	}
	return NULL;
}

static bool give_mark(struct replay_queue *replay, const struct replay_item *held,
		      struct error *err)
{
	struct replay_mark *kept = mark_of(replay, held);
	struct mark mark = { .time = held->time,
			     .event = kept->event,
			     .thread = &kept->thread,
			     .types = replay->profile->trace.events.at[kept->event].marker.types,
			     .values = kept->values };
	const char *text = (const char *)&kept->values[strlen(mark.types)];

	for (size_t i = 0; mark.types[i]; i++) {
		if (mark.types[i] == TYPE_STRING) {
			kept->values[i].text.at = text;
			text += kept->values[i].text.len;
		}
	}
	return replay->visitor->mark(replay->visitor->context, &mark,
				     take_mark_stack(replay, &mark), err);
}

static bool give(struct replay_queue *replay, struct replay_item *held, struct error *err)
{
	const struct replay_visitor *visitor = replay->visitor;

	if (held->kind == ITEM_RECORD)
		return visitor->record(visitor->context, &held->record->record, err);
	if (held->kind == ITEM_SAMPLE)
		return ((plumbing_fold_bucket(replay->profile, &held->bucket) &&
			 keep_mark_stack(replay, held->time, &held->bucket)) ||
			fail_memory(err)) &&
		       visitor->sample(visitor->context, held->time, &held->bucket, err);
	return give_mark(replay, held, err);
}

/* Moves the marks that are still held together. */
static bool pack_marks(struct replay_queue *replay)
{
	struct buffer packed = replay->spare_marks;

	packed.len = 0;
	vec_each (held, &replay->held) {
		size_t at = packed.len;

		if (held->kind != ITEM_MARK)
			continue;
		buffer_bytes(&packed, mark_of(replay, held), mark_of(replay, held)->size);
		held->mark_at = at;
	}
	replay->spare_marks = replay->marks;
	replay->marks = packed;
	return !packed.failed;
}

static size_t count_named(const struct profile *profile)
{
	return profile->sites.len + profile->wakers.len + profile->locks.len;
}

static bool name_new_sites(struct replay_queue *replay, struct error *err)
{
	const struct replay_visitor *visitor = replay->visitor;
	const struct profile *profile = replay->profile;

	if (visitor->name && replay->named != count_named(profile) &&
	    !visitor->name(visitor->context, err))
		return false;
	replay->named = count_named(profile);
	return true;
}

static bool hold_latency(struct replay_queue *replay, uint64_t until, struct error *err)
{
	const struct latency *latency = replay->latency;

	for (; latency && replay->latency_given < latency->count; replay->latency_given++) {
		const struct latency_sample *sample = &latency->samples[replay->latency_given];
		struct replay_item held = { .time = sample->time,
					    .kind = ITEM_SAMPLE,
					    .bucket = { .node = sample->node,
							.context = sample->context,
							.cost = cost_of_sample(sample->weight) } };

		if (sample->time > until)
			break;
		if (!hold(replay, held, err))
			return false;
	}
	return true;
}

/* Gives all that is earlier than `until`. */
static bool release(struct replay_queue *replay, uint64_t until, struct error *err)
{
	size_t count = 0;

	if (!hold_latency(replay, until, err) || !name_new_sites(replay, err))
		return false;
	if (!replay->is_sorted)
		vec_sort(&replay->held, compare_held);
	replay->is_sorted = true;
	for (; count < replay->held.len &&
	       (replay->held.at[count].time < until || until == UINT64_MAX);
	     count++) {
		if (!give(replay, &replay->held.at[count], err))
			return false;
		drop(&replay->held.at[count]);
	}
	vec_drop_front(&replay->held, count);
	if (!replay->held.len)
		replay->marks.len = 0;
	return !count || !replay->marks.len || pack_marks(replay) || fail_memory(err);
}

static bool is_live(const struct replay_queue *replay)
{
	return replay->profile->trace.input.is_live;
}

/* A file that is still being written has grown since it was loaded, and the rest has no names. */
static bool is_loaded_part(const struct replay_queue *replay)
{
	return is_live(replay) || replay->chunks <= replay->earliest.len;
}

static bool take_chunk(void *context, const struct chunk_header *header, struct error *err)
{
	struct replay_queue *replay = context;
	const struct replay_visitor *visitor = replay->visitor;

	if (is_live(replay))
		return header->type != CHUNK_CHECKPOINT ||
		       (release(replay, header->span.last, err) &&
			visitor->pause(visitor->context, err));
	replay->chunks++;
	return !is_loaded_part(replay) || !header->span.first ||
	       release(replay, replay->earliest.at[replay->chunks - 1], err);
}

static bool take_part(void *context, const struct sample *sample, struct error *err)
{
	struct replay_queue *replay = context;
	struct replay_item held = { .time = sample->time, .kind = ITEM_SAMPLE };

	if (!is_loaded_part(replay) || replay->latency)
		return true;
	if (!profile_place_sample(replay->profile, sample, &held.bucket, err))
		return false;
	/* An interval that the filter has clipped ends earlier. */
	held.time =
		filter_clip(&replay->profile->options->filter, (struct range){ .end = held.time },
			    replay->profile->trace.span.first)
			.end;
	return !held.bucket.cost.samples || hold(replay, held, err);
}

static bool take_sample(void *context, const struct sample *sample, struct error *err)
{
	const struct replay_queue *replay = context;

	return profile_split_sample(replay->profile, sample, take_part, context, err);
}

static bool copy_mark(struct replay_queue *replay, const struct mark *mark)
{
	size_t count = strlen(mark->types),
	       size = sizeof(struct replay_mark) + count * sizeof(*mark->values);
	struct replay_mark *copy;
	char *text;

	for (size_t i = 0; i < count; i++)
		size += mark->types[i] == TYPE_STRING ? mark->values[i].text.len : 0;
	size = roundup(size, _Alignof(struct replay_mark));
	copy = (struct replay_mark *)buffer_room(&replay->marks, size);
	if (!copy)
		return false;
	*copy = (struct replay_mark){ .thread = *mark->thread, .event = mark->event, .size = size };
	copy->thread.comm = replay->comm;
	text = mempcpy(copy->values, mark->values, count * sizeof(*mark->values));
	for (size_t i = 0; i < count; i++)
		if (mark->types[i] == TYPE_STRING && mark->values[i].text.len)
			text = mempcpy(text, mark->values[i].text.at, mark->values[i].text.len);
	replay->marks.len += size;
	return true;
}

static bool take_mark(void *context, const struct mark *mark, struct error *err)
{
	struct replay_queue *replay = context;
	struct replay_item held = { .time = mark->time,
				    .kind = ITEM_MARK,
				    .mark_at = replay->marks.len };

	if (!is_loaded_part(replay) || !replay->visitor->mark ||
	    !profile_takes_mark(replay->profile, mark))
		return true;
	if (!replay->comm || !streq(replay->comm, mark->thread->comm))
		replay->comm = pool_string(&replay->profile->trace.strings, mark->thread->comm);
	return replay->comm && copy_mark(replay, mark) ? hold(replay, held, err) : fail_memory(err);
}

static bool take_record(void *context, const struct record *record, struct error *err)
{
	struct replay_queue *replay = context;
	struct replay_item held = { .time = record->time, .kind = ITEM_RECORD };

	if (!is_loaded_part(replay) || !record_is_timed(record) || !replay->visitor->record)
		return true;
	held.record = malloc(sizeof(*held.record));
	if (!held.record)
		return fail_memory(err);
	*held.record = (struct replay_record){ .record = *record };
	if (record_keep(&held.record->record, &held.record->arena))
		return hold(replay, held, err);
	drop(&held);
	return fail_memory(err);
}

static bool give_block(void *context, const struct heap_block *block, struct error *err)
{
	struct replay_queue *replay = context;
	struct heap_block folded = *block;

	return name_new_sites(replay, err) &&
	       (plumbing_fold_bucket(replay->profile, &folded.bucket) || fail_memory(err)) &&
	       replay->visitor->block(replay->visitor->context, &folded, err);
}

static bool hold_snapshots(struct replay_queue *replay, struct error *err)
{
	if (replay->latency)
		return true;
	vec_each (moment, &replay->profile->heap_summary.moments)
		if (!hold(replay,
			  (struct replay_item){ .time = moment->time,
						.kind = ITEM_SAMPLE,
						.bucket = moment->bucket },
			  err))
			return false;
	return true;
}

bool profile_replay(struct profile *profile, const struct replay_visitor *visitor,
		    struct error *err)
{
	AUTO(replay_free)
	struct replay_queue replay = { .profile = profile,
				       .visitor = visitor,
				       .named = SIZE_MAX,
				       .latency =
					       visitor->is_as_recorded ? NULL : profile->latency };
	struct visitor taker = { .context = &replay,
				 .chunk = take_chunk,
				 .record = take_record,
				 .sample = take_sample,
				 .heap_break = take_sample,
				 .mark = take_mark };
	struct trace *trace = &profile->trace;
	uint64_t earliest = UINT64_MAX;
	struct decoded decoded;

	profile->heap = heap_new(profile, visitor->block ? give_block : NULL, &replay);
	if (!profile->heap || !vec_extend(&replay.earliest, trace->chunk_starts.len))
		return fail_memory(err);
	heap_watch(profile->heap, visitor->change, visitor->context);
	for (size_t i = replay.earliest.len; i--;)
		replay.earliest.at[i] = earliest =
			MIN(earliest, trace->chunk_starts.at[i] ?: UINT64_MAX);
	if (is_live(&replay) ?
		    !trace_load(trace, &taker, err) :
		    !hold_snapshots(&replay, err) || !trace_decode(trace, &taker, &decoded, err))
		return false;
	return heap_finish(profile->heap, err) &&
	       (!is_live(&replay) ||
		(heap_summarize(profile->heap, err) && hold_snapshots(&replay, err))) &&
	       release(&replay, UINT64_MAX, err);
}
