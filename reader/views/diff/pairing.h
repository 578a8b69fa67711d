/* Decides which functions of the traces are the same one, as a person would. Each such is a unit.
 */
#pragma once

#include "reader/views/diff/modules.h"

struct unit {
	const char *name, *file, *signature; /* pooled */
	const char *detail;
	struct strings folded; /* as in a function */
	struct module *module; /* NULL for `[cut]` and `[unseen]` */
	unsigned sides;
	uint32_t same_as; /* its own index, unless it was merged */
	/* On this side it has callees that the other side inlined, with no DWARF to say so. */
	bool absorbs[SIDES];
};

struct pairing {
	struct pool strings;
	struct modules modules;
	VEC(struct unit) units;
};

/* Fills in each trace's `units`. False when out of memory. */
bool pairing_make(struct pairing *pairing, struct sides *sides);
void pairing_free(struct pairing *pairing);

static inline uint32_t unit_of(const struct sided_trace *trace, const struct inline_frame *frame)
{
	return trace->units.at[frame->function->index];
}

/* As profile_expand(), without the frames that their callers absorb. */
bool pairing_expand(const struct pairing *pairing, const struct sided_trace *trace,
		    const struct bucket *bucket, struct frame_list *stack);
