/* Turns what a replay gives into the events of the public interface. */
#include "libtr/reader.h"
#include "reader/profile/replay.h"
#include "reader/trace/marks/render.h"
#include "reader/trace/runs.h"

struct walk {
	struct tr_event event; /* first, so that it leads to the rest */
	struct frame_list stack;
	struct tr_value values[MARK_MAX_ARGUMENTS];
	size_t value_count;
	struct buffer text, strings;

	struct tr_reader *reader;
	int (*visit)(void *context, const struct tr_event *event);
	void *context;
	bool was_stopped;

	struct renderers renderers;
};

static void walk_free(struct walk *walk)
{
	vec_free(&walk->stack);
	buffer_free(&walk->text);
	buffer_free(&walk->strings);
	renderers_free(&walk->renderers);
}

static void begin_event(struct walk *walk, uint64_t time, uint32_t type,
			const struct thread_record *thread)
{
	const struct trace *trace = &walk->reader->profile.trace;

	walk->value_count = 0;
	walk->event = (struct tr_event){
		.time_ns = time,
		.weight = 1,
		.pid = thread->pid,
		.tid = thread->tid,
		.cpu = TR_CPU_UNKNOWN,
		.run = thread->run,
		.name = trace->events.at[type].record.name ?: "",
		.host = trace_host_of(trace, thread->run),
		.comm = thread->comm,
		.text = "",
	};
}

static bool add_stack(struct walk *walk, const struct bucket *bucket)
{
	const struct profile *profile = &walk->reader->profile;
	bool is_cut;

	if (!profile_expand(profile, bucket, &walk->stack))
		return false;
	is_cut = *vec_last(&walk->stack) == &profile->cut;
	walk->event.depth = walk->stack.len - is_cut;
	walk->event.flags = is_cut ? TR_STACK_CUT : 0;
	return true;
}

/* A replay stops only by failing. */
static bool hand_over(struct walk *walk, struct error *err)
{
	walk->was_stopped = walk->visit(walk->context, &walk->event) != 0;
	return !walk->was_stopped || fail(err, "stopped");
}

static bool take_sample(void *context, uint64_t time, const struct bucket *bucket,
			struct error *err)
{
	struct walk *walk = context;
	const struct profile *profile = &walk->reader->profile;
	const struct context *of = &profile->contexts.at[bucket->context];
	const struct trace_event *type = &profile->trace.events.at[of->event];

	if (event_is_marker(type))
		return true;
	begin_event(walk, time, of->event, &of->thread);
	walk->event.weight = bucket->cost.weight;
	walk->event.unit = type->record.unit == UNIT_NS	   ? TR_UNIT_NS :
			   type->record.unit == UNIT_BYTES ? TR_UNIT_BYTES :
							     TR_UNIT_COUNT;
	walk->event.cpu = of->cpu;
	return add_stack(walk, bucket) ? hand_over(walk, err) : fail_memory(err);
}

static struct tr_value number_of(char type, union mark_value value, unsigned narrow_bits)
{
	unsigned bits = narrow_bits ?: type == TYPE_INT32 || type == TYPE_UINT32 ? 32 : 64;

	if (type == TYPE_DOUBLE || type == TYPE_WIDE)
		return (struct tr_value){ .type = TR_VALUE_REAL,
					  .as.real = type == TYPE_WIDE ? (double)value.wide :
									 value.real };
	if (type == TYPE_INT32 || type == TYPE_INT64)
		return (struct tr_value){ .type = TR_VALUE_SIGNED,
					  .as.i = sign_extend(value.integer, bits) };
	return (struct tr_value){ .type = TR_VALUE_UNSIGNED,
				  .as.u = value.integer & UINT64_MAX >> (64 - bits) };
}

static bool add_values(struct walk *walk, const struct renderer *renderer, const struct mark *mark)
{
	size_t room = 1;
	char *to;

	walk->value_count = renderer->tracepoint ? 0 : renderer->argument_count;
	for (size_t i = 0; i < walk->value_count; i++)
		room += mark->types[i] == TYPE_STRING ? mark->values[i].text.len + 1 : 0;
	to = (char *)buffer_room(&walk->strings, room);
	for (size_t i = 0; to && i < walk->value_count; i++) {
		union mark_value value = mark->values[i];

		if (mark->types[i] != TYPE_STRING) {
			walk->values[i] =
				number_of(mark->types[i], value, renderer->narrow_bits[i]);
			continue;
		}
		walk->values[i] = (struct tr_value){ .type = TR_VALUE_STRING,
						     .as.string = value.text.is_null ? NULL : to };
		to = mempcpy(to, value.text.at, value.text.len);
		*to++ = '\0';
	}
	return to;
}

static enum tr_event_kind kind_of(const struct marker_record *marker)
{
	switch (marker->kind) {
	case MARKER_BEGIN:
		return TR_EVENT_BEGIN;
	case MARKER_END:
		return TR_EVENT_END;
	case MARKER_COUNTER:
		return TR_EVENT_COUNTER;
	default:
		return TR_EVENT_MARK;
	}
}

static bool take_mark(void *context, const struct mark *mark, const struct bucket *stack,
		      struct error *err)
{
	struct walk *walk = context;
	struct trace *trace = &walk->reader->profile.trace;
	const struct marker_record *marker = &trace->events.at[mark->event].marker;
	const struct renderer *renderer = renderers_get(&walk->renderers, trace, mark->event, err);

	if (!renderer)
		return false;
	begin_event(walk, mark->time, mark->event, mark->thread);
	walk->event.kind = kind_of(marker);
	walk->text.len = 0;
	renderer_text(renderer, mark, &walk->text);
	walk->event.text = buffer_text(&walk->text);
	if (walk->text.failed || !add_values(walk, renderer, mark) ||
	    (stack && !add_stack(walk, stack)))
		return fail_memory(err);
	return hand_over(walk, err);
}

int tr_reader_walk(struct tr_reader *reader,
		   int (*visit)(void *context, const struct tr_event *event), void *context,
		   struct tr_error *error)
{
	AUTO(walk_free) struct walk walk = { .reader = reader, .visit = visit, .context = context };
	struct replay_visitor visitor = { .context = &walk,
					  .sample = take_sample,
					  .mark = take_mark };
	struct error err;
	bool done;

	if (reader->is_walking) {
		error_set(&err, "a walk cannot begin within another of the same reader");
		give_error(error, &err);
		return -1;
	}
	reader->is_walking = true;
	done = profile_replay(&reader->profile, &visitor, &err);
	reader->is_walking = false;
	if (done || walk.was_stopped)
		return walk.was_stopped;
	give_error(error, &err);
	return -1;
}

const struct tr_frame *tr_event_frame(const struct tr_event *event, size_t index)
{
	const struct walk *walk = (const struct walk *)event;

	if (index >= event->depth)
		return NULL;
	return &walk->reader->frames[walk->stack.at[index] - walk->reader->profile.frames.at];
}

const struct tr_value *tr_event_value(const struct tr_event *event, size_t index)
{
	const struct walk *walk = (const struct walk *)event;

	return index < walk->value_count ? &walk->values[index] : NULL;
}
