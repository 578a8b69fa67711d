/*
 * Without perf events nothing tells the recorder what is mapped, and a process may be gone before
 * it looks. So a sample brings /proc/self/maps along when code may have come or gone.
 */
#pragma once

#include "agent/preload/session.h"

/* `version` is that of the loader's objects. */
void mappings_append(struct message_writer *writer, uint64_t version);
bool mappings_have_changed(uint64_t version, uint64_t time);
/* In a message of their own. */
void mappings_send(uint64_t version);
/* For a new process, of which the recorder has no copy. */
void mappings_forget(void);
