#include "recorder/usage.h"

/* A target may end at any moment, and its CPU times go with it. */
#define POLL_TARGET_NS (200 * NS_PER_MS)

/* The numbers on the first line of /proc/stat. */
enum {
	USER,
	NICE,
	SYSTEM,
	IDLE,
	IO_WAIT,
	IRQ,
	SOFT_IRQ,
	STEAL,
	FIELDS
};

struct usage_reading usage_read(uint64_t counted_ns)
{
	AUTO(buffer_free) struct buffer text = {};
	uint64_t tick = NS_PER_SECOND / sysconf(_SC_CLK_TCK), ns[FIELDS] = {};
	const char *at = read_file("/proc/stat", &text) ? strchr(buffer_text(&text), ' ') : NULL;

	for (size_t i = 0; at && i < FIELDS; i++) {
		char *end;

		ns[i] = strtoull(at, &end, 10) * tick;
		at = end;
	}
	return (struct usage_reading){
		.counted_ns = counted_ns,
		.busy_ns = ns[USER] + ns[NICE] + ns[SYSTEM] + ns[IRQ] + ns[SOFT_IRQ],
		.stolen_ns = ns[STEAL],
	};
}

static uint64_t beyond(uint64_t value, uint64_t base)
{
	return value - MIN(value, base);
}

/*
 * The kernel counts stolen time by CPU, and not by task. Most leave it out of a task's own time, so
 * that it shows as the clock's excess; otherwise the run has its share of the machine's.
 * `is_exact` says that the user and system time are from a wait, and not from ticks or unknown.
 */
static void settle(struct cpu_time *time, bool is_exact, struct usage_reading from,
		   struct usage_reading to)
{
	uint64_t counted_ns = to.counted_ns - from.counted_ns;
	uint64_t stolen = beyond(to.stolen_ns, from.stolen_ns);
	uint64_t spent = time->user_ns + time->system_ns, own = MAX(spent, counted_ns);
	uint64_t busy = MAX(beyond(to.busy_ns, from.busy_ns), own + 1);
	uint64_t share = (uint64_t)((double)stolen * (double)own / (double)busy);

	time->stolen_ns = is_exact ? MAX(MIN(beyond(counted_ns, spent), stolen), share) : share;
	time->total_ns = beyond(counted_ns, time->stolen_ns);
	if (is_exact || !counted_ns)
		time->total_ns = MAX(time->total_ns, spent);
}

void usage_follow_target(struct run_usage *usage, const struct record_target *target)
{
	if (target_cpu_times(target, &usage->first_times))
		usage->target = target;
	usage->last_times = usage->first_times;
}

void usage_poll_target(struct run_usage *usage, bool is_last)
{
	struct cpu_times times;

	if (!usage->target || (!is_last && monotonic_ns() - usage->polled_at < POLL_TARGET_NS))
		return;
	usage->polled_at = monotonic_ns();
	if (target_cpu_times(usage->target, &times))
		usage->last_times = times;
}

static uint64_t timeval_ns(struct timeval time)
{
	return time.tv_sec * NS_PER_SECOND + time.tv_usec * UINT64_C(1000);
}

struct cpu_time usage_of_run(const struct run_usage *usage, const struct rusage *waited,
			     struct usage_reading now)
{
	struct cpu_time time = { .user_ns = usage->last_times.user_ns - usage->first_times.user_ns,
				 .system_ns = usage->last_times.system_ns -
					      usage->first_times.system_ns };

	if (waited)
		time = (struct cpu_time){ .user_ns = timeval_ns(waited->ru_utime),
					  .system_ns = timeval_ns(waited->ru_stime) };
	settle(&time, waited, usage->at_start, now);
	return time;
}

struct cpu_time usage_of_file(struct run_usage *usage, struct usage_reading now)
{
	struct cpu_time time = {};

	settle(&time, false, usage->at_file_start, now);
	usage->at_file_start = now;
	return time;
}
