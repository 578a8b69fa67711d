/* Traces that the vectors and the tests of damage share. */
#pragma once

#include "tests/unit/forge.h"

/* Every type of record, samples of each shape, and symbols. */
struct buffer example_full(enum compression compression);
/*
 * Chunks 0 to 4 are a segment (metadata, timeline, symbols, samples, samples), 5 to 9 another like
 * it, and 10 is the index.
 */
struct buffer example_two_segments(enum compression compression);
/* Two origins, one of them not whole, with a caveat and a stretch off the CPU. */
struct buffer example_merged(void);
/* The worked example of the specification. */
struct buffer example_small(void);
/* Markers of each kind and fields of each type. Chunk 3 has the marks. */
struct buffer example_marks(void);
/* The specification's worked example of marks. */
struct buffer example_marks_small(void);
/* Command lines, wakers and locks, and a wait whose slices are in two segments. */
struct buffer example_waits(void);
/* A restating, then each other change to the heap, and resident sizes. */
struct buffer example_heap(void);
