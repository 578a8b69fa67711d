/* The runtime for CPython. It puts the frames that python_walk() copied among the native ones. */
#pragma once

#include "recorder/core/tasks.h"

/* Whether the process has mapped an interpreter of a version whose frames can be read. */
bool python_is_in(const struct process *process);
