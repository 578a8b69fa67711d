/*
 * Remembers what it takes to complete the cause of a wait: where each lock was first waited on,
 * what each thread was last seen doing, and which child of a process has last ended.
 */
#pragma once

#include "recorder/core/kept.h"
#include "recorder/core/tasks.h"

/* A zeroed one is empty. */
struct cause_book {
	struct map threads, processes;
};

void cause_book_clear(struct cause_book *book);

/* These two are false when out of memory. The first comes before the change takes effect. */
bool cause_book_follow(struct cause_book *book, const struct tasks *tasks,
		       const struct change *change);
bool cause_book_note(struct cause_book *book, const struct sample *sample);

bool cause_book_child_has_ended(const struct cause_book *book, uint32_t pid, uint64_t since);
/* The thread's latest stack. Empty unless it was sampled since that time. */
struct stack_record cause_book_stack(const struct cause_book *book, uint32_t tid, uint64_t since);
/* Says that the thread had that stack while it held the lock. False when out of memory. */
bool cause_book_note_hold(struct cause_book *book, uint32_t tid, uint64_t address,
			  struct stack_record stack);

/*
 * Gives the sample of a wait its waker and its lock, which are put into these records. They last
 * until the book or the tasks change. False when out of memory.
 */
bool cause_book_complete(struct cause_book *book, const struct tasks *tasks,
			 const struct wait_cause *cause, struct sample *sample,
			 struct waker_record *waker, struct lock_record *lock);
