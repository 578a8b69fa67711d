/* Where a recording goes: one file, a row of files, or memory until it is called for. */
#pragma once

#include <pthread.h>

#include "base/output.h"
#include "recorder/output/flight.h"

struct file_options {
	uint64_t max_size;
	/* A new file is begun when it is asked for, and also at this age or size if they are set.
	 */
	bool rotates;
	uint64_t switch_ns, switch_size;
	uint64_t flight_ns;
	uint64_t max_files; /* 0 to keep all */
};

static inline bool files_can_switch(const struct file_options *options)
{
	return options->rotates || options->flight_ns;
}

/* Removes a file once the one that takes its place is on the disk, which recording cannot await. */
struct removal {
	char *path; /* NULL if none is under way */
	int successor;
	pthread_t thread;
};

struct output_files {
	const struct file_options *options;
	const char *path;
	const struct listener *listener;
	struct sink *sink;
	struct output output;
	bool has_handle;
	int handle; /* of its name, which this follows if the file is moved */
	struct removal removal;
	struct flight flight;
	VEC(char *) dated; /* those that we have made and not removed, oldest first */
	uint64_t last_date_ms;
	uint64_t switched_at, started_at;
	bool is_switch_wanted;
	uint64_t finished_bytes;
};

/* Gives the descriptor that the sink starts with, or -1. It needs closing in either case. */
int files_open(struct output_files *files, struct error *err);
/* Once the trace nears the limit on its size, the sink is full. */
void files_attach(struct output_files *files, struct sink *sink);
void files_close(struct output_files *files);
/* Once there is a recording, it may take the place of an earlier one. */
bool files_publish(struct output_files *files, struct error *err);
/*
 * Follows each round. `is_asked` is a request for a new file, as a marker can also make. If it sets
 * `must_rotate`, the caller writes its last records, and then calls files_rotate().
 */
bool files_tend(struct output_files *files, bool is_asked, bool *must_rotate, struct error *err);
bool files_rotate(struct output_files *files, struct error *err);
/* Whether the file that is being written goes back to the start of the recording. */
bool files_are_whole(const struct output_files *files);
bool files_finish(struct output_files *files, struct record_totals *totals, struct error *err);
