/* Which functions allocate, and how their calls come to heap.h. */
#pragma once

#include "agent/heap_entry.h"

/* It is set by the next. */
extern enum heap_sight hooks_sight;

void hooks_install(void);
/* Takes the next step toward CPython's allocator of objects, if one is due. No lock may be held. */
void hooks_mind_python(void);
