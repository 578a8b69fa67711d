/* Receives the lists of compiled code that the agent has asked runtimes for. */
#pragma once

#include "agent/invitation.h"
#include "recorder/core/objects.h"

/* A socket, or -1. Without one, programs run as ever and their code has no names. */
int code_logs_listen(const struct invitation *invitation);
/* Gives the runtimes those that have come. False when out of memory. */
bool code_logs_collect(int socket, struct objects *objects);
