/*
 * What every source of events feeds. It is four stages, which know nothing of those after them:
 *
 *   timeline.h  orders by time what came early, and follows the triggers
 *   tasks.h     keeps the threads and their address spaces as they are at the time reached
 *   unwinder.h  walks a captured stack through an address space
 *   sink.h      writes the trace
 *
 * Allocations pass through ledger.h on their way to the sink, and waits through cause_book.h.
 *
 * Mappings and changes to tasks may come early and in any order, and take effect at their time.
 * Captures must come in order, after all changes that precede them. A source that cannot keep that
 * order needs only the timeline and the sink.
 */
#pragma once

#include "recorder/core/cause_book.h"
#include "recorder/core/sink.h"
#include "recorder/core/timeline.h"
#include "recorder/core/unwinder.h"

struct pipeline {
	struct objects objects;
	struct timeline timeline;
	struct tasks tasks;
	struct capture_unwinder unwinder;
	struct sink sink;
	struct ledger ledger;
	struct cause_book causes;
	struct kept_stack stack; /* of the sample that is being written */
	uint64_t new_object_at;
};

/*
 * It does not take over `fd`. Mappings and captures need `objects.host`, which is set by
 * local_host_attach() or by an importer. NULL when out of memory.
 */
struct pipeline *pipeline_new(int fd);
void pipeline_free(struct pipeline *pipeline);

/* As sink_record(). The end of a run also ends its tasks, after all that waited for its time. */
bool pipeline_record(struct pipeline *pipeline, const struct record *record, struct error *err);

/* Defines a stream whose payloads are in this machine's own form. */
bool pipeline_stream(struct pipeline *pipeline, uint32_t id, const char *source, struct error *err);

static inline bool pipeline_caveat(struct pipeline *pipeline, const char *event, const char *text,
				   struct error *err)
{
	return sink_caveat(&pipeline->sink, event, text, err);
}

/* Opens the file at once, before it can be replaced. */
bool pipeline_map(struct pipeline *pipeline, const struct mapping *mapping, struct error *err);
/* For the host: a part of the mapping that it was just told of is of another object. */
bool pipeline_map_part(struct pipeline *pipeline, const struct mapping *whole, struct region part,
		       struct error *err);
/* Any change but a mapping. */
bool pipeline_change(struct pipeline *pipeline, const struct change *change, struct error *err);
/* Takes a thread that was running before the recording, and its mappings, from the host. */
bool pipeline_adopt(struct pipeline *pipeline, uint32_t pid, uint32_t tid, struct error *err);

/* Also for a wait, from a source that has its stack and its length at once. */
bool pipeline_sample(struct pipeline *pipeline, const struct capture *capture, struct error *err);
/* The same for a source other than the first, whose samples are copied and wait for their time. */
bool pipeline_defer_sample(struct pipeline *pipeline, struct capture *capture, struct error *err);
/*
 * For the hit of a probe. It acts on the trigger, if there is one, and takes the stack. The
 * thread's name is NULL if the hit is not to be recorded.
 */
bool pipeline_admit(struct pipeline *pipeline, const struct capture *capture, unsigned trigger,
		    struct thread_record *thread, struct error *err);

/* Most off-CPU intervals have their stack at one end, and their length at the other. */
bool pipeline_unwind(struct pipeline *pipeline, const struct capture *capture,
		     struct kept_stack *stack, struct error *err);
/* `recorded` is that time on a clock which stands still while triggers have the recording off. */
bool pipeline_reach(struct pipeline *pipeline, uint64_t time, uint64_t *recorded,
		    struct error *err);
bool pipeline_interval(struct pipeline *pipeline, const struct capture *who,
		       const struct kept_stack *stack, struct error *err);

/* What a thread was called at some time. */
struct thread_names {
	const char *comm, *command;
};

static inline struct thread_names thread_names(const struct thread *thread)
{
	return (struct thread_names){ .comm = thread->comm, .command = thread->process->command };
}

/* For a sample whose stack was unwound earlier. Its thread may have ended. */
bool pipeline_put(struct pipeline *pipeline, const struct capture *who, struct thread_names names,
		  const struct kept_stack *stack, struct error *err);

/* Says that all up to `time` has been given, and writes out what has waited long enough. */
bool pipeline_advance(struct pipeline *pipeline, uint64_t time, struct error *err);
/* Says again what is live, if the sink has begun another trace. */
bool pipeline_restate(struct pipeline *pipeline, struct error *err);
/* How long it may be left before the next such call. */
int pipeline_patience_ms(const struct pipeline *pipeline);
