/*
 * Each round takes in all changes to tasks, and then merges the CPUs' samples up to the time at
 * which it began. A change that is not yet in its ring has not returned to the program either, so
 * no sample of the round can depend on it, and nothing has to be held back to be sorted.
 */
#include <errno.h>
#include <poll.h>

#include "recorder/sources/perf/changes.h"
#include "recorder/sources/perf/peek.h"
#include "recorder/sources/perf/setup.h"

/* How often blocked threads are looked at, when the kernel does not give their stacks. */
#define PEEK_MS 2
/* Counting losses reads every counter, which must not add to the trouble. */
#define COUNT_LOSSES_NS (100 * NS_PER_MS)
/* More than the record of a switch takes, with that of a loss before it. */
#define SWITCH_ROOM 256

/* The next record of a ring. */
struct upcoming {
	struct cpu_rings *cpu;
	size_t size;
	uint64_t time;
};

struct perf_source {
	struct source source;
	struct pipeline *pipeline;
	const struct listener *listener;
	struct probe_hits *hits;
	struct counters counters;
	struct change_reader changes;
	struct waits waits;
	struct perf_format format; /* its attr is that of the sample in hand */
	struct map holes;	   /* in stacks */

	bool is_described;
	uint32_t own_pid;
	uint64_t announced_lost, losses_counted_at;
	VEC(struct pollfd) polled;     /* the caller's, then two for each CPU */
	VEC(struct upcoming) upcoming; /* a heap, by time */
	uint64_t scratch[RING_MAX_RECORD / sizeof(uint64_t)];
};

static struct perf_source *perf_of(struct source *source)
{
	return (struct perf_source *)source;
}

static const struct sampling *sampling_of(const struct perf_source *perf)
{
	return perf->counters.taps.sampling;
}

/* We would set off our own events without end, and the idle task waits for nothing. */
static bool is_bystander(const struct perf_source *perf, uint32_t pid)
{
	return pid == perf->own_pid || !pid || pid == UINT32_MAX;
}

/* Changes come first, so that none falls between what /proc shows and what the kernel reports. */
static bool start_target(struct perf_source *perf, struct error *err)
{
	AUTO(task_list_free) struct task_list threads = {};
	const struct sampling *sampling = sampling_of(perf);
	uint64_t now;

	if (!counters_connect(&perf->counters, true, err))
		return false;
	if (!target_threads(&sampling->target, &threads))
		return fail_memory(err);
	vec_each (task, &threads)
		if (!pipeline_adopt(perf->pipeline, task->pid, task->tid, err) ||
		    !changes_drain(&perf->changes, err))
			return false;
	if (!counters_connect(&perf->counters, false, err))
		return false;
	now = monotonic_ns();
	vec_each (task, &threads)
		if (sampling->off_cpu && task->is_chosen && !is_bystander(perf, task->pid) &&
		    !waits_adopt(&perf->waits, *task, now, err))
			return false;
	return true;
}

static bool perf_attach(struct source *source, pid_t pid, struct error *err)
{
	struct perf_source *perf = perf_of(source);
	struct taps *taps = &perf->counters.taps;

	if (!perf->is_described && !setup_check(taps->sampling, err))
		return false;
	if (!counters_open(&perf->counters, pid, err))
		return false;
	perf->changes.halves.len = perf->polled.len = 0;

	source->is_deserted = false;
	if (!vec_extend(&perf->polled, 1) || !vec_reserve(&perf->upcoming, perf->counters.cpus.len))
		return fail_memory(err);
	vec_each (cpu, &perf->counters.cpus)
		if (!vec_push(&perf->polled,
			      (struct pollfd){ .fd = cpu->changes_fd, .events = POLLIN }) ||
		    !vec_push(&perf->polled,
			      (struct pollfd){ .fd = cpu->samples_fd, .events = POLLIN }))
			return fail_memory(err);
	if (!perf->is_described && (!setup_describe(taps, perf->pipeline, perf->listener, err) ||
				    !hits_start(perf->hits, err)))
		return false;
	perf->is_described = true;
	return target_is_command(&taps->sampling->target) || start_target(perf, err);
}

static bool perf_wait(struct source *source, int fd, int timeout_ms, struct error *err)
{
	struct perf_source *perf = perf_of(source);

	if (perf->changes.waits && perf->waits.takes_stacks && perf->counters.taps.is_kernel_denied)
		timeout_ms = MIN(timeout_ms, PEEK_MS);
	perf->polled.at[0] = (struct pollfd){ .fd = fd, .events = POLLIN };
	return poll(perf->polled.at, perf->polled.len, timeout_ms) >= 0 || errno == EINTR ||
	       fail_errno(err, "cannot wait for samples");
}

static bool tell_loss(struct perf_source *perf, uint64_t time, struct loss_record loss,
		      struct error *err)
{
	return !loss.count ||
	       pipeline_record(perf->pipeline,
			       &(struct record){ .type = RECORD_LOSS, .time = time, .loss = loss },
			       err);
}

/* A ring announces its losses as one number. Newer kernels also know each event's own. */
static uint64_t take_lost(struct perf_source *perf, const struct tap *tap)
{
	uint64_t *announced =
		tap_is_of_changes(tap) ? &perf->changes.announced_lost : &perf->announced_lost;
	uint64_t sum = perf->counters.taps.lacks_lost_count ? *announced : 0, count, lost;

	*announced = 0;
	vec_each (counter, &perf->counters.all) {
		if (&perf->counters.taps.at[counter->tap] != tap ||
		    !counter_read(counter, &count, &lost))
			continue;
		sum += lost - counter->lost;
		counter->lost = lost;
	}
	return sum;
}

static bool count_losses(struct perf_source *perf, uint64_t time, struct error *err)
{
	perf->losses_counted_at = time;
	vec_each (tap, &perf->counters.taps) {
		struct loss_record loss = { .kind = tap->role == TAP_TASKS ? LOSS_TASK_RECORDS :
									     LOSS_SAMPLES,
					    .event = tap->event };

		if (tap->role == TAP_BUILD_IDS)
			continue;
		loss.count = take_lost(perf, tap);
		if (!(tap->probe ? hits_lose(perf->hits, tap->probe->first, time, loss.count, err) :
				   tell_loss(perf, time, loss, err)))
			return false;
	}
	return true;
}

static bool take_capture(struct perf_source *perf, const struct tap *tap, struct capture *capture,
			 struct cursor raw, struct error *err)
{
	if (tap->role == TAP_SAMPLES)
		return pipeline_sample(perf->pipeline, capture, err);
	if (tap->probe)
		return capture->pid == perf->own_pid ||
		       hits_take(perf->hits, tap->probe, capture, raw, err);
	return is_bystander(perf, capture->pid) || waits_stack(&perf->waits, capture, err);
}

static bool take_sample(struct perf_source *perf, const struct tap *tap, unsigned cpu,
			struct perf_record *record, const struct perf_sample_id *id,
			struct error *err)
{
	uint64_t overruns = perf->pipeline->unwinder.overruns;
	struct perf_sample sample;

	perf->format.attr = &tap->attr;
	if (!perf_parse_sample(record, id, &perf->format, &sample))
		return fail(err, "the kernel gave a malformed sample");
	sample.capture.event = tap->event;
	sample.capture.cpu = cpu;
	if (!take_capture(perf, tap, &sample.capture, sample.raw.in, err))
		return false;
	if (perf->pipeline->unwinder.overruns != overruns && sample.capture.user.arch)
		peek_fill_holes(&sample.capture, &perf->holes);
	return true;
}

static bool take_switch(struct perf_source *perf, unsigned cpu, unsigned misc,
			struct perf_sample_id id, struct error *err)
{
	struct capture who = { .time = id.time, .cpu = cpu, .pid = id.pid, .tid = id.tid };

	if (is_bystander(perf, id.pid))
		return true;
	if (!(misc & PERF_RECORD_MISC_SWITCH_OUT))
		return waits_enter(&perf->waits, id.tid, id.time, err);
	return waits_leave(&perf->waits, &who, misc & PERF_RECORD_MISC_SWITCH_OUT_PREEMPT, err);
}

static bool take_record(struct perf_source *perf, const struct cpu_rings *cpu, struct error *err)
{
	struct perf_record record = ring_record(&cpu->samples, perf->scratch);
	bool is_sample = record.type == PERF_RECORD_SAMPLE;
	struct loss_record loss = is_sample ? (struct loss_record){} : perf_parse_loss(&record);
	struct perf_sample_id id = perf_parse_id(&record.body, is_sample, COMMON_SAMPLE_TYPE);
	const struct counter *counter = counters_find(&perf->counters, id.id);
	const struct tap *tap;

	if (record.type == PERF_RECORD_LOST)
		perf->announced_lost += loss.count;
	if (!counter)
		return !is_sample || fail(err, "the kernel gave a malformed sample");
	if (counters_is_echo(&perf->counters, counter, id.tid))
		return true;
	tap = &perf->counters.taps.at[counter->tap];
	if (is_sample)
		return take_sample(perf, tap, cpu->cpu, &record, &id, err);
	if (record.type == PERF_RECORD_SWITCH || record.type == PERF_RECORD_SWITCH_CPU_WIDE)
		return take_switch(perf, cpu->cpu, record.misc, id, err);
	loss.event = tap->event;
	return loss.kind != LOSS_THROTTLED || tap->probe || tell_loss(perf, id.time, loss, err);
}

/* False if the ring has no record up to that time. */
static bool look_ahead(struct upcoming *next, uint64_t until)
{
	const struct perf_event_header *header = ring_peek(&next->cpu->samples);

	if (!header)
		return false;
	next->size = header->size;
	next->time = ring_time(&next->cpu->samples);
	return next->time <= until;
}

static void sift_down(struct upcoming *heap, size_t len, size_t at)
{
	for (size_t child; (child = 2 * at + 1) < len; at = child) {
		struct upcoming moved = heap[at];

		child += child + 1 < len && heap[child + 1].time < heap[child].time;
		if (moved.time <= heap[child].time)
			break;
		heap[at] = heap[child];
		heap[child] = moved;
	}
}

/*
 * A loss is announced only with the next record that has room, which may be long in coming. So a
 * ring that had no room for a switch counts as having lost some, after the last record that left
 * room.
 */
static bool mind_room(struct perf_source *perf, const struct upcoming *taken, struct error *err)
{
	struct cpu_rings *cpu = taken->cpu;
	struct ring *ring = &cpu->samples;
	uint64_t brim = ring->tail - taken->size + ring->size - SWITCH_ROOM;

	if (ring_written(ring) > brim) {
		cpu->full_at = cpu->full_at ?: brim;
		cpu->full_until = monotonic_ns();
	}
	if (!cpu->full_at || ring->tail <= cpu->full_at)
		return true;
	cpu->full_at = 0;
	return waits_lose_sight(&perf->waits, taken->time, cpu->full_until, err);
}

/*
 * Spans must not be paired across hits that were lost after the record that was just consumed. The
 * kernel announces that along with the next record, and until then only a ring that was full shows
 * it.
 */
static void mind_gap(struct perf_source *perf, const struct upcoming *taken)
{
	struct cpu_rings *cpu = taken->cpu;
	struct ring *ring = &cpu->samples, beyond;
	const struct perf_event_header *next;

	if (ring_refresh(ring) + taken->size + 2 * (size_t)RING_MAX_RECORD > ring->size) {
		cpu->stalled_at = ring->head;
		cpu->stalled_until = monotonic_ns();
	}
	next = ring_peek(ring);
	if (!next) {
		if (ring->tail == cpu->stalled_at)
			hits_lose_sight(perf->hits, cpu->stalled_until);
	} else if (next->type == PERF_RECORD_LOST) {
		beyond = *ring;
		beyond.tail += next->size;
		if (ring_peek(&beyond))
			hits_lose_sight(perf->hits, ring_time(&beyond));
	}
}

static bool merge_rings(struct perf_source *perf, uint64_t until, struct error *err)
{
	struct upcoming *heap = perf->upcoming.at;
	size_t len = 0;

	vec_each (cpu, &perf->counters.cpus) {
		heap[len].cpu = cpu;
		len += cpu->samples.control && ring_refresh(&cpu->samples) &&
		       look_ahead(&heap[len], until);
	}
	for (size_t at = len / 2; at--;)
		sift_down(heap, len, at);
	while (len) {
		if (!take_record(perf, heap->cpu, err))
			return false;
		ring_consume(&heap->cpu->samples);
		if (perf->changes.waits && !mind_room(perf, heap, err))
			return false;
		if (perf->hits->plan->has_spans)
			mind_gap(perf, heap);
		if (!look_ahead(heap, until))
			*heap = heap[--len];
		sift_down(heap, len, 0);
	}
	return true;
}

static bool perf_drain(struct source *source, uint64_t until, struct error *err)
{
	struct perf_source *perf = perf_of(source);

	if (!target_is_command(&sampling_of(perf)->target))
		source->is_deserted = counters_are_deserted(&perf->counters);
	if (!changes_drain(&perf->changes, err) || !merge_rings(perf, until, err))
		return false;
	if ((perf->announced_lost || perf->changes.announced_lost) &&
	    until - perf->losses_counted_at >= COUNT_LOSSES_NS && !count_losses(perf, until, err))
		return false;
	return hits_flush(perf->hits, until, err) &&
	       (!perf->changes.waits || waits_tend(&perf->waits, until, err)) &&
	       pipeline_advance(perf->pipeline, until, err);
}

static bool tell_count(struct perf_source *perf, const struct tap *tap, struct record record,
		       struct error *err)
{
	vec_each (counter, &perf->counters.all) {
		uint64_t count, lost;

		if (&perf->counters.taps.at[counter->tap] != tap ||
		    !counter_read(counter, &count, &lost))
			continue;
		record.count.count += count - counter->count;
		counter->count = count;
	}
	return pipeline_record(perf->pipeline, &record, err);
}

static bool perf_count(struct source *source, uint64_t run, uint64_t time, struct error *err)
{
	struct perf_source *perf = perf_of(source);

	/* Where threads may have had two counters, there is no true total. */
	vec_each (tap, &perf->counters.taps)
		if (tap->role == TAP_SAMPLES && !perf->counters.has_ranks &&
		    !tell_count(perf, tap,
				(struct record){ .type = RECORD_COUNT,
						 .time = time,
						 .count = { .run = run, .event = tap->event } },
				err))
			return false;
	return true;
}

static bool perf_conclude(struct source *source, uint64_t run, struct error *err)
{
	struct perf_source *perf = perf_of(source);
	uint64_t now = monotonic_ns();

	counters_disable(&perf->counters);
	/* A thread whose counter was among the first to stop must not seem to wait for the rest. */
	if (perf->changes.waits &&
	    (!perf_drain(source, now, err) || !waits_settle(&perf->waits, now, err)))
		return false;
	waits_clear(&perf->waits);
	now = monotonic_ns();
	return perf_drain(source, now, err) && count_losses(perf, now, err) &&
	       hits_count_misses(perf->hits, now, err) && perf_count(source, run, now, err);
}

static void perf_detach(struct source *source)
{
	waits_clear(&perf_of(source)->waits);
	counters_close(&perf_of(source)->counters);
}

static void perf_free(struct source *source)
{
	struct perf_source *perf = perf_of(source);

	perf_detach(source);
	vec_free(&perf->changes.halves);
	map_free(&perf->holes);
	vec_free(&perf->polled);
	vec_free(&perf->upcoming);
	free(perf);
}

struct source *perf_source_new(const struct sampling *sampling, struct probe_hits *hits,
			       struct pipeline *pipeline, const struct listener *listener)
{
	static const struct source_ops ops = { .attach = perf_attach,
					       .wait = perf_wait,
					       .drain = perf_drain,
					       .conclude = perf_conclude,
					       .detach = perf_detach,
					       .free = perf_free,
					       .count = perf_count };
	struct perf_source *perf = calloc(1, sizeof(*perf));

	if (!perf)
		return NULL;
	perf->source.ops = &ops;
	perf->pipeline = pipeline;
	perf->listener = listener;
	perf->hits = hits;
	perf->own_pid = getpid();
	perf->format =
		(struct perf_format){ .arch_64 = arch_of_host(8), .arch_32 = arch_of_host(4) };
	perf->counters = (struct counters){ .taps = { .sampling = sampling, .probes = hits->plan },
					    .cgroup_fd = -1 };
	perf->waits = (struct waits){ .pipeline = pipeline,
				      .first_event = sampling->events.len,
				      .takes_stacks = sampling->call_graph != CALL_GRAPH_NONE };
	perf->changes = (struct change_reader){ .counters = &perf->counters,
						.pipeline = pipeline,
						.waits = sampling->off_cpu ? &perf->waits : NULL,
						.calls = hits->plan->has_spans ? &hits->open : NULL,
						.scratch = perf->scratch };
	return &perf->source;
}
