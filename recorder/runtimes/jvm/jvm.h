/* What others ask of the Java runtime. */
#pragma once

#include "recorder/core/runtime.h"

/* Whether it holds a JVM whose compiled frames no chain of frame pointers leads through. */
bool jvm_omits_frame_pointers(const struct process *process);
