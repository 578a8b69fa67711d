/* An open trace, whose frames all have their names. */
#pragma once

#include <pthread.h>

#include "libtr/boundary.h"
#include "reader/profile/profile.h"

struct tr_reader {
	struct profile profile;
	struct read_options read_options;
	struct arena arena;
	struct tr_summary summary;
	struct tr_frame *frames; /* one for each inline frame of the profile */
	bool is_walking;

	struct listener listener;
	struct tr_reader_options options; /* its strings are gone */
	pthread_mutex_t warning_lock;
};
