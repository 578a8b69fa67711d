/* What the annotation of a Python function has in place of instructions. */
#pragma once

#include "reader/views/annotate/annotation.h"

/*
 * For one whose lines are counted and have their files: gives each line its callee, drops the
 * addresses, and appends the rest of the function's lines. False when out of memory.
 */
bool python_complete(struct annotation *annotation);
