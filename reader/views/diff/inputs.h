/* The traces of a comparison, the runs in them that count, and what makes them hard to compare. */
#pragma once

#include <signal.h>

#include "reader/profile/aggregate.h"
#include "reader/views/diff/diff.h"

#define RUN_LEFT_OUT UINT32_MAX
/* The function, and the command, of CPU time that has no samples. */
#define UNSEEN_NAME "[unseen]"

struct diff_run {
	int64_t start; /* on the wall clock */
	double scale;  /* turns a weight into the cost that is compared */
	const char *host;
	/* Weights. What was missed would have been sampled, and includes what was lost. */
	uint64_t sampled, missed, lost, stolen;
	uint64_t excess; /* sampled, but stolen: it leaves the total, though no row has it */
};

struct diff_input {
	struct profile profile;
	bool is_borrowed; /* the profile is a copy of the other side's, which owns all of it */
	enum side side;
	const struct trace_event *event;
	bool ignores_samples; /* they are a marker's stacks, which another trace lacks */
	bool continues_other; /* it starts with the blocks that the other side ends with */
	struct indices runs;  /* for each run of the trace, its place among its side's */
	/* From the pairing, by the index of each of the profile's functions. */
	struct indices pairs;
	uint32_t unseen_node; /* NO_NODE unless the CPU time of all runs is known */
	VEC(bool) erratic;    /* for each bucket, whether it depends much on the machine's state */
};

struct diff_inputs {
	const struct diff_options *options;
	struct diff_input *at;
	size_t len;
	VEC(struct diff_run) runs[SIDES];
	const struct chosen_spans *spans; /* if they are compared; a run is then a group of them */
	bool is_interleaved;
	bool is_one_recording; /* of a heap, and the sides are pieces of it */
	bool are_apart;	       /* and of `leak`, with others between them */
};

/* Loads and names all the traces, and settles the options. They need freeing whatever the result.
 */
bool inputs_load(struct diff_inputs *inputs, struct diff_options *options,
		 const struct read_options *reading, const struct listener *listener,
		 struct error *err);
void inputs_free(struct diff_inputs *inputs);
/* A stack of one frame, which every view then treats as any other. NO_NODE when out of memory. */
uint32_t input_add_named_stack(struct diff_input *input, const char *name);
/* A step of loading, which gives CPU time with no samples a stack. False when out of memory. */
bool inputs_add_unseen(struct diff_inputs *inputs);
struct doubts inputs_doubts(const struct diff_inputs *inputs, enum side side);
const struct trace *inputs_first_trace(const struct diff_inputs *inputs, enum side side);
/* Why a regression might not show in them, as a clause; or NULL. */
const char *inputs_blind_spot(const struct diff_inputs *inputs);

static inline bool inputs_are_heaps(const struct diff_inputs *inputs)
{
	return event_is_heap(inputs->at->event);
}

static inline bool inputs_are_of(const struct diff_inputs *inputs, enum heap_event kind)
{
	return inputs->at->event->heap == kind;
}

/* These are the heap's parts of loading, of a blind spot, and of an experiment. */
bool inputs_suit_heap(struct diff_inputs *inputs, struct diff_options *options, struct error *err);
const char *inputs_heap_gap(const struct diff_inputs *inputs);
void inputs_describe_heap(const struct diff_inputs *inputs, struct experiment *experiment);

/* And these are for spans. The first makes two sides of the one that is loaded. */
bool inputs_divide_spans(struct diff_inputs *inputs, struct error *err);
void inputs_describe_spans(const struct diff_inputs *inputs, struct experiment *experiment);
uint32_t input_span_group(const struct diff_input *input, const struct context *context);

static inline bool run_is_whole(const struct trace_run *run)
{
	return run->start && run->end && run->status != 128 + SIGINT;
}

/* The place of a bucket's run among its side's, or RUN_LEFT_OUT. */
uint32_t input_place_of(const struct diff_input *trace, const struct bucket *bucket);
/* The same, but also RUN_LEFT_OUT if the bucket is not of what is compared. */
uint32_t input_run_of(const struct diff_input *trace, const struct bucket *bucket);
/* What a bucket that counts adds to the mean cost of its side. */
double input_mean_cost(const struct diff_inputs *inputs, const struct diff_input *trace,
		       const struct bucket *bucket);

/* Gives the stack of each bucket that counts, of all the traces. Only `inputs` starts as set. */
struct input_cursor {
	const struct diff_inputs *inputs;
	const struct diff_input *trace;
	struct stack_cursor stack;
};

/* As stack_cursor_next(). */
bool input_cursor_next(struct input_cursor *cursor);

static inline void input_cursor_free(struct input_cursor *cursor)
{
	stack_cursor_free(&cursor->stack);
}
