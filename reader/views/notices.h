/* Warnings that are shown later, or to someone who did not see the terminal. */
#pragma once

#include <pthread.h>

#include "base/arena.h"
#include "base/error.h"
#include "base/json.h"

/* Keeps what a listener is told, and passes it on. */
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
