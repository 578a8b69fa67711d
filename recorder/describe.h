/* The records that say where, when and of what a trace was made. */
#pragma once

#include "recorder/core/pipeline.h"

bool describe_recording(struct pipeline *pipeline, char *const *argv, struct error *err);
