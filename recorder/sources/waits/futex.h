/* What a futex is part of, and who holds that, from the layouts of glibc's locks. */
#pragma once

#include "recorder/sources/waits/holders.h"

/* `learned` remembers which addresses of one process are mutexes. */
void futex_explain(const struct blocked_call *call, struct map *learned,
		   struct holder_finder *finder, struct wait_cause *cause);
