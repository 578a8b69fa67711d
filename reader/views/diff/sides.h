/* The traces of a comparison, the runs in them that count, and what makes them hard to compare. */
#pragma once

#include <signal.h>

#include "reader/views/diff/diff.h"

#define RUN_LEFT_OUT UINT32_MAX
/* The function, and the command, of CPU time that has no samples. */
#define UNSEEN_NAME "[unseen]"

struct sided_run {
	int64_t start; /* on the wall clock */
	double scale;  /* turns a weight into the cost that is compared */
	const char *host;
	/* Weights. What was missed would have been sampled, and includes what was lost. */
	uint64_t sampled, missed, lost, stolen;
	uint64_t excess; /* sampled, but stolen: it leaves the total, and no row is known to have it
			  */
};

struct sided_trace {
	struct profile profile;
	enum side side;
	const struct trace_event *event;
	bool ignores_samples; /* they are a marker's stacks, which another trace lacks */
	struct indices runs;  /* for each run of the trace, its place among its side's */
	/* From the pairing, by the index of each of the profile's functions. */
	struct indices units;
	uint32_t unseen_node; /* NO_NODE unless the CPU time of all runs is known */
	VEC(bool) erratic;    /* for each bucket, whether it depends much on the machine's state */
};

struct sides {
	const struct diff_options *options;
	struct sided_trace *at;
	size_t len;
	VEC(struct sided_run) runs[SIDES];
	bool is_interleaved;
};

/* Loads and names all the traces. They need freeing whatever the result. */
bool sides_load(struct sides *sides, const struct diff_options *options,
		const struct read_options *reading, const struct listener *listener,
		struct error *err);
void sides_free(struct sides *sides);
/* A step of loading, which gives CPU time with no samples a stack. False when out of memory. */
bool sides_add_unseen(struct sides *sides);
struct doubts sides_doubts(const struct sides *sides, enum side side);
const struct trace *sides_first_trace(const struct sides *sides, enum side side);
/* Of what makes a comparison of them unfair. */
void sides_warn(const struct sides *sides, const struct listener *listener);

static inline bool run_is_whole(const struct trace_run *run)
{
	return run->start && run->end && run->status != 128 + SIGINT;
}

/* The place of a bucket's run among its side's; RUN_LEFT_OUT if the bucket does not count. */
uint32_t sided_run_of(const struct sided_trace *trace, const struct bucket *bucket);
/* What a bucket that counts adds to the mean cost of its side. */
double sided_mean_cost(const struct sides *sides, const struct sided_trace *trace,
		       const struct bucket *bucket);
