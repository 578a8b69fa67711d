/* Tells the recorder of a process's changes to its heap, one at a time. */
#pragma once

#include "agent/heap_entry.h"

/* For a new program or child. */
void journal_start(enum heap_sight sight);
bool journal_is_on(void);
/* For good. The recorder forgets the process's blocks. */
void journal_stop(void);
/* Gives back the address space of most of the recorder's memory. */
void journal_shrink(void);

/*
 * The rest go between these two. Signals are blocked meanwhile: a handler might allocate, never
 * return, or wait for a thread that needs the lock. False if the journal is off.
 */
bool journal_lock(uint64_t *mask);
void journal_unlock(uint64_t mask);

/* If this finds no room, the recorder is told that it cannot know what is live. */
void journal_note(struct heap_entry entry);
/* With the caller's stack. False if there is no room, and it is counted as lost. */
bool journal_note_origin(struct heap_entry entry, struct heap_origin origin);
void journal_count_loss(void);
