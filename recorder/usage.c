#include "recorder/usage.h"

#include "base/io.h"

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
 */
void usage_settle(struct cpu_time *time, bool is_exact, struct usage_reading from,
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
