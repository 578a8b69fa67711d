/* The records that say where, when and of what a trace was made. */
#pragma once

#include "recorder/core/sink.h"

bool describe_recording(struct sink *sink, char *const *argv, struct error *err);
