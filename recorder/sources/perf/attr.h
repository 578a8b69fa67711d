/* What the kernel is asked for: the attributes of each event, and the size of the rings. */
#pragma once

#include <linux/perf_event.h>

#include "recorder/sources/source.h"

#define SMALLEST_CHANGES_RING (128 * KIB)
#define SMALLEST_RING (64 * KIB)

enum tap_role {
	/* These two go into the ring of changes. */
	TAP_TASKS,
	TAP_BUILD_IDS, /* repeats each mapping, with a build-id in place of the inode */
	TAP_SAMPLES,
	TAP_PROBE,
	TAP_SWITCHES, /* on and off a CPU, with a stack for each switch off if that is allowed */
};

/* An event of the kernel's, which is opened for each CPU and each thread that is watched. */
struct tap {
	enum tap_role role;
	struct perf_event_attr attr;
	uint32_t event; /* in the trace, for all roles but TAP_PROBE */
	const struct kernel_event *probe;
};

static inline bool tap_is_of_changes(const struct tap *tap)
{
	return tap->role <= TAP_BUILD_IDS;
}

struct taps {
	const struct sampling *sampling;
	const struct probe_plan *probes;
	struct tap *at; /* TAP_TASKS first, then in the order of their roles */
	size_t len, cap;

	/* What is learned of the kernel, and holds for later runs. */
	size_t ring_size, changes_size;
	bool is_kernel_denied, lacks_inherited_read, lacks_lost_count, lacks_build_id;
};

/* Makes the list anew, from what has been learned. False when out of memory. */
bool taps_plan(struct taps *taps, size_t cpus);
/* For an event that only holds a ring. It wakes us when the ring has that many bytes. */
struct perf_event_attr ring_holder_attr(uint32_t watermark);
uint32_t taps_watermark(const struct taps *taps);
/* In Hz, as kernel.perf_event_max_sample_rate is now. */
uint64_t taps_most_frequency(void);
