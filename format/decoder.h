/*
 * Reads a trace from start to end and hands its contents to a visitor, in the order of the file.
 * Damage does not stop it: it says what was lost and goes on with what can still be trusted.
 */
#pragma once

#include "format/chunk_source.h"
#include "format/marks.h"
#include "format/sample.h"
#include "format/symbols.h"

struct damage {
	const char *cause;     /* as in "chunk 7 at byte 4096: checksum mismatch" */
	struct time_span span; /* of what was lost, as far as that is known */
	bool hides_times;      /* a header is gone, so the span only says where the loss begins */
};

/*
 * Any member may be NULL. What a callback is given lasts only for the call. One that returns false
 * has set the error, and ends the reading.
 */
struct visitor {
	void *context;
	/* Before the contents of each chunk that is whole. */
	bool (*chunk)(void *context, const struct chunk_header *header, struct error *err);
	bool (*record)(void *context, const struct record *record, struct error *err);
	bool (*sample)(void *context, const struct sample *sample, struct error *err);
	bool (*symbol)(void *context, const struct symbol *symbol, struct error *err);
	bool (*damage)(void *context, const struct damage *damage, struct error *err);
	bool (*mark)(void *context, const struct mark *mark, struct error *err);
	/*
	 * Where a trace goes on after samples were lost: one that is HEAP_BROKEN for each run that
	 * may have live blocks. Whoever follows or copies the heap must take it as the trace's own.
	 */
	bool (*heap_break)(void *context, const struct sample *sample, struct error *err);
	/* After the marks of a chunk, if all could be decoded. */
	bool (*marks_chunk)(void *context, struct time_span span, struct cursor payload,
			    struct error *err);
};

struct decoded {
	unsigned version;
	bool finished; /* it ends with its index */
	uint64_t size;
	uint32_t segments;
	uint64_t chunk_offset; /* of the one that is being read */
};

/* `head` is what has been read from the descriptor already, as from a pipe. */
bool decode_trace(struct cursor head, int fd, const struct visitor *visitor, struct decoded *result,
		  struct error *err);

/* Only a part of a file. Several threads may share the descriptor. */
bool decode_excerpt(int fd, const struct excerpt *excerpt, const struct visitor *visitor,
		    struct decoded *result, struct error *err);

/* For reading several traces in turns. It borrows its arguments. */
struct decoder *decoder_new(int fd, const struct visitor *visitor, struct decoded *result,
			    struct error *err);
/* Takes one chunk. It must not be called again once the trace `is_over`. */
bool decoder_step(struct decoder *decoder, bool *is_over, struct error *err);
void decoder_free(struct decoder *decoder);
