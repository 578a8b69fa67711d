/*
 * The model behind the encoding of stacks. For each frame it remembers which frames were seen next
 * inward, most recent first. A call site nearly always leads to the same few places, so a frame is
 * usually written as a small rank in that list. Writer and reader run the same model, from empty at
 * the start of each segment.
 */
#pragma once

#include "format/sample.h"

/* Frames are numbered from 1; this stands for the caller of an outermost frame. */
#define NO_CALLER 0
#define CALLEES_MAX 127

#define CALLEES_NEAR 5

/* The first few lie beside their caller, in its cache line; most lists have no more. */
struct callee_list {
	uint32_t len : 7;
	uint32_t far : 25; /* the list of the rest, plus 1 */
	uint32_t near[CALLEES_NEAR];
};

struct far_callees {
	uint32_t *at;
	uint32_t cap;
};

struct known_frame {
	struct frame frame;
	struct callee_list callees[2]; /* those that have callees in turn, and leaves */
};

struct callees {
	VEC(struct known_frame) frames;
	VEC(struct far_callees) far;
	struct map numbers;
	struct arena arena;
};

/* Empties the model; also its first use must begin so. False when out of memory. */
bool callees_reset(struct callees *model);
void callees_free(struct callees *model);

/* Loads what is known of these frames at once. Ranking them would miss the cache one by one. */
void callees_prefetch(const struct callees *model, const struct frame *frames, size_t count);
/* The frame's rank in the list, from 1, or 0 if it is not there. */
size_t callees_rank(const struct callees *model, uint32_t caller, bool leaf,
		    const struct frame *frame);
/* Moves the frame of that rank to the front and returns its number; 0 if there is no such rank. */
uint32_t callees_promote(struct callees *model, uint32_t caller, bool leaf, uint64_t rank);
/* The offset that a new callee in `object` is written against. */
uint64_t callees_base(const struct callees *model, uint32_t caller, bool leaf, uint32_t object);
/* Puts a frame at the front of the list and returns its number; 0 when out of memory. */
uint32_t callees_add(struct callees *model, uint32_t caller, bool leaf, const struct frame *frame);
