/* The kernel's tracing file system: its tracepoints, and the probes that we define in it. */
#pragma once

#include "probe/site.h"

struct tracefs {
	int fd; /* its root; -1 until it is opened */
	char group[64];
	bool has_defined;
	pid_t sweeper; /* a process that removes our probes if we are killed; 0 if there is none */
	int lifeline;  /* the pipe whose end it waits for */
};

#define TRACEFS_INIT ((struct tracefs){ .fd = -1 })

/* Finds it, or mounts it where nobody else can see. Does nothing the second time. */
bool tracefs_open(struct tracefs *tracefs, struct error *err);
/* Removes our probes, whose perf events must have been closed. */
void tracefs_close(struct tracefs *tracefs);
struct path tracefs_path(const struct tracefs *tracefs, const char *name);

/* Appends "SYSTEM:NAME" for the kernel's own tracepoints that match. False when out of memory. */
bool tracefs_find(const struct tracefs *tracefs, const char *system, const char *name,
		  struct arena *arena, struct strings *out);

/* Adds a site to the event of that number in our group. `site` is the line from the place on. */
bool tracefs_define(struct tracefs *tracefs, enum probe_kind kind, unsigned number,
		    const char *site, struct error *err);
/* The folder of such an event, below "events". */
struct path tracefs_own_event(const struct tracefs *tracefs, unsigned number);

/*
 * Takes the line of our next kprobe off the text of kprobe_profile, where they are in the order of
 * their definition. `misses` are the hits that the kernel had to pass over, in any process.
 */
bool tracefs_next_kprobe(const struct tracefs *tracefs, char **profile, unsigned *number,
			 uint64_t *misses);
