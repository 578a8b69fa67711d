/* Chooses the ways of taking samples that this machine allows, and that suit what is asked for. */
#pragma once

#include "recorder/sources/agent/fallback.h"

/* Appends them in the order that a recording's sources must have. They borrow `fallback`. */
bool samplers_add(const struct source_setup *setup, struct fallback *fallback,
		  struct event_sources *sources, struct error *err);
