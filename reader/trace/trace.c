#include "reader/trace/trace.h"

#include <fnmatch.h>

#include "reader/trace/damage.h"
#include "reader/trace/runs.h"
#include "reader/trace/wall.h"

struct loading {
	struct trace *trace;
	const struct visitor *next;
	uint32_t segment;
};

void trace_init(struct trace *trace, const struct listener *listener)
{
	*trace = (struct trace){
		.listener = listener,
		.host = { .name = "", .kernel = "", .machine = "", .cpu_model = "" },
		.source = ""
	};
}

void trace_free(struct trace *trace)
{
	vec_each (binary, &trace->binaries) {
		resolution_free(&(*binary)->resolution);
		vec_free(&(*binary)->symbols);
		vec_free(&(*binary)->sites);
	}
	vec_free(&trace->binaries);
	vec_free(&trace->regions);
	vec_free(&trace->events);
	vec_free(&trace->runs);
	vec_free(&trace->origins);
	vec_free(&trace->hosts);
	vec_free(&trace->caveats);
	vec_free(&trace->chunk_starts);
	vec_free(&trace->lost_spans);
	vec_free(&trace->hit_gaps);
	map_free(&trace->binary_by_id);
	map_free(&trace->symbol_starts);
	map_free(&trace->marker_by_name);
	pool_free(&trace->strings);
	input_close(&trace->input);
}

struct binary *trace_binary(struct trace *trace, uint64_t id)
{
	struct binary *binary = map_get_pointer(&trace->binary_by_id, id, 0);

	if (binary)
		return binary;
	binary = arena_alloc(&trace->strings.arena, sizeof(*binary));
	if (!binary || !vec_push(&trace->binaries, binary) ||
	    !map_put_pointer(&trace->binary_by_id, id, 0, binary))
		return NULL;
	binary->record =
		(struct object_record){ .id = id, .kind = OBJECT_ANONYMOUS, .path = "[unknown]" };
	return binary;
}

/* Each segment restates its objects, which must not make a live trace's memory grow. */
static bool is_restated(const struct binary *binary, const struct record *record)
{
	AUTO(buffer_free) struct buffer old = {}, new = {};

	record_encode(&old, &(struct record){ .type = RECORD_OBJECT, .object = binary->record });
	record_encode(&new, record);
	return !old.failed && !new.failed &&old.len == new.len && !memcmp(old.at, new.at, old.len);
}

static bool keep_object(struct trace *trace, struct record record)
{
	struct binary *binary = trace_binary(trace, record.object.id);

	if (binary && trace->input.is_live && is_restated(binary, &record))
		return true;
	if (!binary || !record_keep(&record, &trace->strings.arena))
		return false;
	binary->record = record.object;
	return true;
}

static struct trace_event *event_at(struct trace *trace, uint64_t id)
{
	for (size_t next = trace->events.len; next <= id; next++)
		if (!vec_push(&trace->events,
			      (struct trace_event){ .record.id = next, .namesake = next }))
			return NULL;
	return &trace->events.at[id];
}

static bool find_entry(struct trace *trace, struct trace_event *event)
{
	const char *name = event->record.name;
	const char *entry = pool_string(&trace->strings,
					path_printf("%c%s", *name, name + strlen("uret")).text);

	event->span = (map_get(&trace->marker_by_name, (uintptr_t)entry, 0) ?: event->span + 1) - 1;
	return entry;
}

static bool keep_marker(struct trace *trace, const struct marker_record *marker)
{
	struct trace_event *event = event_at(trace, marker->event);
	uintptr_t name;

	if (!event || event_is_marker(event))
		return event;
	event->marker = *marker;
	event->record.name = pool_string(&trace->strings, event->record.name ?: "[unknown]");
	name = (uintptr_t)event->record.name;
	event->namesake = (map_get(&trace->marker_by_name, name, 0) ?: marker->event + 1) - 1;
	event->span = event->namesake;
	if (name &&
	    (starts_with(event->record.name, "uretprobe:") ||
	     starts_with(event->record.name, "kretprobe:")) &&
	    !find_entry(trace, event))
		return false;
	return name && map_put(&trace->marker_by_name, name, 0, event->namesake + 1);
}

static void assign_heap_event(struct trace *trace, struct trace_event *event)
{
	enum heap_change change = event_heap_change(&event->record);

	if (!event->heap && change) {
		event->heap = change == HEAP_ALLOCATED ? HEAP_EVENT_ALLOC :
			      change == HEAP_KEPT      ? HEAP_EVENT_PEAK :
							 HEAP_EVENT_LEAK;
		trace->heap_events[event->heap] =
			trace->heap_events[event->heap] ?: event->record.id + 1;
	}
	if (event_is_snapshot(event))
		event->record.name = event->heap == HEAP_EVENT_PEAK ? PEAK_EVENT : LEAK_EVENT;
}

static bool keep_event(struct trace *trace, const struct event_record *record)
{
	struct trace_event *event = event_at(trace, record->id);

	if (!event)
		return false;
	event->record = *record;
	trace_assign_state(trace, event);
	assign_heap_event(trace, event);
	return true;
}

static bool keep_definition(struct trace *trace, struct record record)
{
	if (!record_keep(&record, &trace->strings.arena))
		return false;
	if (record.type == RECORD_HOST) {
		record.host.name = pool_string(&trace->strings, record.host.name);
		trace->host = record.host.name ? record.host : trace->host;
		return record.host.name;
	}
	if (record.type == RECORD_COMMAND)
		trace->command = record.command;
	else if (record.type == RECORD_CLOCK)
		trace->clock = record.clock;
	else if (record.type == RECORD_STREAM && streq(record.stream.source, PROBE_SOURCE))
		trace->probe_stream = record.stream;
	else if (record.type == RECORD_STREAM)
		trace->source = *trace->source && streq(record.stream.source, MARKER_SOURCE) ?
					trace->source :
					record.stream.source;
	else if (record.type == RECORD_MARKER)
		return keep_marker(trace, &record.marker);
	else
		return keep_event(trace, &record.event);
	return true;
}

static bool keep_caveat(struct trace *trace, const struct caveat_record *caveat)
{
	struct caveat_record kept = { .event = pool_string(&trace->strings, caveat->event),
				      .text = pool_string(&trace->strings, caveat->text) };

	vec_each (known, &trace->caveats)
		if (known->event == kept.event && known->text == kept.text)
			return true;
	return kept.event && kept.text && vec_push(&trace->caveats, kept);
}

static bool keep_loss(struct trace *trace, const struct loss_record *loss)
{
	struct trace_event *event;

	if (loss->kind == LOSS_TASK_RECORDS)
		trace->lost_changes += loss->count;
	else if (loss->kind == LOSS_DAMAGE)
		trace->repaired += loss->count;
	else if (loss->kind == LOSS_MARKER_MEMORY)
		trace->overwritten += loss->count;
	else if (!(event = event_at(trace, loss->event)))
		return false;
	else if (loss->kind == LOSS_THROTTLED)
		event->throttles += loss->count;
	else if (loss->kind == LOSS_SAMPLES)
		trace->events.at[event->namesake].lost += loss->count;
	return true;
}

static bool keep_mapping(struct trace *trace, const struct mmap3_record *mapping)
{
	const struct binary *binary = map_get_pointer(&trace->binary_by_id, mapping->object, 0);

	return !binary || binary->record.kind != OBJECT_ANONYMOUS ||
	       regions_add(&trace->regions, range_of(mapping->start, mapping->length));
}

static bool keep_record(struct trace *trace, const struct record *record)
{
	switch (record->type) {
	case RECORD_HOST ... RECORD_EVENT:
	case RECORD_MARKER:
		return keep_definition(trace, *record);
	case RECORD_CAVEAT:
		return keep_caveat(trace, &record->caveat);
	case RECORD_OBJECT:
		return keep_object(trace, *record);
	case RECORD_MMAP3:
		return keep_mapping(trace, &record->mmap3);
	case RECORD_LOSS:
		return record->loss.kind == LOSS_GAP ?
			       damage_take_gap(trace, range_of(record->time, record->loss.count)) :
			       keep_loss(trace, &record->loss);
	case RECORD_RUN_START:
	case RECORD_RUN_END:
		return trace_keep_run(trace, record);
	case RECORD_USAGE:
		return trace_keep_usage(trace, &record->usage);
	case RECORD_ORIGIN:
		return trace_keep_origin(trace, *record);
	default:
		return true;
	}
}

static bool take_record(void *context, const struct record *record, struct error *err)
{
	const struct loading *loading = context;
	const struct visitor *next = loading->next;

	bool is_elsewhere = record->type == RECORD_LOSS && record->loss.kind == LOSS_SAMPLES &&
			    excerpt_lacks(&loading->trace->excerpt, loading->segment);

	if (!is_elsewhere && !keep_record(loading->trace, record))
		return fail_memory(err);
	return !next->record || next->record(next->context, record, err);
}

static bool take_chunk(void *context, const struct chunk_header *header, struct error *err)
{
	struct loading *loading = context;
	const struct visitor *next = loading->next;

	loading->segment = header->segment;

	damage_pass(loading->trace, header);
	if (header->type != CHUNK_CHECKPOINT)
		time_span_join(&loading->trace->span, header->span);
	/* The index spans the whole trace, and holds nothing of it. */
	if (!vec_push(&loading->trace->chunk_starts,
		      header->type == CHUNK_INDEX ? 0 : header->span.first))
		return fail_memory(err);
	return !next->chunk || next->chunk(next->context, header, err);
}

static bool take_sample(void *context, const struct sample *sample, struct error *err)
{
	const struct loading *loading = context;
	struct trace_event *events = loading->trace->events.at,
			   *event = &events[events[sample->event].namesake];

	if (!event_is_snapshot(event)) {
		cost_add(&event->cost,
			 event_is_heap(event) ?
				 cost_of_block(sample->weight,
					       sample->attributes.values[ATTRIBUTE_SIZE]) :
				 cost_of_sample(sample->weight));
		event->ends[sample->end]++;
	}
	return loading->next->sample(loading->next->context, sample, err);
}

static bool take_mark(void *context, const struct mark *mark, struct error *err)
{
	const struct loading *loading = context;

	loading->trace->events.at[mark->event].marks++;
	return !loading->next->mark || loading->next->mark(loading->next->context, mark, err);
}

static bool keep_symbol(struct trace *trace, struct symbol symbol)
{
	struct binary *binary = trace_binary(trace, symbol.object);
	struct place *places =
		arena_copy(&trace->strings.arena, symbol.places, symbol.depth * sizeof(*places));

	if (!binary || !places)
		return false;
	for (size_t i = 0; i < symbol.depth; i++)
		if (!place_keep(&places[i], &trace->strings))
			return false;
	symbol.places = places;
	return vec_push(&binary->symbols, symbol) &&
	       map_put(&trace->symbol_starts, symbol.object, symbol.range.start, 1);
}

static bool take_symbol(void *context, const struct symbol *symbol, struct error *err)
{
	struct trace *trace = ((struct loading *)context)->trace;

	return map_get(&trace->symbol_starts, symbol->object, symbol->range.start) ||
	       keep_symbol(trace, *symbol) || fail_memory(err);
}

static bool take_damage(void *context, const struct damage *damage, struct error *err)
{
	return damage_take(((struct loading *)context)->trace, damage) || fail_memory(err);
}

static bool take_heap_break(void *context, const struct sample *sample, struct error *err)
{
	const struct visitor *next = ((struct loading *)context)->next;

	return !next->heap_break || next->heap_break(next->context, sample, err);
}

bool trace_decode(const struct trace *trace, const struct visitor *visitor, struct decoded *decoded,
		  struct error *err)
{
	const struct input *input = &trace->input;

	if (trace->excerpt.segments)
		return decode_excerpt(input->fd, &trace->excerpt, visitor, decoded, err) ||
		       fail_within(err, "%s", input->name);
	lseek(input->fd, 0, SEEK_SET);
	return decode_trace(cursor_over(input->head, input->is_live ? sizeof(input->head) : 0),
			    input->fd, visitor, decoded, err) ||
	       fail_within(err, "%s", input->name);
}

bool trace_load(struct trace *trace, const struct visitor *next, struct error *err)
{
	struct loading loading = { .trace = trace, .next = next };
	struct visitor visitor = { .context = &loading,
				   .chunk = take_chunk,
				   .record = take_record,
				   .sample = take_sample,
				   .symbol = take_symbol,
				   .damage = take_damage,
				   .heap_break = take_heap_break,
				   .mark = take_mark };

	if (!trace_decode(trace, &visitor, &trace->decoded, err))
		return false;
	trace_settle_runs(trace);
	trace_sum_wall(trace);
	return true;
}

bool event_is_called(const struct trace_event *event, const char *name)
{
	return event->record.name &&
	       (streq(event->record.name, name) || fnmatch(name, event->record.name, 0) == 0);
}

const struct trace_event *trace_find_event(const struct trace *trace, const char *name,
					   struct error *err)
{
	AUTO(buffer_free) struct buffer names = {};

	if (name && name_needs_off_cpu(name) && !trace_check_off_cpu(trace, name, err))
		return NULL;
	if (name && streq(name, WALL_EVENT))
		return &trace->wall;
	/* Sampled events have the lowest ids. */
	vec_each (event, &trace->events) {
		if (!event->record.name || event->namesake != event->record.id)
			continue;
		if (!name || event_is_called(event, name))
			return event;
		buffer_printf(&names, "%s%s", names.len ? ", " : "", event->record.name);
	}
	if (names.len && name && name_is_of_heap(name))
		error_set(
			err,
			"%s has no heap profile, which '%s' needs; make one with tr record --heap",
			trace->input.name, name);
	else if (names.len)
		error_set(err, "%s has no event '%s', only %s", trace->input.name, name,
			  buffer_text(&names));
	else if (!trace_is_complete(trace))
		error_set(err, "%s: it is cut short or damaged before its first event",
			  trace->input.name);
	else
		error_set(err, "%s: it has no events%s", trace->input.name,
			  streq(trace->source, MARKER_SOURCE) || trace->probe_stream.source ?
				  ", as no marker was hit" :
				  "");
	return NULL;
}

uint64_t trace_event_cut(const struct trace_event *event)
{
	uint64_t cut = 0;

	for (size_t end = STACK_FIRST_CUT; end < STACK_END_COUNT; end++)
		cut += event->ends[end];
	return cut;
}

struct trace_totals trace_totals(const struct trace *trace)
{
	struct trace_totals totals = { .damaged = trace->damaged };

	vec_each (origin, &trace->origins)
		totals.damaged += origin->damaged;
	vec_each (event, &trace->events) {
		if (event_is_snapshot(event))
			continue;
		totals.samples += event_is_marker(event) ? 0 : event->cost.samples;
		totals.marks += event->marks;
		totals.lost += event->lost;
		totals.cut += trace_event_cut(event);
	}
	return totals;
}

uint64_t trace_duration(const struct trace *trace)
{
	uint64_t sum = 0;

	vec_each (run, &trace->runs)
		sum += run->ns;
	return sum ?: trace->span.last - trace->span.first;
}

bool trace_is_complete(const struct trace *trace)
{
	return trace->decoded.finished && !trace->damaged && !trace->has_broken_origin &&
	       !trace->repaired;
}

int64_t trace_realtime(const struct trace *trace, uint64_t time)
{
	return (int64_t)((uint64_t)trace->clock.realtime_ns + time - trace->clock.time);
}
