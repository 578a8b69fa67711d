#include "recorder/sources/perf/events.h"

#include <errno.h>
#include <inttypes.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include "recorder/sources/perf/ring.h"

#define PARANOID "/proc/sys/kernel/perf_event_paranoid"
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
/* For a few tenths of a second of switches that have no stacks. */
#define SWITCHES_RING (4 * MIB)

int perf_event_open(struct perf_event_attr attr, pid_t pid, int cpu, unsigned long flags)
{
	return (int)syscall(SYS_perf_event_open, &attr, pid, cpu, -1, flags | PERF_FLAG_FD_CLOEXEC);
}

uint64_t perf_max_sample_rate(void)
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

size_t perf_wait_dump(const struct sampling *sampling)
{
	return MIN(wanted_dump(sampling), sampling->stack_bytes ? LARGEST_DUMP : BURST_DUMP);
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

static size_t plan_ring(const struct perf_events *events, size_t cpus)
{
	const struct sampling *sampling = events->sampling;
	uint64_t allowed = MIN(ring_allowance(cpus), LARGEST_RING);
	uint64_t samples =
		MAX(total_rate(sampling) * WANTED_MS / 1000, (uint64_t)2 * FEWEST_SAMPLES);
	uint64_t wanted = MAX(samples * (wanted_dump(sampling) + SAMPLE_OVERHEAD), 256 * KIB);
	size_t size = SMALLEST_RING;

	vec_each (probe, &events->probes->kernel_events)
		wanted = MAX(wanted, probe->takes_stack ? LARGEST_RING : PROBES_RING);
	if (sampling->off_cpu)
		wanted = MAX(wanted, events->switch_program < 0 ? LARGEST_RING : SWITCHES_RING);
	while (size < wanted && 2 * size <= allowed)
		size *= 2;
	return size;
}

/* Thousands of threads may end at once, or libraries be loaded. It gets what the samples leave. */
static size_t plan_changes_ring(const struct perf_events *events, size_t cpus)
{
	uint64_t allowed = ring_allowance(cpus) + SMALLEST_CHANGES_RING;
	size_t size = SMALLEST_CHANGES_RING;

	while (size < LARGEST_CHANGES_RING && events->ring_size + 2 * size <= allowed)
		size *= 2;
	return size;
}

static size_t plan_dump(const struct perf_events *events)
{
	const struct sampling *sampling = events->sampling;
	uint64_t samples = total_rate(sampling) * NEEDED_MS / 1000;
	uint64_t room = events->ring_size / MAX(samples, FEWEST_SAMPLES);

	if (sampling->stack_bytes)
		room = events->ring_size / 2;
	return MIN(wanted_dump(sampling), MAX(room & ~7, FRAME_POINTER_DUMP));
}

uint32_t perf_events_watermark(const struct perf_events *events)
{
	bool has_bursts = events->probes->kernel_events.len || events->sampling->off_cpu;

	return events->ring_size / (has_bursts ? 16 : 4);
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

static struct perf_event_attr common_attr(const struct perf_events *events, uint32_t type,
					  uint64_t config)
{
	struct perf_event_attr attr = ring_holder_attr(0);

	attr.type = type;
	attr.config = config;
	attr.sample_type = COMMON_SAMPLE_TYPE;
	attr.read_format = events->lacks_lost_count ? 0 : FORMAT_LOST;
	attr.disabled = attr.enable_on_exec = target_is_command(&events->sampling->target);
	attr.inherit = !target_is_wide(&events->sampling->target);
	attr.exclude_kernel = 0;
	attr.sample_id_all = 1;
	return attr;
}

/*
 * To save time the kernel swaps the inherited events of related tasks, but a uprobe still goes by
 * the first owner, and is taken from the wrong process at an exit. Since Linux 6.12, an event whose
 * samples would hold counts stops the swapping.
 */
static bool pins_events(const struct perf_events *events)
{
	return events->probes->points.len && !events->lacks_inherited_read;
}

static struct perf_event changes_event(const struct perf_events *events, enum perf_event_role role)
{
	struct perf_event_attr attr = common_attr(events, PERF_TYPE_SOFTWARE, PERF_COUNT_SW_DUMMY);

	attr.exclude_kernel = attr.mmap = attr.mmap2 = 1;
	attr.comm = attr.comm_exec = attr.task = role == ROLE_TASKS;
	attr.build_id = role == ROLE_BUILD_IDS;
	if (pins_events(events))
		attr.sample_type |= PERF_SAMPLE_READ;
	return (struct perf_event){ .role = role, .attr = attr };
}

static void ask_for_stacks(struct perf_event_attr *attr, enum call_graph mode, size_t stack_bytes)
{
	long most_frames;

	if (mode == CALL_GRAPH_NONE || !arch_of_host(sizeof(long)))
		return;
	attr->sample_type |= PERF_SAMPLE_CALLCHAIN | PERF_SAMPLE_REGS_USER | PERF_SAMPLE_STACK_USER;
	attr->exclude_callchain_kernel = attr->exclude_kernel;
	attr->sample_regs_user = arch_of_host(sizeof(long))->perf_mask | 1 << PERF_X86_FLAGS;
	attr->sample_stack_user = stack_bytes;
	if (read_number("/proc/sys/kernel/perf_event_max_stack", &most_frames))
		attr->sample_max_stack = MIN(most_frames, UINT16_MAX);
}

static struct perf_event samples_event(const struct perf_events *events, const struct event *event)
{
	const struct sampling *sampling = events->sampling;
	struct perf_event_attr attr = common_attr(events, event->kind->type, event->kind->config);

	attr.exclude_kernel = event->no_kernel || (events->is_kernel_denied && !event->no_user);
	attr.exclude_user = event->no_user;
	/* A CPU with nothing to do would otherwise fill the profile. */
	attr.exclude_idle = event->kind->counts_time && target_is_wide(&sampling->target);
	attr.sample_period = sampling->period;
	if (!sampling->period && event->kind->counts_time) {
		attr.sample_period = NS_PER_SECOND / sampling->frequency;
	} else if (!sampling->period) {
		attr.freq = 1;
		/* The kernel lowers its limit by itself, which may be between two runs. */
		attr.sample_freq = MIN(sampling->frequency, perf_max_sample_rate());
		attr.sample_type |= PERF_SAMPLE_PERIOD;
	}
	ask_for_stacks(&attr, sampling->call_graph, plan_dump(events));
	return (struct perf_event){ .role = ROLE_SAMPLES,
				    .attr = attr,
				    .id = event - sampling->events.at };
}

/* With the period in it, a tracepoint that counts more than one is still one sample. */
static struct perf_event probe_event(const struct perf_events *events,
				     const struct kernel_event *probe)
{
	struct perf_event_attr attr = common_attr(events, PERF_TYPE_TRACEPOINT, probe->id);

	attr.sample_period = 1;
	attr.sample_type |= PERF_SAMPLE_PERIOD | PERF_SAMPLE_RAW;
	if (probe->takes_stack)
		ask_for_stacks(&attr, events->sampling->call_graph ?: CALL_GRAPH_DWARF,
			       MIN(wanted_dump(events->sampling) ?: BURST_DUMP, BURST_DUMP));
	return (struct perf_event){ .role = ROLE_PROBE, .attr = attr, .probe = probe };
}

/* A switch happens in the kernel, so without that there are only its records, and no samples. */
static struct perf_event switches_event(const struct perf_events *events)
{
	const struct sampling *sampling = events->sampling;
	struct perf_event_attr attr =
		common_attr(events, PERF_TYPE_SOFTWARE, PERF_COUNT_SW_CONTEXT_SWITCHES);

	attr.context_switch = 1;
	attr.exclude_kernel = events->is_kernel_denied;
	attr.sample_period = 1;
	if (!attr.exclude_kernel && events->switch_program < 0)
		ask_for_stacks(&attr, sampling->call_graph,
			       MIN(plan_dump(events), perf_wait_dump(sampling)));
	return (struct perf_event){ .role = ROLE_SWITCHES,
				    .attr = attr,
				    .id = sampling_wait_event(sampling, STATE_BLOCKED) };
}

bool perf_events_plan(struct perf_events *events, size_t cpus)
{
	const struct sampling *sampling = events->sampling;

	events->ring_size = events->ring_size ?: plan_ring(events, cpus);
	events->changes_size = events->changes_size ?: plan_changes_ring(events, cpus);
	events->len = 0;
	if (!vec_push(events, changes_event(events, ROLE_TASKS)) ||
	    (!events->lacks_build_id && !vec_push(events, changes_event(events, ROLE_BUILD_IDS))))
		return false;
	vec_each (event, &sampling->events)
		if (!vec_push(events, samples_event(events, event)))
			return false;
	vec_each (probe, &events->probes->kernel_events)
		if (!vec_push(events, probe_event(events, probe)))
			return false;
	return !sampling->off_cpu || vec_push(events, switches_event(events));
}

bool perf_check_sampling(const struct sampling *sampling, struct error *err)
{
	/* The kernel's timer would stretch a shorter period without saying so. */
	const uint64_t shortest_ns = 10000;
	uint64_t most = perf_max_sample_rate();

	if (sampling->call_graph != CALL_GRAPH_NONE && !arch_of_host(sizeof(long)))
		return fail(err, "tr cannot unwind on this architecture; use --call-graph none");
	if (sampling->events.len && !sampling->period && sampling->frequency > most)
		return fail(err,
			    "the frequency is over kernel.perf_event_max_sample_rate, %" PRIu64
			    " Hz",
			    most);
	vec_each (event, &sampling->events)
		if (event->kind->counts_time &&
		    (sampling->period ?: NS_PER_SECOND / sampling->frequency) < shortest_ns)
			return fail(err,
				    "%s counts nanoseconds, and its period must be 10000 or more",
				    event->name);
	return true;
}

static bool describe_sampled(const struct sampling *sampling, const struct perf_event *event,
			     struct pipeline *pipeline, const struct listener *listener,
			     struct error *err)
{
	const struct event *sampled = &sampling->events.at[event->id];
	const struct perf_event_attr *attr = &event->attr;
	bool is_denied = attr->exclude_kernel && !sampled->no_kernel;
	struct event_record record = { .id = event->id,
				       .name = sampled->name,
				       .unit = sampled->kind->counts_time ? UNIT_NS : UNIT_COUNT,
				       .period = attr->freq ? 0 : attr->sample_period,
				       .frequency = sampling->period ? 0 : sampling->frequency,
				       .flags = (attr->exclude_kernel ? EVENT_NO_KERNEL : 0) |
						(attr->exclude_user ? EVENT_NO_USER : 0) |
						(is_denied ? EVENT_KERNEL_DENIED : 0),
				       .stack_bytes = attr->sample_stack_user };

	if (perf_event_is_clock(event))
		attributes_put(&record.attributes, ATTRIBUTE_SAMPLER, SAMPLER_PERF);
	if (attr->exclude_kernel && sampled->kind->is_kernel_only)
		tell_warning(listener,
			     "%s happens only in the kernel, which is not being sampled%s",
			     sampled->name, is_denied ? "; that takes root" : "");
	return sampling_define_event(sampling, &pipeline->sink, record, err);
}

static bool describe_waits(const struct perf_events *events, const struct perf_event *event,
			   struct pipeline *pipeline, const struct listener *listener,
			   struct error *err)
{
	const char *lack =
		!event->attr.exclude_kernel ?
			NULL :
			"without root, the stacks of blocked threads are sampled and have no kernel frames, and a thread that is preempted has no native stack";

	if (lack)
		tell_note(listener, "%s", lack);
	return sampling_define_waits(events->sampling, &pipeline->sink,
				     events->switch_program < 0 ? event->attr.sample_stack_user :
								  perf_wait_dump(events->sampling),
				     err) &&
	       (!lack || (pipeline_caveat(pipeline, OFF_CPU_EVENT, lack, err) &&
			  pipeline_caveat(pipeline, CPU_WAIT_EVENT, lack, err)));
}

bool perf_events_describe(const struct perf_events *events, struct pipeline *pipeline,
			  const struct listener *listener, struct error *err)
{
	if (!pipeline_stream(pipeline, 0, "perf", err))
		return false;
	vec_each (event, events) {
		if (event->role == ROLE_SAMPLES &&
		    !describe_sampled(events->sampling, event, pipeline, listener, err))
			return false;
		if (event->role == ROLE_SWITCHES &&
		    !describe_waits(events, event, pipeline, listener, err))
			return false;
	}
	return true;
}

static void explain_denial(int error, const struct event *event, struct error *err)
{
	long paranoid = 0;

	read_number(PARANOID, &paranoid);
	if (event && event->no_user && paranoid > 1)
		error_set(
			err,
			"%s samples the kernel, which kernel.perf_event_paranoid=%ld forbids; run as "
			"root, or after 'sudo sysctl kernel.perf_event_paranoid=1'",
			event->name, paranoid);
	else if (error == EACCES && paranoid > 2)
		error_set(
			err,
			"kernel.perf_event_paranoid=%ld forbids perf events; run as root, or after "
			"'sudo sysctl kernel.perf_event_paranoid=2'",
			paranoid);
	else if (prctl(PR_GET_SECCOMP) > 0)
		error_set(
			err,
			"perf_event_open is refused (%s), probably by the seccomp filter that this "
			"process runs under; start a container with '--cap-add PERFMON', or allow "
			"that call in its profile",
			strerror(error));
	else if (error == ENOSYS)
		error_set(err, "this kernel has no perf_event_open; it needs CONFIG_PERF_EVENTS");
	else if (error != EACCES && error != EPERM)
		error_set(err, "this kernel or sandbox has no perf events (perf_event_open: %s)",
			  strerror(error));
	else
		error_set(
			err,
			"perf_event_open is refused (%s) although kernel.perf_event_paranoid=%ld; "
			"a security module may forbid it, so try as root",
			strerror(error), paranoid);
}

static bool is_denial(int error)
{
	return error == EACCES || error == EPERM || error == ENOSYS;
}

bool perf_is_allowed(struct error *err)
{
	/*
	 * A thread that cannot exist: permission is checked before it is looked for, and no event
	 * is made, which for the first on a machine takes many milliseconds. Sandboxes and
	 * emulators each have an error of their own, such as gVisor's ENODEV.
	 */
	if (perf_event_open(ring_holder_attr(0), INT_MAX, -1, 0) >= 0 || errno == ESRCH ||
	    errno == EMFILE)
		return true;
	explain_denial(errno, NULL, err);
	return false;
}

void perf_explain_refusal(int error, const struct event *event, struct error *err)
{
	/* An event is opened after others that worked, so the call itself is there. */
	if (event && error == ENOSYS)
		error_set(err, "this kernel cannot copy stacks for %s; use --call-graph none",
			  event->name);
	else if (event && error == EBUSY)
		error_set(err, "cannot open %s: another program has sole use of the counters",
			  event->name);
	else if (is_denial(error))
		explain_denial(error, event, err);
	else if (event && event->kind->type != PERF_TYPE_SOFTWARE &&
		 (error == ENOENT || error == EOPNOTSUPP || error == ENODEV || error == EINVAL))
		error_set(
			err,
			"this machine has no hardware counter that can sample %s (virtual machines "
			"often have none); use cpu-clock, the default",
			event->name);
	else
		error_set(err, "cannot open %s: %s", event ? event->name : "the kernel's events",
			  strerror(error));
}
