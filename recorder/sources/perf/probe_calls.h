/*
 * The calls of probed functions that a thread is in. Not every entry has a return: the kernel sets
 * no more than 64 return probes on one stack, longjmp leaves calls for good, and hits get lost. So
 * a return finds its entry by the stack pointer, and both are written with the number of their
 * call.
 */
#pragma once

#include "base/map.h"
#include "base/vec.h"

struct probed_call {
	uint64_t number; /* from 1, in the order of the entries */
	uint64_t time;
	const struct probe_event *entry;
	uint64_t function; /* its address */
	uint64_t frame;	   /* the caller's stack pointer */
	bool is_tail_call; /* of a function whose return is probed too */
	unsigned depth;
};

struct call_stack {
	struct probed_call *at;
	size_t len, cap;
};

struct open_calls {
	struct call_stack user, kernel;
};

/* Those of all threads. */
struct call_table {
	struct map by_tid;
	VEC(struct ended_thread {
		uint32_t tid;
		uint64_t time;
	}) ended;
};

/* NULL when out of memory. */
struct open_calls *call_table_find(struct call_table *table, uint32_t tid);
/* The end of a thread is known before its last hits. False when out of memory. */
bool call_table_end_thread(struct call_table *table, uint32_t tid, uint64_t time);
/* Forgets the threads that had ended by that time. */
void call_table_advance(struct call_table *table, uint64_t time);
/* Leaves it empty, and ready for use. */
void call_table_clear(struct call_table *table);

enum call_entry {
	CALL_ENTERED,
	CALL_TOO_DEEP, /* the kernel will not tell of its return */
	CALL_NO_MEMORY,
};

/* A function that is probed under two names keeps the number that it got under the first. */
enum call_entry calls_enter_user(struct open_calls *calls, struct probed_call *call);
enum call_entry calls_enter_kernel(struct open_calls *calls, const struct probed_call *call);

/*
 * These give the call that ends, whose number is 0 if its entry was not seen. With
 * `pops_arguments`, the stack pointer may be higher than it was before the call.
 */
struct probed_call calls_leave_user(struct open_calls *calls, const struct probe_event *entry,
				    uint64_t sp, bool pops_arguments);
struct probed_call calls_leave_kernel(struct open_calls *calls, const struct probe_event *entry,
				      uint64_t sp);
