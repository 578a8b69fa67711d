/* Reads one trace to its end, and finds also those faults that other commands can pass over. */
#pragma once

#include <stdio.h>

#include "reader/trace/trace.h"

/* The trace's input must be open. Each fault is a warning to its listener, and counts as damage. */
bool trace_verify(struct trace *trace, struct error *err);
/* One line: what it holds, and what is wrong with it. */
void trace_put_verdict(const struct trace *trace, FILE *out);

/* Of the file itself; what it was made from may have had gaps. */
static inline bool trace_is_sound(const struct trace *trace)
{
	return trace->decoded.finished && !trace->damaged;
}

/*
 * For a file that no reader will take, because its first bytes are damaged: a copy of it in which
 * they are right. -1 if what follows them is not the first chunk of a trace.
 */
int trace_mend_header(int fd);
