/*
 * A trace's samples, summed by distinct stack. Stacks share their outer frames in a tree, and each
 * distinct address is one site, so memory follows the variety of a trace and not its length.
 */
#pragma once

#include "reader/profile/summary.h"
#include "reader/trace/filter.h"

/* One or more binaries that are the same file. */
struct dso {
	const char *name;      /* the base name, with a tag if another version has it too */
	const char *base_name; /* of a script, with as many folders as tell it from the others */
	const struct binary *binary;
	bool is_folded_away; /* all its frames were plumbing */
};

static inline bool dso_is_script(const struct dso *dso)
{
	return dso->binary && binary_is_script(dso->binary);
}

struct function {
	uint32_t index;
	const char *name;      /* pooled, so equal names are one pointer */
	const char *label;     /* the same, for where no dso is shown: a <lambda> has its file */
	const char *unit;      /* the source file that it is private to, or "" */
	const char *signature; /* with its parameters, or "" */
	const char *detail;    /* what tells it from a namesake in its dso, or "" */
	const struct dso *dso;
	bool is_unnamed;       /* `name` is made from an address */
	bool is_system;	       /* not the program's own, as libraries.h has it */
	struct strings folded; /* if several functions share this code, their pooled names */
};

/* A frame as people see it: an address has one for its function and one for each inlined there. */
struct inline_frame {
	const struct function *function;
	struct place place;
	uint32_t site;
	bool is_inlined;
};

struct site {
	struct binary *binary;
	uint64_t offset;
	uint32_t first_frame, frame_count; /* outermost first */
	uint8_t role;			   /* an enum site_role, once plumbing is folded */
	uint8_t heap_role;		   /* for allocators.h, as the next two are */
	bool is_part;			   /* it shares another's frames, but not the innermost */
	uint32_t outer_part;		   /* such a site of this one, or 0 */
};

#define NO_NODE 0

struct stack_node {
	uint32_t parent, site;
};

/* Who ended a wait. */
struct waker {
	enum waker_kind kind;
	struct thread_record thread; /* if it is one */
	uint32_t node;		     /* its stack, or NO_NODE */
	bool is_cut;
	const char *recorded_name; /* of its function, if the trace has that; else "" */
	/* From causes_name(). The name is pooled: that of the function, or one like "[timer]". */
	const char *name;
	const struct function *function; /* or NULL */
};

/* What a wait was on. */
struct lock {
	enum lock_kind kind;
	const char *recorded_name;
	uint64_t address, file_address;
	struct binary *binary; /* in whose data it may lie, or NULL */
	uint32_t node;	       /* where it was first waited on, or NO_NODE */
	const char *name;      /* from causes_name(), and pooled */
};

/* All that a sample has apart from its stack, time and weight. */
struct context {
	struct thread_record thread;
	uint32_t event, cpu;
	bool is_cut;
	struct attributes attributes;
	const char *host; /* pooled */
	/*
	 * Indices plus 1, or 0. The attributes of these names have the same, but that of a slice
	 * which only takes the waker of its wait's last slice is 0.
	 */
	uint32_t waker, lock;
	const char *field; /* pooled: the value of the field that is sorted by, or NULL */
};

static inline enum thread_state context_state(const struct context *context)
{
	return context->attributes.values[ATTRIBUTE_STATE];
}

/* Pooled. */
static inline const char *context_command(const struct context *context)
{
	return *context->thread.command ? context->thread.command : context->thread.comm;
}

static inline enum sampler context_sampler(const struct context *context)
{
	return context->attributes.values[ATTRIBUTE_SAMPLER];
}

struct bucket {
	uint32_t node, context;
	struct cost cost;
};

struct buckets {
	struct bucket *at;
	size_t len, cap;
};

/*
 * A bucket of `peak` or `leak`, with its plumbing, and when that was in its run. The context of a
 * leak that was live when the trace began has the change HEAP_KEPT.
 */
struct heap_moment {
	uint64_t time;
	struct bucket bucket;
};

/* Of what the filter takes. Times are on the trace's clock. */
struct heap_summary {
	uint32_t runs, processes; /* that had blocks; `peak` is the sum of the runs' peaks */
	uint64_t peak_time;	  /* of the run with the largest */
	uint64_t end_time;
	uint64_t stride; /* the largest weight of a block that is not exact, whatever the filter */
	bool has_inherited;    /* blocks were live when the trace began, whatever the filter */
	struct cost highest;   /* that the samples reached, which by chance is above the peak */
	struct cost forgotten; /* blocks whose ends were lost, and that are no part of `leak` */
	/* The largest RSS of any one process. Each of these is 0 if it is not known. */
	uint64_t rss_bytes, rss_pid;
	const char *rss_comm;
	VEC(struct heap_moment) moments;
	/* Of the blocks that a replay gives, which may be in no event. They have no cost. */
	struct buckets stacks;
};

struct profile {
	struct trace trace;
	const struct read_options *options;
	VEC(struct site) sites;
	VEC(struct stack_node) nodes; /* each after its parent */
	VEC(struct context) contexts;
	VEC(struct waker) wakers;
	VEC(struct lock) locks;
	struct latency *latency;    /* NULL until it is asked for */
	struct chosen_spans *spans; /* NULL unless the filter has spans */
	struct buckets buckets;
	struct interner *interner;
	struct mark_summaries markers;
	struct heap *heap; /* while it is followed */
	struct heap_summary heap_summary;

	/* From profile_name() on. */
	struct resolver *resolver;
	struct plumbing *plumbing; /* NULL unless there is some to fold */
	VEC(struct inline_frame) frames;
	VEC(struct function *) functions;
	struct inline_frame cut; /* stands for the frames that a cut stack lacks */
};

/* Each is NULL if the context has none. */
static inline const struct waker *context_waker(const struct profile *profile,
						const struct context *context)
{
	return context->waker ? &profile->wakers.at[context->waker - 1] : NULL;
}

static inline const struct lock *context_lock(const struct profile *profile,
					      const struct context *context)
{
	return context->lock ? &profile->locks.at[context->lock - 1] : NULL;
}

/* The profile needs freeing whatever the result. It borrows `options`. */
bool profile_load(struct profile *profile, const char *path, const struct read_options *options,
		  const struct listener *listener, struct error *err);
/* The same for several traces, which are added up. */
bool profile_load_all(struct profile *profile, const struct strings *paths,
		      const struct read_options *options, const struct listener *listener,
		      struct error *err);
/* The step of those two that takes in an input which is open. */
bool profile_read(struct profile *profile, struct error *err);
void profile_free(struct profile *profile);

/*
 * Finds a sample's node and context, which are new only during profile_load(). Every sample of the
 * trace must be given, in order. `bucket` gets no cost if the filter refuses it.
 */
bool profile_place_sample(struct profile *profile, const struct sample *sample,
			  struct bucket *bucket, struct error *err);

bool profile_takes_thread(const struct profile *profile, const struct thread_record *thread);
/* Whether the filter takes its thread and its CPU, at some time. */
bool profile_takes_maker(const struct profile *profile, const struct sample *sample);
bool profile_takes_mark(const struct profile *profile, const struct mark *mark);

struct frame_list {
	const struct inline_frame **at;
	size_t len, cap;
};

/* Replaces `stack` with the bucket's, innermost first. False when out of memory. */
bool profile_expand(const struct profile *profile, const struct bucket *bucket,
		    struct frame_list *stack);
/* The same for a waker's or a lock's stack, to which it adds nothing if that is cut. */
bool profile_expand_node(const struct profile *profile, uint32_t node, struct frame_list *stack);
/* The cost of an event's samples that passed the filter. */
struct cost profile_cost(const struct profile *profile, const struct trace_event *event);

static inline bool bucket_is_of(const struct profile *profile, const struct bucket *bucket,
				const struct trace_event *event)
{
	const struct context *context = &profile->contexts.at[bucket->context];

	return event_is_wall(event) ? context_state(context) : context->event == event->record.id;
}

static inline bool event_lacks_stacks(const struct trace_event *event)
{
	return event_is_marker(event) && !event->cost.samples;
}

/* A sample with no frames at all is as good as cut. */
static inline bool bucket_is_cut(const struct profile *profile, const struct bucket *bucket)
{
	return bucket->node == NO_NODE || profile->contexts.at[bucket->context].is_cut;
}

/*
 * A cost as one whole number, for folded stacks and their like: samples, bytes of the heap, or
 * microseconds if the event has intervals. A sample counts once for each period that it weighs, so
 * those that were taken at several rates count as at the highest.
 */
uint64_t event_count(const struct trace_event *event, struct cost cost);

/* What a sample of a clock weighs, as a rule: more than its period if the rate was not reached. */
uint64_t clock_usual_weight(const struct trace_event *clock);

/* The address in the binary's own terms, as objdump and addr2line take it, where that is known. */
uint64_t site_address(const struct site *site);
