/* Decides which functions of the traces are the same one, as a person would. */
#pragma once

#include "reader/views/diff/dso_pairs.h"

struct function_pair {
	const char *name, *label, *file, *signature; /* pooled */
	const char *detail;
	struct strings folded; /* as in a function */
	struct dso_pair *dso;  /* NULL for `[cut]` and `[unseen]` */
	unsigned sides;
	uint32_t same_as; /* its own index, unless it was merged */
	/* On this side it has callees that the other side inlined, with no DWARF to say so. */
	bool absorbs[SIDES];
	/* In a script, the least and the greatest first line of the functions of this name. */
	struct range first_lines[SIDES];
};

struct pairing {
	struct pool strings;
	struct dso_pairs dsos;
	VEC(struct function_pair) pairs;
};

/* Fills in each trace's `pairs`. False when out of memory. */
bool pairing_make(struct pairing *pairing, struct diff_inputs *inputs);
void pairing_free(struct pairing *pairing);

static inline uint32_t pair_of(const struct diff_input *trace, const struct inline_frame *frame)
{
	return trace->pairs.at[frame->function->index];
}

/* The frame's line, as the new side numbers it. 0 if lines have moved, and it is not known how. */
uint32_t pairing_line(const struct pairing *pairing, const struct diff_input *trace,
		      const struct inline_frame *frame);

/* As input_cursor_next(), without the frames that their callers absorb. */
bool pairing_next_stack(const struct pairing *pairing, struct input_cursor *cursor);
