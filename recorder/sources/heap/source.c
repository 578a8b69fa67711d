#include "recorder/sources/heap/source.h"

#include "base/clock.h"
#include "format/heap.h"
#include "recorder/process/proc.h"

#define SHORTEST_INTERVAL_NS (10 * NS_PER_MS)
#define REST_PER_COST 1000
/* A change of one part in this many is written. */
#define RESOLUTION 64
/* By then the agent has spoken, if it can, even on a busy machine. */
#define STARTING_NS (2 * NS_PER_SECOND)
/* Stacks, static data and an allocator's waste are resident too. */
#define SLACK (32 * MIB)
#define WASTE 3
/* More than a copy of us touches on its way to the exec, and too little to mislead. */
#define TRIFLE (4 * MIB)

struct heap_source {
	struct event_source source;
	const struct source_setup *setup;
	uint64_t due;
	uint64_t before_exec; /* the RSS of the command while it is still a copy of us */
	uint64_t most_shared; /* that any process of this run has had resident, as of files */
	VEC(struct heap_reading) readings;
};

/* It waits a round, until the pipeline has caught up with the allocations before it. */
struct heap_reading {
	uint32_t pid;
	uint64_t time, anonymous;
};

static struct heap_source *heap_source_of(struct event_source *source)
{
	return (struct heap_source *)source;
}

static uint64_t status_bytes(const struct buffer *status, const char *label)
{
	return strtoull(proc_status_field(status, label), NULL, 10) * KIB;
}

static bool heap_attach(struct event_source *source, pid_t pid, struct error *err)
{
	struct heap_source *self = heap_source_of(source);
	const struct sampling *sampling = self->setup->sampling;
	struct ledger *ledger = &self->setup->pipeline->ledger;
	AUTO(buffer_free) struct buffer status = proc_status(pid);

	self->before_exec = status_bytes(&status, "VmHWM");
	self->readings.len = self->most_shared = 0;
	if (ledger->sink)
		return true;
	*ledger = (struct ledger){ .sink = &self->setup->pipeline->sink,
				   .listener = self->setup->listener,
				   .first_event = sampling_heap_event(sampling) };
	for (enum heap_change change = HEAP_ALLOCATED; change <= HEAP_FREED; change++) {
		struct event_record event = { .id = ledger->first_event + change - HEAP_ALLOCATED,
					      .period = change < HEAP_FREED ?
								sampling->heap_interval :
								0,
					      .stack_bytes = sampling_stack_bytes(sampling) };

		event_set_heap(&event, change);
		if (!sampling_define_event(sampling, ledger->sink, event, err))
			return false;
	}
	return true;
}

static bool heap_watch(struct event_source *source, struct source_wait *wait)
{
	(void)source;
	wait->timeout_ms = MIN(wait->timeout_ms, (int)(2 * SHORTEST_INTERVAL_NS / NS_PER_MS));
	return true;
}

static bool write_resident(struct ledger *ledger, uint64_t time, struct resident_record resident,
			   struct error *err)
{
	resident.run = ledger->sink->run.run;
	return sink_change(
		ledger->sink,
		&(struct record){ .type = RECORD_RESIDENT, .time = time, .resident = resident },
		err);
}

static bool check_explained(struct ledger *ledger, const char *comm, uint64_t resident,
			    uint64_t allocated, struct error *err)
{
	return resident <= SLACK + WASTE * allocated ||
	       ledger_caveat(
		       ledger,
		       path_printf("most of the memory of %s came from no allocation that can be "
				   "seen: it may have an allocator linked in, a heap of its "
				   "own, or large static arrays or stacks",
				   comm)
			       .text,
		       err);
}

static bool has_moved(uint64_t was, uint64_t now)
{
	return MAX(was, now) - MIN(was, now) > was / RESOLUTION;
}

static bool read_process(struct heap_source *self, struct ledger_process *process, uint64_t time,
			 bool is_last, struct error *err)
{
	struct ledger *ledger = &self->setup->pipeline->ledger;
	AUTO(buffer_free) struct buffer status = proc_status((pid_t)process->pid);
	struct resident_record resident = { .pid = process->pid,
					    .bytes = status_bytes(&status, "VmRSS"),
					    .peak_bytes = status_bytes(&status, "VmHWM") };
	struct heap_reading reading = { .pid = process->pid,
					.time = monotonic_ns(),
					.anonymous = status_bytes(&status, "RssAnon") };

	if (time > process->started_at + (is_last ? STARTING_NS / 10 : STARTING_NS) &&
	    !ledger_check_followed(ledger, process, err))
		return false;
	if (!resident.bytes)
		return true;
	self->most_shared = MAX(self->most_shared, resident.bytes - reading.anonymous);
	if (!vec_push(&self->readings, reading))
		return fail_memory(err);
	if (!is_last && !has_moved(process->resident, resident.bytes) &&
	    !has_moved(process->peak_resident, resident.peak_bytes))
		return true;
	process->resident = resident.bytes;
	process->peak_resident = resident.peak_bytes;
	return write_resident(ledger, time, resident, err);
}

/* A child of fork() has no name here, and has its parent's memory without its blocks. */
static bool check_readings(struct heap_source *self, struct error *err)
{
	struct ledger *ledger = &self->setup->pipeline->ledger;

	vec_each (reading, &self->readings) {
		const struct ledger_process *process =
			map_get_pointer(&ledger->processes, reading->pid, 0);

		if (process && process->is_followed && *process->comm &&
		    process->started_at < reading->time && reading->time <= ledger->sink->time &&
		    !check_explained(ledger, process->comm, reading->anonymous, process->most_bytes,
				     err))
			return false;
	}
	self->readings.len = 0;
	return true;
}

static bool read_all(struct heap_source *self, uint64_t time, bool is_last, struct error *err)
{
	uint64_t start = clock_ns(CLOCK_THREAD_CPUTIME_ID);

	if (!check_readings(self, err))
		return false;
	map_each (entry, &self->setup->pipeline->ledger.processes)
		if (!read_process(self, entry->value.pointer, time, is_last, err))
			return false;
	self->due = time + MAX((clock_ns(CLOCK_THREAD_CPUTIME_ID) - start) * REST_PER_COST,
			       SHORTEST_INTERVAL_NS);
	return true;
}

static bool heap_drain(struct event_source *source, uint64_t until, struct error *err)
{
	struct heap_source *self = heap_source_of(source);

	return until < self->due ||
	       (self->readings.len &&
		vec_last(&self->readings)->time > self->setup->pipeline->sink.time) ||
	       read_all(self, until, false, err);
}

static bool heap_count(struct event_source *source, uint64_t run, uint64_t time, struct error *err)
{
	(void)run;
	return read_all(heap_source_of(source), time, true, err);
}

static bool heap_conclude(struct event_source *source, uint64_t run, struct error *err)
{
	return heap_count(source, run, monotonic_ns(), err);
}

/* A program that ends at once may never have been read. */
bool heap_source_take_usage(struct event_source *source, const struct rusage *usage,
			    struct error *err)
{
	struct heap_source *self = heap_source_of(source);
	struct ledger *ledger = &self->setup->pipeline->ledger;
	uint64_t peak = (uint64_t)usage->ru_maxrss * KIB;
	uint64_t shared = MAX(self->most_shared, ledger->most_file_bytes);

	/* The kernel's figure takes in the time before the exec. */
	if (self->before_exec > TRIFLE && peak < self->before_exec + TRIFLE)
		return true;
	return write_resident(ledger, ledger->sink->time,
			      (struct resident_record){ .peak_bytes = peak }, err) &&
	       (ledger->caveats.len ||
		check_explained(ledger, "the command", peak - MIN(peak, shared), ledger->most_bytes,
				err));
}

static void heap_source_free(struct event_source *source)
{
	vec_free(&heap_source_of(source)->readings);
	free(source);
}

struct event_source *heap_source_new(const struct source_setup *setup, struct error *err)
{
	static const struct source_ops ops = { .attach = heap_attach,
					       .watch = heap_watch,
					       .drain = heap_drain,
					       .count = heap_count,
					       .conclude = heap_conclude,
					       .free = heap_source_free };
	struct heap_source *self = malloc(sizeof(*self));

	if (!self) {
		error_set_memory(err);
		return NULL;
	}
	*self = (struct heap_source){ .source.ops = &ops, .setup = setup };
	return &self->source;
}
