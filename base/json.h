/* Writes JSON as it goes. `key` is the member's name inside an object, and NULL elsewhere. */
#pragma once

#include <stdio.h>

#include "base/vec.h"

struct json {
	FILE *out;
	/* Values nested at most this deep start a line of their own; 0 gives a single line. */
	unsigned line_depth;
	unsigned depth;
	bool needs_comma;
};

void json_object(struct json *json, const char *key);
void json_end_object(struct json *json);
void json_array(struct json *json, const char *key);
void json_end_array(struct json *json);

/* NULL is written as null. */
void json_string(struct json *json, const char *key, const char *value);
/* NULL and "" are written as null. */
void json_optional(struct json *json, const char *key, const char *value);
/* As an array. */
void json_strings(struct json *json, const char *key, const struct strings *values);
void json_uint(struct json *json, const char *key, uint64_t value);
void json_sint(struct json *json, const char *key, int64_t value);
/* To four decimals. What is not finite is written as null. */
void json_number(struct json *json, const char *key, double value);
/* With all the digits that it needs. What is not finite is written as a string, such as "nan". */
void json_real(struct json *json, const char *key, double value);
/* `value` is JSON already. */
void json_raw(struct json *json, const char *key, const char *value);
void json_bool(struct json *json, const char *key, bool value);
void json_null(struct json *json, const char *key);
