/* Restates the header of perf.data as the definitions of a trace. */
#pragma once

#include "recorder/core/pipeline.h"
#include "recorder/sources/import/header.h"

/* perf opens a dummy event only to hear of mappings and tasks. */
bool imported_event_is_dummy(const struct imported_event *event);
/* Also gives the events their ids. Their samples must have been counted. */
bool definitions_write(struct perf_header *header, struct pipeline *pipeline, struct error *err);
