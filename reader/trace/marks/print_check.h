/*
 * libtraceevent runs a tracepoint's "print fmt" as it stands: it divides by zero, and reads as far
 * as a length or an index says. This tells beforehand whether it can be let loose on a payload.
 */
#pragma once

#include <traceevent/event-parse.h>

#include "base/cursor.h"

/* How far from a payload's start the library may then read. */
#define PRINT_REACH (4 * (size_t)UINT16_MAX)

struct print_input {
	struct cursor payload;
	bool is_big_endian;
};

bool print_is_safe(const struct tep_event *event, const struct print_input *input);
/* False unless the field is an integer that lies within the payload. A sign is extended. */
bool field_number(const struct tep_format_field *field, const struct print_input *input,
		  uint64_t *number);
bool field_is_negative(const struct tep_format_field *field, const struct print_input *input,
		       uint64_t *number);
