/* What precedes the kernel's records: checks of what was asked for, and its definitions. */
#pragma once

#include "recorder/sources/perf/attr.h"

bool setup_check(const struct sampling *sampling, struct error *err);

/* States the stream and its events, as they could be opened, and what they will miss. */
bool setup_describe(const struct taps *taps, struct pipeline *pipeline,
		    const struct listener *listener, struct error *err);
