#include "recorder/sources/perf/changes.h"

#include "recorder/sources/perf/parse.h"

/* A mapping with the longest path, twice. */
#define LARGEST_CHANGE (2 * (size_t)(PATH_MAX + 128))
/* When a whole CPU is watched, a thread is still sampled for a while after its exit is reported. */
#define AFTERLIFE_NS (200 * NS_PER_MS)
#define LOOKAHEAD_NS (5 * NS_PER_MS)

static bool release_half(struct change_reader *reader, struct half_mapping *half, struct error *err)
{
	if (!half->is_held)
		return true;
	half->is_held = false;
	half->mapping.name = half->name.text;
	return pipeline_map(reader->pipeline, &half->mapping, err);
}

static bool is_other_half(const struct half_mapping *half, const struct mapping *mapping,
			  enum tap_role role)
{
	return half->is_held && half->role != role && half->mapping.tid == mapping->tid &&
	       half->mapping.range.start == mapping->range.start &&
	       half->mapping.range.end == mapping->range.end &&
	       half->mapping.offset == mapping->offset;
}

static bool take_mapping(struct change_reader *reader, struct half_mapping *half,
			 enum tap_role role, unsigned misc, struct cursor body, struct error *err)
{
	/* Some kernels leave the bit set in the records of events that did not ask for it. */
	bool has_build_id = role == TAP_BUILD_IDS && (misc & PERF_RECORD_MISC_MMAP_BUILD_ID);
	struct mapping mapping;

	if (!parse_mapping(body, has_build_id, &mapping))
		return fail(err, "the kernel gave a malformed mapping record");
	if (reader->counters->taps.lacks_build_id)
		return pipeline_map(reader->pipeline, &mapping, err);
	if (is_other_half(half, &mapping, role)) {
		half->is_held = false;
		if (has_build_id) {
			mapping.device = half->mapping.device;
			mapping.inode = half->mapping.inode;
			mapping.generation = half->mapping.generation;
		} else {
			mapping.build_id = half->mapping.build_id;
		}
		return pipeline_map(reader->pipeline, &mapping, err);
	}
	if (!release_half(reader, half, err))
		return false;
	*half = (struct half_mapping){ .is_held = true,
				       .role = role,
				       .mapping = mapping,
				       .name = path_printf("%s", mapping.name) };
	return true;
}

static bool take_task(struct change_reader *reader, const struct perf_event_header *header,
		      struct cursor body, struct error *err)
{
	struct change change;

	if (!parse_change(body, header, &change))
		return fail(err, "the kernel gave a malformed task record");
	if (change.kind == CHANGE_EXIT && target_is_wide(&reader->counters->taps.sampling->target))
		change.until = change.time + AFTERLIFE_NS;
	if (change.kind == CHANGE_EXIT && reader->calls &&
	    !call_table_end_thread(reader->calls, change.tid, change.until ?: change.time))
		return fail_memory(err);
	counters_follow(reader->counters, &change);
	return (!reader->waits || waits_follow(reader->waits, &change, err)) &&
	       pipeline_change(reader->pipeline, &change, err);
}

static bool take_change(struct change_reader *reader, const struct perf_event_header *header,
			struct cursor body, struct error *err)
{
	struct record_tail tail = parse_tail(body);
	const struct counter *counter = counters_find(reader->counters, tail.id);
	enum tap_role role;

	if (header->type == PERF_RECORD_LOST) {
		reader->announced_lost += parse_lost(body);
		return true;
	}
	/* All that is outside our pid namespace has the pid 0, and is not one address space. */
	if (!counter || !tail.pid || counters_is_echo(reader->counters, counter, tail.tid))
		return true;
	role = reader->counters->taps.at[counter->tap].role;
	switch (header->type) {
	case PERF_RECORD_MMAP2:
		return take_mapping(reader, &reader->halves.at[counter->cpu], role, header->misc,
				    body, err);
	case PERF_RECORD_COMM:
	case PERF_RECORD_FORK:
	case PERF_RECORD_EXIT:
		/* An event that asks for mappings is sent forks and exits too. */
		return role != TAP_TASKS || take_task(reader, header, body, err);
	default:
		return true;
	}
}

/*
 * A loss is announced only when there is room again, by which time samples could have been put down
 * to mappings that are gone. So a ring that is found full counts as a loss, from the last record
 * that surely left room until it has been emptied.
 */
static bool drain_ring(struct change_reader *reader, struct ring *ring, uint64_t start,
		       struct error *err)
{
	struct change unknown = { .kind = CHANGE_UNKNOWN };
	uint64_t full_at = UINT64_MAX;
	struct perf_event_header header;

	for (;; ring_consume(ring)) {
		struct cursor body;

		if (ring_refresh(ring) + LARGEST_CHANGE > ring->size)
			full_at = MIN(full_at, ring->tail + ring->size - LARGEST_CHANGE);
		if (!ring_peek(ring, &header, sizeof(header)))
			break;
		body = ring_record(ring, reader->scratch);
		cursor_take(&body, sizeof(header));
		/* A program that never stops mapping must not keep us from its samples. */
		if (full_at == UINT64_MAX && parse_tail(body).time > start + LOOKAHEAD_NS)
			break;
		if (!take_change(reader, &header, body, err))
			return false;
		if (ring->tail <= full_at)
			unknown.time = parse_tail(body).time;
	}
	if (full_at == UINT64_MAX)
		return true;
	unknown.until = monotonic_ns();
	return pipeline_change(reader->pipeline, &unknown, err);
}

bool changes_drain(struct change_reader *reader, struct error *err)
{
	uint64_t now = monotonic_ns();

	if (!vec_extend(&reader->halves, reader->counters->cpus.len))
		return fail_memory(err);
	vec_each (cpu, &reader->counters->cpus)
		if (!drain_ring(reader, &cpu->changes, now, err))
			return false;
	return true;
}
