#include "recorder/sources/marks/catalog.h"

#include "format/mark_format.h"

/* A program can change the memory at any moment, so everything is copied before it is checked. */
struct definition_copy {
	uint32_t actions, counter_rule;
	char text[MARK_MAX_TEXT];
	const char *name, *format, *names;
};

static bool copy_definition(const struct mark_memory *memory, struct known_marker *marker,
			    struct definition_copy *copy)
{
	struct cursor in = cursor_over(memory->definitions, sizeof(memory->definitions)), text;
	struct mark_definition head;

	cursor_take(&in, marker->at);
	cursor_copy(&in, &head, sizeof(head));
	if (head.text_size > sizeof(copy->text) || marker->at % 4)
		return false;
	cursor_copy(&in, copy->text, head.text_size);
	text = cursor_over(copy->text, head.text_size);
	cursor_u8(&text);
	copy->name = cursor_c_string(&text);
	copy->format = cursor_c_string(&text);
	copy->names = cursor_c_string(&text);
	copy->actions = head.actions;
	copy->counter_rule = head.counter_rule;
	memcpy(marker->types, head.types, sizeof(marker->types) - 1);
	return !in.overran && !text.overran && *copy->name && mark_types_are_valid(marker->types);
}

/* What a marker may do is what our own rules say, whatever the program claims. */
static uint32_t match_rules(struct mark_catalog *catalog, const char *name)
{
	uint32_t actions = 0;

	for (size_t i = 0; i < catalog->events->rule_count; i++) {
		if (mark_glob_matches(catalog->events->rules[i].glob, name)) {
			catalog->matched_rules |= UINT64_C(1) << i;
			actions |= catalog->events->rules[i].actions;
		}
	}
	return actions;
}

static bool number_span(struct mark_catalog *catalog, struct known_marker *marker, const char *name)
{
	uintptr_t key = (uintptr_t)pool_string(&catalog->names, name);

	marker->span = map_get(&catalog->spans, key, 0) ?: catalog->spans.len + 1;
	return key && map_put(&catalog->spans, key, 0, marker->span);
}

static bool state_marker(struct mark_catalog *catalog, struct known_marker *marker,
			 const struct definition_copy *copy, struct error *err)
{
	AUTO(buffer_free) struct buffer counters = {};
	struct record event = { .type = RECORD_EVENT }, details = { .type = RECORD_MARKER };

	if (copy->counter_rule - 1 < catalog->events->rule_count) {
		const struct mark_rule *rule = &catalog->events->rules[copy->counter_rule - 1];

		for (size_t i = 0; i < rule->counter_count; i++)
			buffer_printf(&counters, "%s%s", i ? "," : "",
				      counter_name(rule->counters[i]));
	}
	marker->kind = marker_kind_of(copy->text[0]);
	if ((marker->kind == MARKER_BEGIN || marker->kind == MARKER_END) &&
	    !number_span(catalog, marker, copy->name))
		return fail_memory(err);
	marker->event = catalog->next_event++;
	marker->is_usable = true;
	event.event = (struct event_record){ .id = marker->event,
					     .stream = MARKER_STREAM,
					     .name = copy->name,
					     .unit = UNIT_COUNT,
					     .period = 1,
					     .flags = EVENT_MARKER };
	if (marker->actions & MARK_TAKES_STACK) {
		event.event.call_graph = CALL_GRAPH_DWARF;
		event.event.stack_bytes = MARK_STACK_BYTES;
	}
	details.marker = (struct marker_record){ .event = marker->event,
						 .kind = marker->kind,
						 .format = copy->format,
						 .types = marker->types,
						 .names = copy->names,
						 .counters = buffer_text(&counters) };
	return sink_record(catalog->sink, &event, err) && sink_record(catalog->sink, &details, err);
}

static bool read_marker(struct mark_catalog *catalog, size_t id, struct error *err)
{
	/* Orders our reads of the definition after the program's writes, which precede its store.
	 */
	uint32_t at = __atomic_load_n(&catalog->memory->definition_at[id], __ATOMIC_ACQUIRE);
	struct known_marker *marker = &catalog->markers.at[id];
	struct definition_copy copy;

	if (marker->is_read || !at)
		return true;
	marker->is_read = true;
	marker->at = at - 1;
	if (!copy_definition(catalog->memory, marker, &copy))
		return true;
	marker->actions = match_rules(catalog, copy.name);
	if (!(copy.actions & MARK_REFUSED))
		return state_marker(catalog, marker, &copy, err);
	tell_warning(
		catalog->listener,
		"%s is not recorded: its format \"%s\" has %%n, a conversion that is not known, or "
		"more than %d arguments",
		copy.name, copy.format, MARK_MAX_ARGUMENTS);
	return true;
}

bool catalog_update(struct mark_catalog *catalog, struct error *err)
{
	uint32_t count = __atomic_load_n(&catalog->memory->definition_count, __ATOMIC_RELAXED);

	if (!vec_extend(&catalog->markers, MIN(count, MARK_MAX_DEFINITIONS)))
		return fail_memory(err);
	for (size_t id = catalog->settled; id < catalog->markers.len; id++) {
		if (!read_marker(catalog, id, err))
			return false;
		catalog->settled += id == catalog->settled && catalog->markers.at[id].is_read;
	}
	return true;
}

/* The hits of a usable marker that programs have dropped. It wraps. */
static uint32_t catalog_lost(const struct mark_catalog *catalog, const struct known_marker *marker)
{
	const struct mark_definition *definition =
		(const void *)(catalog->memory->definitions + marker->at);

	return __atomic_load_n(&definition->lost, __ATOMIC_RELAXED);
}

bool catalog_lost_plain_hits(const struct mark_catalog *catalog)
{
	vec_each (marker, &catalog->markers)
		if (marker->is_usable && !marker->span && catalog_lost(catalog, marker))
			return true;
	return false;
}

bool catalog_tell_losses(struct mark_catalog *catalog, uint64_t time, struct error *err)
{
	vec_each (marker, &catalog->markers) {
		struct loss_record loss = { .kind = LOSS_SAMPLES, .event = marker->event };

		if (!marker->is_usable)
			continue;
		loss.count = catalog_lost(catalog, marker) - marker->lost_told;
		marker->lost_told += loss.count;
		loss.count += marker->refused;
		marker->refused = 0;
		if (!sink_loss(catalog->sink, time, loss, err))
			return false;
	}
	return true;
}

void catalog_free(struct mark_catalog *catalog)
{
	vec_free(&catalog->markers);
	pool_free(&catalog->names);
	map_free(&catalog->spans);
}

struct thread_spans *nesting_borrow(struct map *threads, const struct mark_catalog *catalog,
				    const struct mark_block *block)
{
	struct thread_spans *spans = map_get_pointer(threads, block->tid, block->pid_namespace);

	if (!spans) {
		spans = calloc(1, sizeof(*spans));
		if (!spans || !map_put_pointer(threads, block->tid, block->pid_namespace, spans)) {
			free(spans);
			return NULL;
		}
	}
	return vec_extend(spans, catalog->spans.len + 1) ? spans : NULL;
}

static void spans_free(struct thread_spans *spans)
{
	vec_free(spans);
	free(spans);
}

void nesting_return(struct map *threads, const struct mark_block *block)
{
	struct thread_spans *spans = map_get_pointer(threads, block->tid, block->pid_namespace);

	vec_each (name, spans)
		if (name->depth || name->has_doubts)
			return;
	map_remove(threads, block->tid, block->pid_namespace);
	spans_free(spans);
}

void nesting_free(struct map *threads)
{
	map_each (entry, threads)
		spans_free(entry->value.pointer);
	map_free(threads);
}

/* A span none of whose hits can be among the missing is still sound. */
void nesting_break(struct thread_spans *spans, const struct mark_catalog *catalog,
		   bool has_triggers)
{
	vec_each (marker, &catalog->markers) {
		bool is_switched = has_triggers && !marker_is_trigger(marker);

		if (marker->span && (is_switched || catalog_lost(catalog, marker)))
			span_nesting_break(&spans->at[marker->span]);
	}
}
