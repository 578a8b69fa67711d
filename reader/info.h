/* `tr info`: what a trace holds, and where each of its binaries was found. */
#pragma once

#include "reader/profile.h"
#include "reader/screen.h"

bool info_write(struct profile *profile, bool as_json, const struct screen *screen,
		struct error *err);
