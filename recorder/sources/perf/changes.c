#include "recorder/sources/perf/changes.h"

#include <sys/mman.h>

/* A mapping with the longest path, twice. */
#define LARGEST_CHANGE (2 * (size_t)(PATH_MAX + 128))
#define LOOKAHEAD_NS (5 * NS_PER_MS)

/*
 * What perf events call a file, which on an overlay may be neither what stat nor what /proc does.
 * It is mapped under an event of its own. Only the device, inode and generation are of use.
 */
static bool identify_file(int fd, struct mapping *seen)
{
	struct perf_event_attr attr = ring_holder_attr(0);
	AUTO(ring_unmap) struct perf_ring ring = {};
	AUTO_CLOSE int event = -1;
	void *page;

	attr.disabled = 0;
	attr.mmap_data = attr.mmap2 = attr.sample_id_all = 1;
	attr.sample_type = COMMON_SAMPLE_TYPE;
	event = perf_event_open(attr, 0, -1, 0);
	if (event < 0 || !ring_map(&ring, event, 2 * (size_t)getpagesize()))
		return false;
	page = mmap(NULL, 1, PROT_READ, MAP_PRIVATE, fd, 0);
	if (page == MAP_FAILED)
		return false;
	munmap(page, 1);
	/* The ring's own mapping may come first. Nothing wraps, as nothing was consumed yet. */
	for (ring_refresh(&ring); ring.tail < ring.head; ring_consume(&ring)) {
		struct perf_record record = ring_record(&ring, NULL);

		record.misc = 0; /* some kernels leave the bit for a build-id set */
		if (perf_parse_mapping(&record, 0, seen) && seen->range.start == (uintptr_t)page)
			return true;
	}
	return false;
}

static bool release_half(struct change_reader *reader, struct half_mapping *half, struct error *err)
{
	if (!half->is_held)
		return true;
	half->is_held = false;
	half->mapping.name = half->name.text;
	return pipeline_map(reader->pipeline, &half->mapping, err);
}

static bool is_other_half(const struct half_mapping *half, const struct mapping *mapping,
			  enum perf_event_role role)
{
	return half->is_held && half->role != role && half->mapping.tid == mapping->tid &&
	       half->mapping.range.start == mapping->range.start &&
	       half->mapping.range.end == mapping->range.end &&
	       half->mapping.offset == mapping->offset;
}

static bool take_mapping(struct change_reader *reader, struct half_mapping *half,
			 enum perf_event_role role, struct perf_record record, uint64_t time,
			 struct error *err)
{
	struct mapping mapping;

	/* Some kernels leave the bit set in the records of events that did not ask for it. */
	if (role != ROLE_BUILD_IDS)
		record.misc &= ~PERF_RECORD_MISC_MMAP_BUILD_ID;
	if (!perf_parse_mapping(&record, time, &mapping) ||
	    mapping.range.start == mapping.range.end)
		return fail(err, "the kernel gave a malformed mapping record");
	mapping.identify_file = identify_file;
	if (reader->counters->events.lacks_build_id)
		return pipeline_map(reader->pipeline, &mapping, err);
	if (is_other_half(half, &mapping, role)) {
		half->is_held = false;
		if (record.misc & PERF_RECORD_MISC_MMAP_BUILD_ID) {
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

static bool take_task(struct change_reader *reader, const struct perf_record *record, uint64_t time,
		      struct error *err)
{
	bool is_wide = target_is_wide(&reader->counters->events.sampling->target);
	struct change change;

	if (!perf_parse_change(record, time, is_wide, &change))
		return fail(err, "the kernel gave a malformed task record");
	if (change.kind == CHANGE_EXIT && reader->calls &&
	    !call_table_end_thread(reader->calls, change.tid, change.until ?: change.time))
		return fail_memory(err);
	counters_follow(reader->counters, &change);
	if (!is_wide && !resting_follow(reader->resting, &change))
		return fail_memory(err);
	return (!reader->off_cpu || off_cpu_follow(reader->off_cpu, &change, err)) &&
	       execs_follow(&reader->execs, &change, err);
}

static bool take_change(struct change_reader *reader, struct perf_record record, struct error *err)
{
	struct fields in = record.body;
	struct perf_sample_id id = perf_parse_id(&in, false, COMMON_SAMPLE_TYPE);
	const struct perf_counter *counter = counters_find(reader->counters, id.id);
	enum perf_event_role role;

	if (record.type == PERF_RECORD_LOST) {
		reader->announced_lost += perf_parse_loss(&record).count;
		return true;
	}
	/* All that is outside our pid namespace has the pid 0, and is not one address space. */
	if (!counter || !id.pid || counters_is_duplicate(reader->counters, counter, id.tid))
		return true;
	role = reader->counters->events.at[counter->event].role;
	switch (record.type) {
	case PERF_RECORD_MMAP2:
		return take_mapping(reader, &reader->halves.at[counter->cpu], role, record, id.time,
				    err);
	case PERF_RECORD_COMM:
	case PERF_RECORD_FORK:
	case PERF_RECORD_EXIT:
		/* An event that asks for mappings is sent forks and exits too. */
		return role != ROLE_TASKS || take_task(reader, &record, id.time, err);
	default:
		return true;
	}
}

/*
 * A loss is announced only when there is room again, by which time samples could have been put down
 * to mappings that are gone. So a ring that is found full counts as a loss, from the last record
 * that surely left room until it has been emptied.
 */
static bool drain_ring(struct change_reader *reader, struct perf_ring *ring, uint64_t start,
		       struct error *err)
{
	struct change unknown = { .kind = CHANGE_UNKNOWN };
	uint64_t full_at = UINT64_MAX;

	for (;; ring_consume(ring)) {
		if (ring_refresh(ring) + LARGEST_CHANGE > ring->size)
			full_at = MIN(full_at, ring->tail + ring->size - LARGEST_CHANGE);
		/* A program that never stops mapping must not keep us from its samples. */
		if (!ring_peek(ring) ||
		    (full_at == UINT64_MAX && ring_time(ring) > start + LOOKAHEAD_NS))
			break;
		if (!take_change(reader, ring_record(ring, reader->scratch), err))
			return false;
		if (ring->tail <= full_at)
			unknown.time = ring_time(ring);
	}
	if (full_at == UINT64_MAX)
		return true;
	unknown.until = monotonic_ns();
	execs_doubt(&reader->execs, unknown.until);
	return pipeline_change(reader->pipeline, &unknown, err);
}

static bool drain_rings(struct change_reader *reader, struct error *err)
{
	uint64_t now = monotonic_ns();

	if (!vec_extend(&reader->halves, reader->counters->cpus.len))
		return fail_memory(err);
	vec_each (cpu, &reader->counters->cpus)
		if (!drain_ring(reader, &cpu->changes, now, err))
			return false;
	return true;
}

bool changes_drain(struct change_reader *reader, struct error *err)
{
	return drain_rings(reader, err) &&
	       (!execs_read(&reader->execs) || drain_rings(reader, err)) &&
	       execs_settle(&reader->execs, err);
}
