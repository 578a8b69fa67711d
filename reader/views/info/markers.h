/* `tr list FILE`: the markers that are compiled into programs and libraries. */
#pragma once

#include <stdio.h>

#include "base/error.h"
#include "base/json.h"
#include "base/vec.h"

/* As the member "markers" of `json`, or as lines to `out` if that is NULL. */
bool markers_list(const struct strings *paths, struct json *json, FILE *out, size_t *count,
		  struct error *err);
