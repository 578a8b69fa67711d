/*
 * Root's view of the scheduler, as three BPF programs. One chooses the switches at which the kernel
 * is to copy a stack, one tells who ended those waits and all long ones, and one follows forks.
 * They pass over every thread that is not being recorded.
 *
 * Up to 4,000 switches a second all are chosen. Beyond that, a spacing grows until that rate holds,
 * and a switch has the chance `gap / spacing`, where the gap is the time since the thread last left
 * its CPU at the same place. So a rare wait is still seen each time, beside a frequent one.
 */
#pragma once

#include "base/error.h"
#include "recorder/core/capture.h"
#include "recorder/sources/waits/blocked_call.h"

/* The end of a wait is told anyway if that was as long as this, and as the spacing. */
#define LONG_WAIT_NS (5 * NS_PER_MS)

struct wake_up {
	struct blocked_call call; /* that it ends */
	double chance;		  /* that this was to be told */
	uint64_t spacing;
	/* Its tid is 0 if it is not being recorded, and it then has only the kernel's frames. */
	struct capture waker;
	const char *comm;
};

/* `command` is the process that is about to exec, if any. NULL, and why, where it is not allowed.
 */
struct wake_probe *wake_probe_new(pid_t command, struct error *err);
void wake_probe_free(struct wake_probe *probe);
/* The program for each event that samples switches. */
int wake_probe_filter(const struct wake_probe *probe);
/* Takes the next wake-up, unless that is later. It lasts until the next call. */
bool wake_probe_take(struct wake_probe *probe, uint64_t until, struct wake_up *wake);
