/* Call paths merged into a tree, whose frames are numbers that the user of it gives out. */
#pragma once

#include "base/map.h"
#include "reader/profile/profile.h"

#define CALLS_ROOT 0

struct call {
	uint32_t parent, frame;
};

struct calls {
	VEC(struct call) nodes; /* each after its parent */
	struct map children;
};

/* These two are false when out of memory. */
bool calls_init(struct calls *calls);
/* Moves `node` to its child for that frame, which is made if it is new. */
bool calls_step(struct calls *calls, uint32_t *node, uint32_t frame);
void calls_free(struct calls *calls);

/* What decides the colour of a frame. web/data.js has the same list. */
enum frame_kind {
	FRAME_OTHER, /* no function: a thread's name, or `[cut]` */
	FRAME_PROGRAM,
	FRAME_LIBRARY,
	FRAME_KERNEL,
	FRAME_JIT,
};

enum frame_kind frame_kind_of(const struct dso *dso);
