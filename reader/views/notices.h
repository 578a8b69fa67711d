/* The warnings that go into a picture, since whoever sees it did not see the terminal. */
#pragma once

#include <pthread.h>

#include "base/json.h"
#include "reader/profile/profile.h"

/* Keeps what a listener is told, for the page to show, and passes it on. */
struct notices {
	const struct listener *next; /* may be NULL */
	pthread_mutex_t lock;
	struct arena arena;
	struct strings warnings, notes;
	bool failed;
};

#define NOTICES_INIT(listener)                                                                     \
	{                                                                                          \
		.next = (listener), .lock = PTHREAD_MUTEX_INITIALIZER                              \
	}

struct listener notices_listener(struct notices *notices);
/* As the members `warnings` and `notes`. False if some were lost for lack of memory. */
bool notices_write(const struct notices *notices, struct json *json);
void notices_free(struct notices *notices);

/* What a picture needs besides the profile's gaps: names that may be wrong, and the filter. */
void profile_tell_doubts(const struct profile *profile, const struct listener *to);
