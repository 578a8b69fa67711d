#include "recorder/sources/perf/attr.h"

#include <sys/resource.h>

#include "recorder/sources/perf/ring.h"

#define LARGEST_RING (32 * MIB)
#define LARGEST_CHANGES_RING MIB
#define ALL_RINGS (512 * MIB)
/* A ring should hold this much time, to ride out our being late; and must hold that much. */
#define WANTED_MS 60
#define NEEDED_MS 6
#define FEWEST_SAMPLES 8
#define LARGEST_DUMP 65528
/* Enough to get out of a leaf or a prologue, where the frame pointer misleads. */
#define FRAME_POINTER_DUMP 1024
#define SAMPLE_OVERHEAD 512
/* For events that come when they please. */
#define ASSUMED_RATE 4000
/* Probes and switches can come a microsecond apart, and those that take stacks fill any ring. */
#define PROBES_RING (16 * MIB)
#define BURST_DUMP 32768

uint64_t taps_most_frequency(void)
{
	long most;

	return read_number("/proc/sys/kernel/perf_event_max_sample_rate", &most) && most > 0 ?
		       (uint64_t)most :
		       UINT64_MAX;
}

static uint64_t total_rate(const struct sampling *sampling)
{
	uint64_t rate = 0;

	vec_each (event, &sampling->events) {
		if (!sampling->period)
			rate += sampling->frequency;
		else
			rate += event->kind->counts_time ? NS_PER_SECOND / sampling->period + 1 :
							   ASSUMED_RATE;
	}
	return rate;
}

static size_t wanted_dump(const struct sampling *sampling)
{
	if (sampling->call_graph != CALL_GRAPH_DWARF)
		return sampling->call_graph == CALL_GRAPH_FP ? FRAME_POINTER_DUMP : 0;
	return MIN(roundup(sampling->stack_bytes ?: LARGEST_DUMP, 8), LARGEST_DUMP);
}

/* What the kernel lets one CPU's sample ring lock. Being wrong costs only another attempt. */
static uint64_t ring_allowance(size_t cpus)
{
	struct rlimit limit = {};
	long free_kib = 0;
	uint64_t each;

	getrlimit(RLIMIT_MEMLOCK, &limit);
	if (!geteuid() || limit.rlim_cur >= ALL_RINGS)
		return ALL_RINGS / cpus;
	read_number("/proc/sys/kernel/perf_event_mlock_kb", &free_kib);
	each = free_kib * KIB + limit.rlim_cur / cpus;
	return each - MIN(each, SMALLEST_CHANGES_RING + 2 * (size_t)getpagesize());
}

static size_t plan_ring(const struct taps *taps, size_t cpus)
{
	const struct sampling *sampling = taps->sampling;
	uint64_t allowed = MIN(ring_allowance(cpus), LARGEST_RING);
	uint64_t samples =
		MAX(total_rate(sampling) * WANTED_MS / 1000, (uint64_t)2 * FEWEST_SAMPLES);
	uint64_t wanted = MAX(samples * (wanted_dump(sampling) + SAMPLE_OVERHEAD), 256 * KIB);
	size_t size = SMALLEST_RING;

	vec_each (probe, &taps->probes->kernel_events)
		wanted = MAX(wanted, probe->takes_stack ? LARGEST_RING : PROBES_RING);
	if (sampling->off_cpu)
		wanted = LARGEST_RING;
	while (size < wanted && 2 * size <= allowed)
		size *= 2;
	return size;
}

/* Thousands of threads may end at once, or libraries be loaded. It gets what the samples leave. */
static size_t plan_changes_ring(const struct taps *taps, size_t cpus)
{
	uint64_t allowed = ring_allowance(cpus) + SMALLEST_CHANGES_RING;
	size_t size = SMALLEST_CHANGES_RING;

	while (size < LARGEST_CHANGES_RING && taps->ring_size + 2 * size <= allowed)
		size *= 2;
	return size;
}

static size_t plan_dump(const struct taps *taps)
{
	const struct sampling *sampling = taps->sampling;
	uint64_t samples = total_rate(sampling) * NEEDED_MS / 1000;
	uint64_t room = taps->ring_size / MAX(samples, FEWEST_SAMPLES);

	if (sampling->stack_bytes)
		room = taps->ring_size / 2;
	return MIN(wanted_dump(sampling), MAX(room & ~7, FRAME_POINTER_DUMP));
}

uint32_t taps_watermark(const struct taps *taps)
{
	bool has_bursts = taps->probes->kernel_events.len || taps->sampling->off_cpu;

	return taps->ring_size / (has_bursts ? 16 : 4);
}

struct perf_event_attr ring_holder_attr(uint32_t watermark)
{
	return (struct perf_event_attr){
		.type = PERF_TYPE_SOFTWARE,
		.size = sizeof(struct perf_event_attr),
		.config = PERF_COUNT_SW_DUMMY,
		.disabled = 1,
		.exclude_kernel = 1,
		.exclude_hv = 1,
		.use_clockid = 1,
		.clockid = CLOCK_MONOTONIC,
		.watermark = 1,
		.wakeup_watermark = watermark,
	};
}

static struct perf_event_attr common_attr(const struct taps *taps, uint32_t type, uint64_t config)
{
	struct perf_event_attr attr = ring_holder_attr(0);

	attr.type = type;
	attr.config = config;
	attr.sample_type = COMMON_SAMPLE_TYPE;
	attr.read_format = taps->lacks_lost_count ? 0 : FORMAT_LOST;
	attr.disabled = attr.enable_on_exec = target_is_command(&taps->sampling->target);
	attr.inherit = !target_is_wide(&taps->sampling->target);
	attr.exclude_kernel = 0;
	attr.sample_id_all = 1;
	return attr;
}

/*
 * To save time the kernel swaps the inherited events of related tasks, but a uprobe still goes by
 * the first owner, and is taken from the wrong process at an exit. Since Linux 6.12, an event whose
 * samples would hold counts stops the swapping.
 */
static bool pins_events(const struct taps *taps)
{
	return taps->probes->points.len && !taps->lacks_inherited_read;
}

static struct tap changes_tap(const struct taps *taps, enum tap_role role)
{
	struct perf_event_attr attr = common_attr(taps, PERF_TYPE_SOFTWARE, PERF_COUNT_SW_DUMMY);

	attr.exclude_kernel = attr.mmap = attr.mmap2 = 1;
	attr.comm = attr.comm_exec = attr.task = role == TAP_TASKS;
	attr.build_id = role == TAP_BUILD_IDS;
	if (pins_events(taps))
		attr.sample_type |= PERF_SAMPLE_READ;
	return (struct tap){ .role = role, .attr = attr };
}

static void ask_for_stacks(struct perf_event_attr *attr, enum call_graph mode, size_t stack_bytes)
{
	long most_frames;

	if (mode == CALL_GRAPH_NONE || !arch_of_host(sizeof(long)))
		return;
	attr->sample_type |= PERF_SAMPLE_CALLCHAIN | PERF_SAMPLE_REGS_USER | PERF_SAMPLE_STACK_USER;
	attr->exclude_callchain_kernel = attr->exclude_kernel;
	attr->exclude_callchain_user = mode != CALL_GRAPH_FP;
	attr->sample_regs_user = arch_of_host(sizeof(long))->perf_mask;
	attr->sample_stack_user = stack_bytes;
	if (read_number("/proc/sys/kernel/perf_event_max_stack", &most_frames))
		attr->sample_max_stack = MIN(most_frames, UINT16_MAX);
}

static struct tap samples_tap(const struct taps *taps, const struct event *event)
{
	const struct sampling *sampling = taps->sampling;
	struct perf_event_attr attr = common_attr(taps, event->kind->type, event->kind->config);

	attr.exclude_kernel = event->no_kernel || (taps->is_kernel_denied && !event->no_user);
	attr.exclude_user = event->no_user;
	/* A CPU with nothing to do would otherwise fill the profile. */
	attr.exclude_idle = event->kind->counts_time && target_is_wide(&sampling->target);
	attr.sample_period = sampling->period;
	if (!sampling->period && event->kind->counts_time) {
		attr.sample_period = NS_PER_SECOND / sampling->frequency;
	} else if (!sampling->period) {
		attr.freq = 1;
		/* The kernel lowers its limit by itself, which may be between two runs. */
		attr.sample_freq = MIN(sampling->frequency, taps_most_frequency());
		attr.sample_type |= PERF_SAMPLE_PERIOD;
	}
	ask_for_stacks(&attr, sampling->call_graph, plan_dump(taps));
	return (struct tap){ .role = TAP_SAMPLES,
			     .attr = attr,
			     .event = event - sampling->events.at };
}

/* With the period in it, a tracepoint that counts more than one is still one sample. */
static struct tap probe_tap(const struct taps *taps, const struct kernel_event *probe)
{
	struct perf_event_attr attr = common_attr(taps, PERF_TYPE_TRACEPOINT, probe->id);

	attr.sample_period = 1;
	attr.sample_type |= PERF_SAMPLE_PERIOD | PERF_SAMPLE_RAW;
	if (probe->takes_stack)
		ask_for_stacks(&attr, taps->sampling->call_graph ?: CALL_GRAPH_DWARF,
			       MIN(wanted_dump(taps->sampling) ?: BURST_DUMP, BURST_DUMP));
	return (struct tap){ .role = TAP_PROBE, .attr = attr, .probe = probe };
}

/* A switch happens in the kernel, so without that there are only its records, and no samples. */
static struct tap switches_tap(const struct taps *taps)
{
	const struct sampling *sampling = taps->sampling;
	struct perf_event_attr attr =
		common_attr(taps, PERF_TYPE_SOFTWARE, PERF_COUNT_SW_CONTEXT_SWITCHES);

	attr.context_switch = 1;
	attr.exclude_kernel = taps->is_kernel_denied;
	attr.sample_period = 1;
	if (!attr.exclude_kernel)
		ask_for_stacks(&attr, sampling->call_graph,
			       sampling->stack_bytes ? plan_dump(taps) :
						       MIN(plan_dump(taps), BURST_DUMP));
	return (struct tap){ .role = TAP_SWITCHES, .attr = attr, .event = sampling->events.len };
}

bool taps_plan(struct taps *taps, size_t cpus)
{
	const struct sampling *sampling = taps->sampling;

	taps->ring_size = taps->ring_size ?: plan_ring(taps, cpus);
	taps->changes_size = taps->changes_size ?: plan_changes_ring(taps, cpus);
	taps->len = 0;
	if (!vec_push(taps, changes_tap(taps, TAP_TASKS)) ||
	    (!taps->lacks_build_id && !vec_push(taps, changes_tap(taps, TAP_BUILD_IDS))))
		return false;
	vec_each (event, &sampling->events)
		if (!vec_push(taps, samples_tap(taps, event)))
			return false;
	vec_each (probe, &taps->probes->kernel_events)
		if (!vec_push(taps, probe_tap(taps, probe)))
			return false;
	return !sampling->off_cpu || vec_push(taps, switches_tap(taps));
}
