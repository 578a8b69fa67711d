/* Restates the header of perf.data as the definitions of a trace. */
#pragma once

#include "recorder/core/pipeline.h"
#include "recorder/sources/import/header.h"

/* Also gives the events their ids. Their samples must have been counted. */
bool definitions_write(struct perf_header *header, struct pipeline *pipeline, struct error *err);
