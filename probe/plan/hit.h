/* Reads the payload of a probe's sample, as the plan has laid it out. */
#pragma once

#include "probe/fetcher.h"
#include "probe/plan/plan.h"

struct probe_hit {
	struct probe_event *event;
	const struct probe_point *point; /* NULL for a tracepoint */
	struct cursor raw, fetched;
	bool is_lost;	  /* its BPF program left no values for it */
	bool is_too_deep; /* the kernel will not tell of this call's return */
	uint64_t call;	  /* the number of a span, from 1; 0 if its entry was not seen */
	struct fetched_arguments from_bpf;
};

/* Hits must come in the order of their times. False if the payload is malformed. */
bool probe_hit_parse(struct probe_hit *hit, struct probe_plan *plan,
		     const struct kernel_event *from, struct cursor raw, uint32_t tid,
		     uint64_t time);
/* Appends the body of its mark. False if an argument could not be read. */
bool probe_hit_put(const struct probe_hit *hit, struct buffer *body);

/*
 * The calls of probed functions that threads are in. Not every entry has a return: the kernel sets
 * no more than 64 return probes on one stack, longjmp leaves calls for good, and hits get lost. So
 * a return finds its entry by the stack pointer, and both are written with the number of their
 * call.
 */
struct call_table {
	struct map stacks; /* by thread, and by whether they are in the kernel */
	VEC(struct ended_thread {
		uint32_t tid;
		uint64_t time;
	}) ended;
	uint64_t numbered;
	uint64_t blind_until; /* an entry before this time may have a return that was lost */
};

/* Gives either end of a span its `call`. These two are false when out of memory. */
bool call_table_follow(struct call_table *table, struct probe_hit *hit, uint32_t tid,
		       uint64_t time);
/* The end of a thread is known before its last hits. */
bool call_table_end_thread(struct call_table *table, uint32_t tid, uint64_t time);
/* Says that hits may be missing, from the last one that was followed up to that time. */
void call_table_note_gap(struct call_table *table, uint64_t until);
/* Forgets the threads that had ended by that time. */
void call_table_advance(struct call_table *table, uint64_t time);
void call_table_free(struct call_table *table);
