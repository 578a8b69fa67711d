/* Which runtime made a program's code, and what to tell the user if that has no names. */
#pragma once

#include "recorder/core/tasks.h"
#include "recorder/runtimes/jit/process.h"

enum engine {
	ENGINE_OTHER,
	ENGINE_NODE,
	ENGINE_JVM,
	ENGINE_DOTNET,
};

enum engine engine_of(const struct process *process);
/* Why some of its code has no name, or "". With `lacks_all`, there is always something to say. */
struct path engine_explain(enum engine engine, const struct jit_process *code, bool lacks_all);
