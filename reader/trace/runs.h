/* A trace's runs, and the recordings and hosts that they are from. */
#pragma once

#include "reader/trace/trace.h"

/* Less than this between two pieces is only the time that it took to change files. */
#define LEAST_HOLE_NS (10 * NS_PER_MS)

/* These take in a record, and are false when out of memory. */
bool trace_keep_run(struct trace *trace, const struct record *record);
bool trace_keep_usage(struct trace *trace, const struct usage_record *usage);
bool trace_keep_origin(struct trace *trace, struct record record);
/* Works out what only the whole trace shows. */
void trace_settle_runs(struct trace *trace);

/* Pooled, so that equal names are one pointer. */
static inline const char *trace_host_of(const struct trace *trace, uint64_t run)
{
	return run < trace->runs.len && trace->runs.at[run].host ? trace->runs.at[run].host :
								   trace->host.name;
}

/* The run that a dated record belongs to. */
uint64_t trace_run_at(const struct trace *trace, uint64_t origin, uint64_t time);
/* Appends the names of the hosts, with commas, or as many as a line has room for. */
void trace_list_hosts(const struct trace *trace, struct buffer *out);
/* The time within runs that lies between their pieces, as when a rotated file was left out. */
uint64_t trace_missing_ns(const struct trace *trace);
/* Of a run, the times that the trace covers. A run may have several such pieces. */
struct time_span run_piece(const struct trace_run *run, const struct origin_record *origin);

/* The flags of an event, without those that come from the other runs of a merged trace. */
static inline uint64_t run_event_flags(const struct trace_run *run, const struct trace_event *event)
{
	return event->record.flags & ~run->lacks_flags;
}

static inline bool origin_has_run(const struct origin_record *origin, uint64_t run)
{
	return run >= origin->first_run && run - origin->first_run < origin->runs;
}

/* The trace as an origin of another. One that was merged has its own instead. */
struct origin_record trace_as_origin(const struct trace *trace);
/* Whether they are from one recording, of which rotation makes several files. */
bool origins_are_kin(const struct origin_record *a, const struct origin_record *b);
bool traces_are_kin(const struct trace *a, const struct trace *b);
