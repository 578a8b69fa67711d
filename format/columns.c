#include "format/columns.h"

void predictor_free(struct predictor *predictor)
{
	vec_each (track, &predictor->tracks) {
		vec_free(&track->frames);
		vec_free(&track->numbers);
	}
	vec_free(&predictor->tracks);
	vec_free(&predictor->events);
	callees_free(&predictor->callees);
	arena_free(&predictor->names);
	predictor->time = 0;
}

bool predictor_reset(struct predictor *predictor)
{
	predictor_free(predictor);
	return callees_reset(&predictor->callees);
}

static struct event_hint hint_for(const struct event_record *event)
{
	return (struct event_hint){
		.defined = true,
		.weight = event->period,
		.interval = event->unit == UNIT_NS ? event->period : 0,
		.attributes = event->attributes,
	};
}

bool predictor_contradicts(const struct predictor *predictor, const struct event_record *event)
{
	struct event_hint known, hint = hint_for(event);

	if (event->id >= predictor->events.len)
		return false;
	known = predictor->events.at[event->id];
	return known.defined && (known.weight != hint.weight || known.interval != hint.interval ||
				 !attributes_equal(&known.attributes, &hint.attributes));
}

bool predictor_add_event(struct predictor *predictor, const struct event_record *event)
{
	if (!vec_extend(&predictor->events, event->id + 1))
		return false;
	predictor->events.at[event->id] = hint_for(event);
	return true;
}

bool predictor_add_thread(struct predictor *predictor, const struct thread_record *thread)
{
	struct thread_track track = { .thread = *thread };

	track.thread.comm = arena_string(&predictor->names, thread->comm);
	track.thread.command = arena_string(&predictor->names, thread->command ?: "");
	return track.thread.comm && track.thread.command && vec_push(&predictor->tracks, track);
}

static uint64_t predict_time(const struct predictor *predictor, const struct thread_track *track,
			     uint32_t event)
{
	return track->time ? track->time + predictor->events.at[event].interval : predictor->time;
}

/* Gives the track's stack a new depth, leaving its new frames to be filled in. */
static bool set_depth(struct thread_track *track, size_t depth)
{
	if (!vec_reserve(&track->frames, depth) || !vec_reserve(&track->numbers, depth))
		return false;
	track->frames.len = track->numbers.len = depth;
	return true;
}

static uint32_t caller_at(const struct thread_track *track, size_t level)
{
	return level ? track->numbers.at[level - 1] : NO_CALLER;
}

/*
 * The low byte of a time or an offset is noise and the rest is not. Kept apart, in the column `low`
 * and the one after it, the rest compresses well.
 */
static void put_split(struct buffer *low, uint64_t difference)
{
	uint64_t zigzag = (difference << 1) ^ -(difference >> 63);

	buffer_little_endian(low, zigzag, 1);
	buffer_uint(low + 1, zigzag >> 8);
}

static uint64_t get_split(struct cursor *low)
{
	uint64_t zigzag = cursor_u8(low);

	zigzag |= cursor_uint(low + 1) << 8;
	return (zigzag >> 1) ^ -(zigzag & 1);
}

static uint32_t encode_frame(struct buffer *columns, struct callees *model, uint32_t caller,
			     bool leaf, const struct frame *frame)
{
	size_t rank = callees_rank(model, caller, leaf, frame);

	buffer_uint(&columns[leaf ? COLUMN_LEAF_RANK : COLUMN_RANK], rank);
	if (rank)
		return callees_promote(model, caller, leaf, rank);
	buffer_uint(&columns[COLUMN_OBJECT], frame_tag(frame));
	put_split(&columns[COLUMN_OFFSET_LOW],
		  frame->offset - callees_base(model, caller, leaf, frame->object));
	return callees_add(model, caller, leaf, frame);
}

static bool encode_stack(struct buffer *columns, struct callees *model, struct thread_track *track,
			 const struct sample *sample)
{
	size_t shared = 0, most = MIN(track->frames.len, sample->depth);

	while (shared < most && frame_equal(&track->frames.at[shared], &sample->frames[shared]))
		shared++;
	buffer_uint(&columns[COLUMN_POPS], track->frames.len - shared);
	buffer_uint(&columns[COLUMN_PUSHES], sample->depth - shared);
	if (!set_depth(track, sample->depth))
		return false;
	if (shared < sample->depth)
		callees_prefetch(model, &sample->frames[shared], sample->depth - shared);
	for (size_t level = shared; level < sample->depth; level++) {
		track->frames.at[level] = sample->frames[level];
		track->numbers.at[level] =
			encode_frame(columns, model, caller_at(track, level),
				     level + 1 == sample->depth, &sample->frames[level]);
		if (!track->numbers.at[level])
			return false;
	}
	return true;
}

static void encode_attributes(struct buffer *columns, const struct attributes *usual,
			      struct attributes given)
{
	attributes_fill(&given, usual);
	for (enum attribute kind = 0; kind < ATTRIBUTE_COUNT; kind++)
		if (attributes_have(usual, kind))
			buffer_sint(&columns[COLUMN_ATTRIBUTES + kind],
				    (int64_t)(given.values[kind] - usual->values[kind]));
}

bool columns_encode(struct column_encoder *encoder, struct predictor *predictor, uint32_t track,
		    const struct sample *sample)
{
	struct buffer *columns = encoder->parts + 1;
	struct thread_track *thread = &predictor->tracks.at[track];

	buffer_uint(&columns[COLUMN_EVENT], sample->event);
	buffer_uint(&columns[COLUMN_THREAD], track);
	buffer_uint(&columns[COLUMN_CPU], sample->cpu);
	buffer_sint(&columns[COLUMN_WEIGHT],
		    (int64_t)(sample->weight - predictor->events.at[sample->event].weight));
	buffer_uint(&columns[COLUMN_END], sample->end);
	encode_attributes(columns, &predictor->events.at[sample->event].attributes,
			  sample->attributes);
	put_split(&columns[COLUMN_TIME_LOW],
		  sample->time - predict_time(predictor, thread, sample->event));
	thread->time = predictor->time = sample->time;
	time_span_add(&encoder->span, sample->time);
	encoder->count++;
	return encode_stack(columns, &predictor->callees, thread, sample);
}

size_t columns_seal(struct column_encoder *encoder)
{
	struct buffer *head = &encoder->parts[0], *columns = head + 1;
	size_t count = COLUMN_ATTRIBUTES;

	for (size_t i = COLUMN_ATTRIBUTES; i < COLUMN_COUNT; i++) {
		if (!columns[i].failed && is_all_zero(columns[i].at, columns[i].len))
			columns[i].len = 0;
		else
			count = i + 1;
	}
	buffer_uint(head, encoder->count);
	buffer_uint(head, count);
	for (size_t i = 0; i < count; i++)
		buffer_uint(head, columns[i].len);
	return 1 + count;
}

void columns_clear(struct column_encoder *encoder)
{
	for (size_t i = 0; i < ARRAY_SIZE(encoder->parts); i++)
		encoder->parts[i].len = 0;
	encoder->count = 0;
	encoder->span = (struct time_span){};
}

void columns_free(struct column_encoder *encoder)
{
	for (size_t i = 0; i < ARRAY_SIZE(encoder->parts); i++)
		buffer_free(&encoder->parts[i]);
}

bool columns_open(struct column_decoder *decoder, struct cursor payload, struct error *err)
{
	struct cursor sizes;
	size_t columns;

	*decoder = (struct column_decoder){ .left = cursor_count(&payload) };
	columns = cursor_count(&payload);
	sizes = payload;
	for (size_t i = 0; i < columns; i++)
		cursor_uint(&payload);
	for (size_t i = 0; i < columns; i++) {
		struct cursor column = cursor_take(&payload, cursor_uint(&sizes));

		if (i >= COLUMN_COUNT)
			continue;
		decoder->columns[i] = column;
		if (i >= COLUMN_ATTRIBUTES && column.left)
			decoder->varying |= 1u << (i - COLUMN_ATTRIBUTES);
	}
	if (payload.overran || columns < COLUMN_ATTRIBUTES)
		return fail(err, "the columns do not fit the payload");
	return true;
}

static bool decode_frame(struct cursor *columns, struct callees *model, struct thread_track *track,
			 size_t level, struct error *err)
{
	bool leaf = level + 1 == track->frames.len;
	uint32_t caller = caller_at(track, level), number;
	uint64_t rank = cursor_uint(&columns[leaf ? COLUMN_LEAF_RANK : COLUMN_RANK]);

	if (rank) {
		number = callees_promote(model, caller, leaf, rank);
		if (!number)
			return fail(err, "a frame's rank is past the end of its list");
	} else {
		uint64_t tag = cursor_uint(&columns[COLUMN_OBJECT]);
		struct frame frame = { .object = tag >> 1, .exact = tag & 1 };

		if (tag >> 1 > MAX_OBJECT_ID)
			return fail(err, "a frame's object is over the limit");
		frame.offset = callees_base(model, caller, leaf, frame.object) +
			       get_split(&columns[COLUMN_OFFSET_LOW]);
		number = callees_add(model, caller, leaf, &frame);
		if (!number)
			return fail_memory(err);
	}
	track->numbers.at[level] = number;
	track->frames.at[level] = model->frames.at[number].frame;
	return true;
}

static bool decode_stack(struct cursor *columns, struct callees *model, struct thread_track *track,
			 struct sample *sample, struct error *err)
{
	uint64_t pops = cursor_uint(&columns[COLUMN_POPS]);
	uint64_t pushes = cursor_uint(&columns[COLUMN_PUSHES]);

	if (pops > track->frames.len)
		return fail(err, "a sample pops more frames than its thread has");
	sample->shared = track->frames.len - pops;
	if (pushes > MAX_STACK_DEPTH - sample->shared)
		return fail(err, "a stack is over the limit of %d frames", MAX_STACK_DEPTH);
	sample->depth = sample->shared + pushes;
	if (!set_depth(track, sample->depth))
		return fail_memory(err);
	for (size_t level = sample->shared; level < sample->depth; level++)
		if (!decode_frame(columns, model, track, level, err))
			return false;
	sample->frames = track->frames.at;
	sample->numbers = track->numbers.at;
	return true;
}

bool columns_decode(struct column_decoder *decoder, struct predictor *predictor,
		    struct sample *sample, struct error *err)
{
	struct cursor *columns = decoder->columns;
	uint64_t event = cursor_uint(&columns[COLUMN_EVENT]);
	uint64_t thread = cursor_uint(&columns[COLUMN_THREAD]);
	uint64_t cpu = cursor_uint(&columns[COLUMN_CPU]);
	uint64_t end = cursor_uint(&columns[COLUMN_END]);
	struct thread_track *track;

	if (event >= predictor->events.len || !predictor->events.at[event].defined ||
	    thread >= predictor->tracks.len)
		return fail(err, "a sample's event or thread is not defined");
	if (cpu > UINT32_MAX)
		return fail(err, "a sample's CPU is over the limit");
	track = &predictor->tracks.at[thread];
	sample->event = event;
	sample->thread = &track->thread;
	sample->end = MIN(end, STACK_CUT_OTHER);
	sample->cpu = cpu;
	sample->weight =
		predictor->events.at[event].weight + (uint64_t)cursor_sint(&columns[COLUMN_WEIGHT]);
	sample->time = predict_time(predictor, track, event) + get_split(&columns[COLUMN_TIME_LOW]);
	track->time = predictor->time = sample->time;
	sample->attributes = predictor->events.at[event].attributes;
	for (unsigned left = decoder->varying & sample->attributes.present; left;
	     left &= left - 1) {
		enum attribute kind = __builtin_ctz(left);

		sample->attributes.values[kind] +=
			(uint64_t)cursor_sint(&columns[COLUMN_ATTRIBUTES + kind]);
	}
	if (!decode_stack(columns, &predictor->callees, track, sample, err))
		return false;
	for (size_t i = 0; i < COLUMN_COUNT; i++)
		if (columns[i].overran)
			return fail(err, "column %zu is cut short", i);
	decoder->left--;
	return true;
}
