/* The arguments of a saved probe, checked and spelled as tracefs wants them. */
#pragma once

#include "base/buffer.h"
#include "probe/site.h"

/*
 * Writes "NAME=OPERAND:TYPE ..." for "NAME=OPERAND[:TYPE] ...". The machine is an ELF one.
 * `is_inside` tells that the probe is past its function's entry.
 */
bool fetches_normalize(const char *text, enum probe_kind kind, unsigned machine, bool is_inside,
		       struct buffer *out, struct error *err);
/* Whether it can name a group, an event or an argument. */
bool is_identifier(const char *text);
