/*
 * Writes a trace. The caller gives definitions, timed records, samples and symbols in any mix; the
 * writer sorts them into chunks and segments, and restates in each segment what that segment uses.
 */
#pragma once

#include "format/marks.h"
#include "format/sample.h"
#include "format/symbols.h"

struct writer;

enum compression {
	COMPRESS_NONE = 0,
	COMPRESS_QUICK = 3, /* while recording */
	COMPRESS_HARD = 15,
};

/* Does not take over `fd`, and writes nothing yet. NULL when out of memory. */
struct writer *writer_new(int fd, enum compression compression);
void writer_free(struct writer *writer);

/*
 * Any record but those that the writer makes from the samples. An event or an object must be
 * given before its first use; an object may be given again when more is known of it.
 */
bool writer_record(struct writer *writer, const struct record *record, struct error *err);
bool writer_sample(struct writer *writer, const struct sample *given, struct error *err);
bool writer_symbol(struct writer *writer, const struct symbol *symbol, struct error *err);

/* To put batches into, of markers that have been defined. NULL when out of memory. */
struct mark_encoder *writer_marks(struct writer *writer, struct error *err);
/* A whole chunk of marks from another trace, which has the same markers. */
bool writer_copy_marks(struct writer *writer, struct time_span span, struct cursor payload,
		       struct error *err);
/* Tells one who reads the trace as it grows that nothing earlier will come. It follows a flush. */
bool writer_checkpoint(struct writer *writer, uint64_t time, struct error *err);

/* Writes out all that is waiting. Only this ever ends a segment. */
bool writer_flush(struct writer *writer, struct error *err);
/* Whether so much is waiting that the caller should flush now. */
bool writer_is_full(const struct writer *writer);
/* Flushes, and closes the trace with its index. */
bool writer_finish(struct writer *writer, struct error *err);

/* After that, begins another trace with the same definitions. */
bool writer_restart(struct writer *writer, int fd, struct error *err);

/* Changes when a segment ends, which tells the caller to give its symbols again. */
uint32_t writer_segment(const struct writer *writer);
uint64_t writer_size(const struct writer *writer);
/* What is waiting, before compression. */
uint64_t writer_waiting(const struct writer *writer);
