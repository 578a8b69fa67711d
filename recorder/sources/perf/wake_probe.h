/*
 * Root's view of the scheduler, as three BPF programs. One chooses switches and copies their
 * stacks, one tells who ended those waits and all long ones, and one follows forks. They pass over
 * every thread that is not being recorded. The stacks are not left to the perf event, as that would
 * unwind the kernel's at each switch before it asked whether to.
 *
 * Up to 4,000 switches a second all are chosen. Beyond that, a spacing grows until 2,000 to 4,000
 * are, and a switch has the chance `gap / spacing`, where the gap is the time since the thread last
 * left its CPU at the same place. So a rare wait is still seen each time, beside a frequent one.
 */
#pragma once

#include "base/error.h"
#include "recorder/core/capture.h"
#include "recorder/sources/waits/blocked_call.h"

/* The end of a wait is told anyway if that was as long as this, and as the spacing. */
#define LONG_WAIT_NS (5 * NS_PER_MS)

enum probed_kind {
	PROBED_SWITCH, /* a thread is leaving its CPU */
	PROBED_PLACE,  /* the same with no stack, and only if it was elsewhere the last time */
	PROBED_WAKING,
};

struct probe_report {
	enum probed_kind kind;
	/* A waker that is not being recorded has the tid 0, and only the kernel's frames. */
	struct capture thread;
	const char *comm;
	/* The rest is of the wait that begins or ends. */
	uint64_t place; /* a hash of the address and the stack pointer */
	struct blocked_call call;
	double chance; /* that this was to be told */
	uint64_t spacing;
	uint64_t delay; /* of the wake-up, by the telling */
};

/* `command` is the process that is about to exec, if that is the target. NULL, and why, where it is
 * not allowed. */
struct wake_probe *wake_probe_new(const struct record_target *target, pid_t command,
				  size_t stack_bytes, struct error *err);
void wake_probe_free(struct wake_probe *probe);
/* The program for each event that counts switches. It lets no sample through. */
int wake_probe_program(const struct wake_probe *probe);
/* Takes the next report, unless that is later. It lasts until the next call. */
bool wake_probe_take(struct wake_probe *probe, uint64_t until, struct probe_report *report);
