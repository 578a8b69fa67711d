/* An annotation for programs. */
#pragma once

#include "base/json.h"
#include "reader/views/annotate/annotation.h"

/* As an item of an array. `whole` is the cost of all the event's samples. */
void annotation_write_json(const struct annotation *annotation, struct cost whole,
			   struct json *json);
