/*
 * The last stage: writes the trace, counts what goes into it, and sees that each segment has the
 * names that no file will supply later. Which file that is, and how large it may get, is for
 * recorder/output to say.
 */
#pragma once

#include "format/cpu_time.h"
#include "recorder/core/objects.h"

/* Of the first event whose samples should add up to the CPU time. */
struct clock_totals {
	uint64_t event, flags, period; /* the period is 0 if there is none */
	uint64_t samples, sampled_ns;  /* with what was counted as lost */
	uint64_t counted_ns;
};

struct record_totals {
	uint64_t samples, waits, allocations, marks, lost, cut;
	bool has_sampled_events, has_markers, has_heap;
	uint64_t lost_changes, throttles;
	struct clock_totals clock;
	/* The rest is filled in when the recording has ended. */
	uint64_t bytes;
	uint64_t files;	     /* that are left of a rotation; else 0 */
	const char *path;    /* where a single file ended up, or NULL; it is the recorder's */
	struct cpu_time cpu; /* of all runs, as far as it is known */
};

/* Of the kernel, its modules and the vdso. Only what was hit is written, once in each segment. */
struct embedded_names {
	uint32_t segment;
	struct map seen, written; /* sites, and starts of symbols, in this segment */
	VEC(struct embedded_site) pending;
	struct map symbolizers; /* by object */
};

struct sink {
	struct writer *writer;
	struct objects *objects;
	struct embedded_names names;
	struct record_totals totals;
	struct run_record run;
	uint64_t time, flushed_at;
	bool is_piped, is_restarted;
	uint64_t restated_size; /* of the trace, once it had said which blocks are live */
	uint64_t checkpoints_owed, checked_size;

	/* Sources set these. Marks may still come that are older than `time`; a trigger was hit. */
	bool is_behind, wants_new_file;
	bool has_causes; /* waits say why */
	/* The output may set these: it hears of each sample, batch and change, and can end them. */
	bool (*on_growth)(void *output, struct error *err);
	void *output;
	bool is_full;
};

/* False when out of memory. */
bool sink_open(struct sink *sink, int fd, struct objects *objects);
void sink_close(struct sink *sink);

/* A definition, a count, or the start or end of a run. */
bool sink_record(struct sink *sink, const struct record *record, struct error *err);
/* Does nothing if the count is 0. */
bool sink_loss(struct sink *sink, uint64_t time, struct loss_record loss, struct error *err);
/* Says, before the hits that follow, that some may be missing in that time. */
bool sink_gap(struct sink *sink, struct range gap, struct error *err);
/* Puts into the trace what it lacks, for its readers. `event` is a name, or "" for all. */
bool sink_caveat(struct sink *sink, const char *event, const char *text, struct error *err);
/* The record of a mapping or a task, which a full trace does without. */
bool sink_change(struct sink *sink, const struct record *record, struct error *err);
/* Each of its frames must have been noted or restated in this segment. */
bool sink_sample(struct sink *sink, const struct sample *sample, struct error *err);
/* Marks come in batches, in any order. The batch has room for a block of that size. */
struct mark_batch *sink_begin_marks(struct sink *sink, size_t size, struct error *err);
bool sink_end_marks(struct sink *sink, const struct thread_record *thread, struct error *err);

/* Has a copy of it kept, if it is a file. */
bool sink_note_file(struct sink *sink, struct object *object, struct error *err);
bool sink_note_rare_frame(struct sink *sink, struct object *object, const struct frame *frame,
			  struct error *err);
/* Sees to it that the frame can be named: by a copy of its file, or from the trace. */
static inline bool sink_note_frame(struct sink *sink, struct object *object,
				   const struct frame *frame, struct error *err)
{
	return (object->is_hit && !(object->record.flags & OBJECT_EMBEDDED)) ||
	       sink_note_rare_frame(sink, object, frame, err);
}

/* For a frame that was kept, and may have been noted in an earlier segment. */
bool sink_restate_frame(struct sink *sink, const struct frame *frame, struct error *err);

/* Says that all up to `time` has come, and writes out what has waited long enough. */
bool sink_advance(struct sink *sink, uint64_t time, struct error *err);
/* Writes out what there is; with `wait`, after the hashes and names that are not ready yet. */
bool sink_flush(struct sink *sink, bool wait, struct error *err);
/* The same, and closes the trace. */
bool sink_finish(struct sink *sink, bool wait, struct error *err);
/* After that, begins another. */
bool sink_restart(struct sink *sink, int fd, struct error *err);
