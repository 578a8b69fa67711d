/*
 * Each round takes in all changes to tasks, and then merges the CPUs' samples up to the time at
 * which it began. A change that is not yet in its ring has not returned to the program either, so
 * no sample of the round can depend on it, and nothing has to be held back to be sorted.
 */
#include "recorder/sources/perf/source.h"

#include "recorder/sources/perf/changes.h"
#include "recorder/sources/perf/deep.h"
#include "recorder/sources/perf/probe_hits.h"
#include "recorder/sources/perf/remote_stack.h"

/* How often blocked threads are looked at. */
#define POLL_BLOCKED_MS 2
/* Counting losses reads every counter, which must not add to the trouble. */
#define COUNT_LOSSES_NS (100 * NS_PER_MS)
#define COUNT_LOSSES_NS_PER_COUNTER (NS_PER_MS / 10)
/* More than the record of a switch takes, with that of a loss before it. */
#define SWITCH_ROOM 256

/* The next record of a ring. */
struct ring_head {
	struct cpu_rings *cpu;
	size_t size;
	uint64_t time;
};

struct perf_source {
	struct event_source source;
	struct pipeline *pipeline;
	const struct listener *listener;
	struct probe_hits hits;
	struct perf_counters counters;
	struct resting_clocks resting;
	struct change_reader changes;
	struct off_cpu off_cpu;
	struct wake_probe *wake_probe; /* or NULL */
	struct perf_format format;     /* its attr is that of the sample in hand */
	struct deep_stacks deep;

	bool is_described;
	uint32_t own_pid;
	uint64_t announced_lost, losses_counted_at;
	VEC(struct ring_head) upcoming; /* a heap, by time */
	uint64_t scratch[RING_MAX_RECORD / sizeof(uint64_t)];
};

static struct perf_source *perf_of(struct event_source *source)
{
	return (struct perf_source *)source;
}

static const struct sampling *sampling_of(const struct perf_source *perf)
{
	return perf->counters.events.sampling;
}

/* We would set off our own events without end, and the idle task waits for nothing. */
static bool is_bystander(const struct perf_source *perf, uint32_t pid)
{
	return pid == perf->own_pid || !pid || pid == UINT32_MAX;
}

/* Changes come first, so that none falls between what /proc shows and what the kernel reports. */
static bool adopt_target(struct perf_source *perf, struct error *err)
{
	AUTO(task_list_free) struct task_list threads = {};

	if (!counters_connect(&perf->counters, true, err))
		return false;
	if (!target_threads(&sampling_of(perf)->target, &threads))
		return fail_memory(err);
	vec_each (task, &threads)
		if (!pipeline_adopt(perf->pipeline, task->pid, task->tid, err) ||
		    !changes_drain(&perf->changes, err))
			return false;
	return true;
}

static bool perf_start(struct event_source *source, struct error *err)
{
	struct perf_source *perf = perf_of(source);
	AUTO(task_list_free) struct task_list threads = {};
	const struct sampling *sampling = sampling_of(perf);
	uint64_t now;

	if (target_is_command(&sampling->target))
		return true;
	if (sampling->off_cpu && !target_threads(&sampling->target, &threads))
		return fail_memory(err);
	if (!counters_connect(&perf->counters, false, err))
		return false;
	now = monotonic_ns();
	vec_each (task, &threads)
		if (task->is_chosen && !is_bystander(perf, task->pid) &&
		    !off_cpu_adopt(&perf->off_cpu, *task, now, err))
			return false;
	return true;
}

/* Where the kernel allows no BPF but gives stacks, it does so at every switch. */
static bool open_counters(struct perf_source *perf, pid_t pid, struct error *err)
{
	const struct sampling *sampling = sampling_of(perf);
	bool wants_probe = sampling->off_cpu && sampling->call_graph != CALL_GRAPH_NONE;
	struct error why;

	if (wants_probe)
		perf->wake_probe =
			wake_probe_new(&sampling->target, pid, perf_wait_dump(sampling), &why);
	perf->counters.events.switch_program =
		perf->wake_probe ? wake_probe_program(perf->wake_probe) : -1;
	if (!counters_open(&perf->counters, pid, err))
		return false;
	if (!wants_probe || perf->counters.events.is_kernel_denied)
		return true;
	perf->off_cpu.all.are_thinned = perf->wake_probe;
	if (perf->wake_probe)
		return waker_finder_prepare(perf->pipeline, err);
	return perf->is_described ||
	       pipeline_caveat(perf->pipeline, OFF_CPU_EVENT,
			       path_printf("wake-ups were not recorded, as %s", why.text).text,
			       err);
}

static bool perf_attach(struct event_source *source, pid_t pid, struct error *err)
{
	struct perf_source *perf = perf_of(source);
	struct perf_events *events = &perf->counters.events;

	if (!perf->is_described && !perf_check_sampling(events->sampling, err))
		return false;
	if (!open_counters(perf, pid, err))
		return false;
	perf->changes.halves.len = 0;

	source->is_deserted = false;
	if (!vec_reserve(&perf->upcoming, perf->counters.cpus.len))
		return fail_memory(err);
	if (!perf->is_described &&
	    (!perf_events_describe(events, perf->pipeline, perf->listener, err) ||
	     !probe_hits_start(&perf->hits, err)))
		return false;
	perf->is_described = true;
	return target_is_command(&events->sampling->target) || adopt_target(perf, err);
}

static bool perf_watch(struct event_source *source, struct source_wait *wait)
{
	struct perf_source *perf = perf_of(source);

	wait->timeout_ms = MIN(wait->timeout_ms, deep_patience_ms(&perf->deep));
	if (perf->changes.execs.open.len)
		wait->timeout_ms = MIN(wait->timeout_ms, 1);
	if (perf->changes.off_cpu && sampling_of(perf)->call_graph != CALL_GRAPH_NONE)
		wait->timeout_ms = MIN(wait->timeout_ms, POLL_BLOCKED_MS);
	/* Where we get little of the CPUs, the rings would be full again before the gap was closed.
	 */
	if (perf->off_cpu.has_gap)
		wait->timeout_ms = 0;
	vec_each (cpu, &perf->counters.cpus)
		if (!source_wait_add(wait, cpu->changes_fd) ||
		    !source_wait_add(wait, cpu->samples_fd))
			return false;
	return true;
}

/* A ring announces its losses as one number. Newer kernels also know each event's own. */
static uint64_t take_lost(struct perf_source *perf, const struct perf_event *event)
{
	uint64_t *announced = perf_event_is_of_changes(event) ? &perf->changes.announced_lost :
								&perf->announced_lost;
	uint64_t sum = perf->counters.events.lacks_lost_count ?
			       *announced :
			       counters_take(&perf->counters, event, COUNTER_LOST);

	*announced = 0;
	return sum;
}

static bool count_losses(struct perf_source *perf, uint64_t time, struct error *err)
{
	perf->losses_counted_at = time;
	vec_each (event, &perf->counters.events) {
		struct loss_record loss = { .kind = event->role == ROLE_TASKS ? LOSS_TASK_RECORDS :
										LOSS_SAMPLES,
					    .event = event->id };

		if (event->role == ROLE_BUILD_IDS)
			continue;
		loss.count = take_lost(perf, event);
		if (!(event->probe ? probe_hits_lose(&perf->hits, event->probe->first, time,
						     loss.count, err) :
				     sink_loss(&perf->pipeline->sink, time, loss, err)))
			return false;
	}
	return true;
}

static bool take_capture(struct perf_source *perf, const struct perf_event *event,
			 struct capture *capture, struct cursor raw, struct error *err)
{
	if (event->role == ROLE_SAMPLES)
		return pipeline_sample(perf->pipeline, capture, err);
	if (event->probe)
		return capture->pid == perf->own_pid ||
		       probe_hits_take(&perf->hits, event->probe, capture, raw, err);
	/* With the probe, only a thread that was born before it had its program gives any. */
	return is_bystander(perf, capture->pid) || perf->wake_probe ||
	       off_cpu_stack(&perf->off_cpu, capture, err);
}

/* `overruns` is the unwinder's count from before the capture was taken. */
static void mend_holes(struct perf_source *perf, const struct capture *capture, uint64_t overruns)
{
	if (perf->pipeline->unwinder.overruns != overruns && capture->user.arch)
		remote_stack_fill_holes(capture, &perf->deep.holes);
}

static bool take_sample(struct perf_source *perf, const struct perf_event *event, unsigned cpu,
			struct perf_record *record, const struct perf_sample_id *id,
			struct error *err)
{
	uint64_t overruns = perf->pipeline->unwinder.overruns;
	struct perf_sample sample;

	perf->format.attr = &event->attr;
	if (!perf_parse_sample(record, id, &perf->format, &sample))
		return fail(err, "the kernel gave a malformed sample");
	sample.capture.event = event->id;
	sample.capture.cpu = cpu;
	if (perf_event_is_clock(event)) {
		attributes_put(&sample.capture.attributes, ATTRIBUTE_SAMPLER, SAMPLER_PERF);
		return deep_take_sample(&perf->deep, &sample.capture, err);
	}
	if (!take_capture(perf, event, &sample.capture, sample.raw.in, err))
		return false;
	mend_holes(perf, &sample.capture, overruns);
	return true;
}

static bool take_reports(struct perf_source *perf, uint64_t until, struct error *err)
{
	struct probe_report report;

	while (perf->off_cpu.all.are_thinned && wake_probe_take(perf->wake_probe, until, &report)) {
		uint64_t overruns = perf->pipeline->unwinder.overruns;

		if (!off_cpu_take_report(&perf->off_cpu, &report, err))
			return false;
		if (report.kind != PROBED_PLACE)
			mend_holes(perf, &report.thread, overruns);
	}
	return true;
}

static bool take_switch(struct perf_source *perf, unsigned cpu, unsigned misc,
			struct perf_sample_id id, struct error *err)
{
	struct capture who = { .time = id.time, .cpu = cpu, .pid = id.pid, .tid = id.tid };

	if (is_bystander(perf, id.pid))
		return true;
	if (!(misc & PERF_RECORD_MISC_SWITCH_OUT))
		return off_cpu_enter(&perf->off_cpu, id.tid, id.time, err);
	return off_cpu_leave(&perf->off_cpu, &who, misc & PERF_RECORD_MISC_SWITCH_OUT_PREEMPT, err);
}

static bool take_record(struct perf_source *perf, const struct cpu_rings *cpu, struct error *err)
{
	struct perf_record record = ring_record(&cpu->samples, perf->scratch);
	bool is_sample = record.type == PERF_RECORD_SAMPLE;
	struct loss_record loss = is_sample ? (struct loss_record){} : perf_parse_loss(&record);
	struct perf_sample_id id = perf_parse_id(&record.body, is_sample, COMMON_SAMPLE_TYPE);
	const struct perf_counter *counter = counters_find(&perf->counters, id.id);
	const struct perf_event *event;

	if (record.type == PERF_RECORD_LOST)
		perf->announced_lost += loss.count;
	if (!counter)
		return !is_sample || fail(err, "the kernel gave a malformed sample");
	if (counter->is_on_trial || counters_is_duplicate(&perf->counters, counter, id.tid))
		return true;
	event = &perf->counters.events.at[counter->event];
	if (is_sample)
		return take_sample(perf, event, cpu->cpu, &record, &id, err);
	if (record.type == PERF_RECORD_SWITCH || record.type == PERF_RECORD_SWITCH_CPU_WIDE)
		return take_switch(perf, cpu->cpu, record.misc, id, err);
	loss.event = event->id;
	return loss.kind != LOSS_THROTTLED || event->probe ||
	       sink_loss(&perf->pipeline->sink, id.time, loss, err);
}

/* False if the ring has no record up to that time. */
static bool look_ahead(struct ring_head *next, uint64_t until)
{
	const struct perf_event_header *header = ring_peek(&next->cpu->samples);

	if (!header)
		return false;
	next->size = header->size;
	next->time = ring_time(&next->cpu->samples);
	return next->time <= until;
}

static void sift_down(struct ring_head *heap, size_t len, size_t at)
{
	for (size_t child; (child = 2 * at + 1) < len; at = child) {
		struct ring_head moved = heap[at];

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
static bool check_lost_switches(struct perf_source *perf, const struct ring_head *taken,
				struct error *err)
{
	struct cpu_rings *cpu = taken->cpu;
	struct perf_ring *ring = &cpu->samples;
	uint64_t brim = ring->tail - taken->size + ring->size - SWITCH_ROOM;

	if (ring_written(ring) > brim) {
		cpu->full_at = cpu->full_at ?: brim;
		cpu->full_until = monotonic_ns();
	}
	if (!cpu->full_at || ring->tail <= cpu->full_at)
		return true;
	cpu->full_at = 0;
	return off_cpu_note_gap(&perf->off_cpu, taken->time, cpu->full_until, err);
}

/*
 * Spans must not be paired across hits that were lost after the record that was just consumed. The
 * kernel announces that along with the next record, and until then only a ring that was full shows
 * it.
 */
static bool check_lost_hits(struct perf_source *perf, const struct ring_head *taken,
			    struct error *err)
{
	struct cpu_rings *cpu = taken->cpu;
	struct perf_ring *ring = &cpu->samples, beyond;
	const struct perf_event_header *next;
	struct range gap = { .start = taken->time };

	if (ring_refresh(ring) + taken->size + 2 * (size_t)RING_MAX_RECORD > ring->size) {
		cpu->stalled_at = ring->head;
		cpu->stalled_until = monotonic_ns();
	}
	next = ring_peek(ring);
	if (!next) {
		if (ring->tail == cpu->stalled_at)
			gap.end = cpu->stalled_until;
	} else if (next->type == PERF_RECORD_LOST) {
		beyond = *ring;
		beyond.tail += next->size;
		if (ring_peek(&beyond))
			gap.end = ring_time(&beyond);
	}
	return !gap.end || probe_hits_note_gap(&perf->hits, gap, err);
}

static bool merge_rings(struct perf_source *perf, uint64_t until, struct error *err)
{
	struct ring_head *heap = perf->upcoming.at;
	size_t len = 0;

	vec_each (cpu, &perf->counters.cpus) {
		heap[len].cpu = cpu;
		len += cpu->samples.control && ring_refresh(&cpu->samples) &&
		       look_ahead(&heap[len], until);
	}
	for (size_t at = len / 2; at--;)
		sift_down(heap, len, at);
	while (len) {
		if (!take_reports(perf, heap->time, err) ||
		    !deep_reach(&perf->deep, heap->time, err) || !take_record(perf, heap->cpu, err))
			return false;
		ring_consume(&heap->cpu->samples);
		if (perf->changes.off_cpu && !check_lost_switches(perf, heap, err))
			return false;
		if (perf->hits.plan->events.len && !check_lost_hits(perf, heap, err))
			return false;
		if (!look_ahead(heap, until))
			*heap = heap[--len];
		sift_down(heap, len, 0);
	}
	return take_reports(perf, until, err);
}

static bool perf_drain(struct event_source *source, uint64_t until, struct error *err)
{
	struct perf_source *perf = perf_of(source);

	if (!target_is_command(&sampling_of(perf)->target))
		source->is_deserted = counters_are_deserted(&perf->counters);
	if (!changes_drain(&perf->changes, err))
		return false;
	source->lag_ns = execs_lag(&perf->changes.execs, until);
	until -= source->lag_ns;
	if (!merge_rings(perf, until, err) || !deep_tend(&perf->deep, until, err))
		return false;
	resting_tend(&perf->resting, &perf->counters, perf->pipeline, until);
	if ((perf->announced_lost || perf->changes.announced_lost) &&
	    until - perf->losses_counted_at >=
		    MAX(COUNT_LOSSES_NS, perf->counters.all.len * COUNT_LOSSES_NS_PER_COUNTER) &&
	    !count_losses(perf, until, err))
		return false;
	return probe_hits_flush(&perf->hits, until, err) &&
	       (!perf->changes.off_cpu || off_cpu_tend(&perf->off_cpu, until, err));
}

static bool perf_count(struct event_source *source, uint64_t run, uint64_t time, struct error *err)
{
	struct perf_source *perf = perf_of(source);

	if (!deep_settle(&perf->deep, err))
		return false;
	/* Where threads may have had two counters, or none, there is no true total. */
	vec_each (event, &perf->counters.events) {
		struct record record = { .type = RECORD_COUNT,
					 .time = time,
					 .count = { .run = run, .event = event->id } };

		if (event->role != ROLE_SAMPLES || perf->counters.has_ranks ||
		    (perf->resting.has_rested && perf_event_is_clock(event)))
			continue;
		record.count.count = counters_take(&perf->counters, event, COUNTER_COUNT);
		if (!pipeline_record(perf->pipeline, &record, err))
			return false;
	}
	return true;
}

static bool perf_conclude(struct event_source *source, uint64_t run, struct error *err)
{
	struct perf_source *perf = perf_of(source);
	uint64_t now = monotonic_ns();

	if (!changes_drain(&perf->changes, err))
		return false;
	execs_doubt(&perf->changes.execs, UINT64_MAX);
	counters_disable(&perf->counters);
	/* A thread whose counter was among the first to stop must not seem to wait for the rest. */
	if (perf->changes.off_cpu &&
	    (!perf_drain(source, now, err) || !off_cpu_settle(&perf->off_cpu, now, err)))
		return false;
	off_cpu_clear(&perf->off_cpu);
	now = monotonic_ns();
	return perf_drain(source, now, err) && count_losses(perf, now, err) &&
	       probe_hits_count_misses(&perf->hits, now, err) && perf_count(source, run, now, err);
}

static void perf_detach(struct event_source *source)
{
	off_cpu_clear(&perf_of(source)->off_cpu);
	deep_clear(&perf_of(source)->deep);
	resting_clear(&perf_of(source)->resting);
	execs_free(&perf_of(source)->changes.execs);
	counters_close(&perf_of(source)->counters);
	wake_probe_free(perf_of(source)->wake_probe);
	perf_of(source)->wake_probe = NULL;
	perf_of(source)->off_cpu.all.are_thinned = false;
}

static void perf_free(struct event_source *source)
{
	struct perf_source *perf = perf_of(source);

	perf_detach(source);
	vec_free(&perf->changes.halves);
	off_cpu_free(&perf->off_cpu);
	deep_free(&perf->deep);
	probe_hits_free(&perf->hits);
	vec_free(&perf->upcoming);
	free(perf);
}

void perf_source_lend_tracer(struct event_source *source, struct event_source *ptrace)
{
	perf_of(source)->deep.ptrace = ptrace;
}

bool perf_source_rest_clocks(struct event_source *source, uint32_t pid, struct error *err)
{
	struct perf_source *perf = perf_of(source);

	if (!changes_drain(&perf->changes, err))
		return false;
	resting_begin(&perf->resting, &perf->counters, pid);
	return true;
}

void perf_source_wake_clocks(struct event_source *source)
{
	resting_end(&perf_of(source)->resting, &perf_of(source)->counters);
}

struct event_source *perf_source_new(const struct source_setup *setup, struct error *err)
{
	static const struct source_ops ops = { .attach = perf_attach,
					       .start = perf_start,
					       .watch = perf_watch,
					       .drain = perf_drain,
					       .conclude = perf_conclude,
					       .detach = perf_detach,
					       .free = perf_free,
					       .count = perf_count };
	struct perf_source *perf = calloc(1, sizeof(*perf));
	const struct sampling *sampling = setup->sampling;
	struct pipeline *pipeline = setup->pipeline;

	if (!perf || !off_cpu_init(&perf->off_cpu, pipeline, sampling)) {
		free(perf);
		error_set_memory(err);
		return NULL;
	}
	perf->source.ops = &ops;
	perf->pipeline = pipeline;
	perf->listener = setup->listener;
	perf->hits = (struct probe_hits){ .plan = setup->probes, .pipeline = pipeline };
	perf->own_pid = getpid();
	perf->format =
		(struct perf_format){ .arch_64 = arch_of_host(8), .arch_32 = arch_of_host(4) };
	perf->counters =
		(struct perf_counters){ .events = { .sampling = sampling, .probes = setup->probes },
					.cgroup_fd = -1 };
	perf->deep = (struct deep_stacks){ .setup = setup, .events = &perf->counters.events };
	perf->changes =
		(struct change_reader){ .counters = &perf->counters,
					.resting = &perf->resting,
					.pipeline = pipeline,
					.execs.pipeline = pipeline,
					.off_cpu = sampling->off_cpu ? &perf->off_cpu : NULL,
					.calls =
						setup->probes->has_spans ? &perf->hits.calls : NULL,
					.scratch = perf->scratch };
	return &perf->source;
}
