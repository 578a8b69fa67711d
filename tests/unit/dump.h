/* Prints what the decoder finds in a trace, in the JSON that spec/vectors/README.md describes. */
#pragma once

#include "format/decoder.h"

/* Writes an object for each chunk, record, sample, symbol and piece of damage. */
struct visitor dump_visitor(struct json *json);
/* Writes a whole vector's JSON, which includes the error if the trace is refused. */
void dump_trace(int fd, FILE *out);
