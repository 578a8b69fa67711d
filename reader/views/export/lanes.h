/* Tells a profile's threads apart, for the formats that give each a lane of its own. */
#pragma once

#include "reader/profile/profile.h"

struct lanes {
	const struct trace *trace;
	struct map numbers;
	VEC(struct thread_record) threads; /* each under its last name */
};

/* Lanes are numbered from 0, as they are met. False when out of memory. */
bool lanes_find(struct lanes *lanes, const struct thread_record *thread, size_t *lane);
/* As in "app", or "web1:app" if there are several hosts. */
struct path lane_name(const struct lanes *lanes, size_t lane);
void lanes_free(struct lanes *lanes);
