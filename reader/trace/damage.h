/* Keeps count of a trace's damage while it is loaded, and works out which times it has cost. */
#pragma once

#include "reader/trace/trace.h"

/* False when out of memory. */
bool damage_take(struct trace *trace, const struct damage *damage);
/* For each chunk that is whole, since it bounds what was lost before it. */
void damage_pass(struct trace *trace, const struct chunk_header *header);
/* Appends "damaged in 2 places; what it held from 1.2 s to 3.4 s is missing". */
void damage_describe(const struct trace *trace, struct buffer *out);

/* A time in which hits were lost. False when out of memory. */
bool damage_take_gap(struct trace *trace, struct range gap);
