/* Vectors at the edges of the container: its limits, malformed payloads and foreign producers. */
#pragma once

#include "tests/unit/forge.h"

/* The specification keeps these from ever being given a meaning. */
#define FUTURE_VERSION 0xffff
#define FUTURE_CHUNK 999
#define FUTURE_CODEC 9

/* `save` takes each trace, and frees it. */
typedef void vector_saver(const char *name, struct buffer trace);

void edges_save(vector_saver *save);
