/* A trace that a caller is writing: writer.c has its samples, and frames.c what they point to. */
#pragma once

#include "format/writer.h"
#include "libtr/boundary.h"

struct written_type {
	const char *name; /* pooled */
	uint64_t period;
};

struct written_frame {
	struct frame frame;
	struct place place; /* its function is NULL if a binary names it */
	uint32_t stated_in; /* a segment */
};

struct tr_writer {
	struct writer *out;
	struct error failure; /* once this has a text, nothing more is written */
	struct pool strings;

	/* An id is an index plus 1. */
	VEC(struct written_type) types;
	VEC(struct loads) objects; /* empty for a module of named functions */
	VEC(struct written_frame) frames;
	struct map modules, functions, frame_by_line, frame_by_offset;

	VEC(struct frame) stack;
	size_t unflushed;
};

static inline bool writer_is_sound(const struct tr_writer *writer)
{
	return !*writer->failure.text;
}

/*
 * The result of a public function. Its steps refuse arguments with an error in `refusal`, and put
 * any other into the writer's `failure`.
 */
static inline bool writer_answer(const struct tr_writer *writer, bool done,
				 const struct error *refusal, struct tr_error *error)
{
	if (!done)
		give_error(error, writer_is_sound(writer) ? refusal : &writer->failure);
	return done;
}
