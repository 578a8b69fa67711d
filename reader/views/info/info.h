/* `tr info`: what a trace holds, and where each of its binaries was found. */
#pragma once

#include "reader/profile/profile.h"
#include "reader/views/screen.h"

bool info_write(struct profile *profile, bool as_json, const struct screen *screen,
		struct error *err);
