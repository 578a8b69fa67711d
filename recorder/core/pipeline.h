/*
 * What every source of events feeds: it follows address spaces, identifies files, unwinds, and
 * writes the trace. Mappings and changes to tasks may come early and in any order, and take effect
 * at their time. Samples must come in order, after all changes that precede them.
 */
#pragma once

#include "format/cpu_time.h"
#include "recorder/core/deferred.h"
#include "recorder/core/stack.h"

struct pipeline;

/* Of the first event whose samples should add up to the CPU time. */
struct clock_tally {
	uint64_t event, flags, period; /* the period is 0 if there is none */
	uint64_t sampled_ns;	       /* with what was counted as lost */
	uint64_t counted_ns;
};

struct tally {
	uint64_t samples, stretches, marks, lost, cut;
	bool has_sampled_events, has_markers;
	uint64_t lost_changes, throttles;
	uint64_t bytes;
	uint64_t files; /* that are left of a rotation; else 0 */
	/* Where a single file ended up, or NULL. It lasts as long as the recorder. */
	const char *path;
	struct clock_tally clock;
	struct cpu_time cpu; /* of all runs, as far as it is known */
};

/* Borrows its arguments. With `copies` false, nothing is written in the store. */
struct pipeline *pipeline_new(int fd, const struct store *store, bool copies,
			      const struct listener *listener);
void pipeline_free(struct pipeline *pipeline);

/* A definition, a loss, a count, or the start or end of a run. */
bool pipeline_record(struct pipeline *pipeline, const struct record *record, struct error *err);
/* Puts into the trace what it lacks, for its readers. `event` is a name, or "" for all. */
bool pipeline_caveat(struct pipeline *pipeline, const char *event, const char *text,
		     struct error *err);
/* Opens the file at once, before it can be replaced. */
bool pipeline_map(struct pipeline *pipeline, const struct mapping *mapping, struct error *err);
/* Any change but a mapping. */
bool pipeline_change(struct pipeline *pipeline, const struct change *change, struct error *err);
bool pipeline_sample(struct pipeline *pipeline, const struct capture *capture, struct error *err);
/* The same for time off the CPU, from a source that has its stack and its length at once. */
bool pipeline_wait(struct pipeline *pipeline, const struct capture *capture, struct error *err);

/* Takes a thread that was running before the recording, and its mappings, from /proc. */
bool pipeline_adopt(struct pipeline *pipeline, uint32_t pid, uint32_t tid, struct error *err);

/* Time off the CPU has its stack at one end and its length at the other. These come in order. */
struct kept_stack {
	VEC(struct frame) frames;
	enum stack_end end;
};

bool pipeline_unwind(struct pipeline *pipeline, const struct capture *capture,
		     struct kept_stack *stack, struct error *err);
/* `recorded` is that time on a clock which stands still while triggers have the recording off. */
bool pipeline_reach(struct pipeline *pipeline, uint64_t time, uint64_t *recorded,
		    struct error *err);
bool pipeline_stretch(struct pipeline *pipeline, const struct capture *who,
		      const struct kept_stack *stack, struct error *err);

/* Marks come in batches, in any order. The batch has room for a block of that size. */
struct mark_batch *pipeline_begin_marks(struct pipeline *pipeline, size_t size, struct error *err);
bool pipeline_end_marks(struct pipeline *pipeline, const struct thread_record *thread,
			struct error *err);
/* Like changes, these two may come early: a mark's stack, and a marker that starts or stops
 * samples. */
bool pipeline_defer(struct pipeline *pipeline, const struct capture *capture, bool needs_on,
		    struct error *err);
/* The same for a hit. With `needs_on`, either is dropped if the recording is off at its time. */
bool pipeline_hold(struct pipeline *pipeline, uint64_t time, const struct held_mark *mark,
		   bool needs_on, struct error *err);
bool pipeline_switch(struct pipeline *pipeline, uint64_t time, bool is_on, struct error *err);
/*
 * For the hit of a probe, which comes in order as a sample does. It acts on the trigger, if there
 * is one, and takes the stack. The thread's name is NULL if the hit is not to be recorded.
 */
bool pipeline_admit(struct pipeline *pipeline, const struct capture *capture, unsigned trigger,
		    struct thread_record *thread, struct error *err);
/* While this is set, marks may still come that are older than the time that it has reached. */
void pipeline_set_behind(struct pipeline *pipeline, bool is_behind);

/* Says that all up to `time` has been given, and writes out what has waited long enough. */
bool pipeline_advance(struct pipeline *pipeline, uint64_t time, struct error *err);
/* How long the source may wait before it calls that again. */
int pipeline_patience_ms(const struct pipeline *pipeline);

/* A marker has asked for a new file; and whether one has since the last time. */
void pipeline_request_switch(struct pipeline *pipeline);
bool pipeline_take_switch_request(struct pipeline *pipeline);

enum cut_kind {
	CUT_QUICK,	  /* hashes and names that are not ready may come in the next */
	CUT_SETTLED,	  /* the trace has all that it needs */
	CUT_BETWEEN_RUNS, /* and its run ends there, and begins again in the next */
};

/* Finishes the trace, and goes on in another. */
bool pipeline_cut(struct pipeline *pipeline, int next_fd, enum cut_kind kind, struct error *err);
/* Whether the trace is about to have that size. It may flush to find out. */
bool pipeline_nears(struct pipeline *pipeline, uint64_t size, bool *is_near, struct error *err);
/* Once the trace nears that size the pipeline is full, and takes no more samples and marks. */
void pipeline_limit(struct pipeline *pipeline, uint64_t size);
bool pipeline_is_full(const struct pipeline *pipeline);

bool pipeline_flush(struct pipeline *pipeline, struct error *err);

/* For a source that sets `elsewhere`, and defines objects itself. */
struct objects *pipeline_objects(struct pipeline *pipeline);

/* Writes out all that there is, and leaves the trace unfinished. */
bool pipeline_settle(struct pipeline *pipeline, struct error *err);
bool pipeline_finish(struct pipeline *pipeline, struct error *err);
struct tally pipeline_tally(const struct pipeline *pipeline);
/* How many stacks have gone beyond their copies. */
uint64_t pipeline_overruns(const struct pipeline *pipeline);
