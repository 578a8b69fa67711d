/* What a program must be given at its exec for the agent to enter it. */
#pragma once

#include "agent/invitation.h"
#include "base/buffer.h"

/*
 * For a thread that is stopped at the end of exec. `preload` is the value of its LD_PRELOAD, or
 * NULL. False if the agent cannot enter that program. Else it appends two strings, each with its
 * NUL, which must become the last two entries of the environment.
 */
bool agent_invite_stopped(const struct invitation *invitation, pid_t pid, const char *preload,
			  struct buffer *entries);
