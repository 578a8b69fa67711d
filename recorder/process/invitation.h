/* The recorder's side of getting the agent into a program. */
#pragma once

#include "agent/invitation.h"
#include "agent/memory.h"
#include "base/io.h"

/* Finds the agent. False, with the reason, if it is missing or would not be safe on this machine.
 */
bool agent_locate(struct path *library, struct error *why_not);
/* Notes what the kernel allows. False if a seccomp filter that we run under would kill for the
 * agent's calls.
 */
bool agent_try_calls(struct agent_memory *memory);
/* `library` is borrowed. */
struct invitation agent_invitation(const char *library, int memory_fd, uint64_t memory_inode,
				   bool is_for_all);

/*
 * For a thread that is stopped at the end of exec. `preload` is the value of its LD_PRELOAD, or
 * NULL. False if the agent cannot enter that program. Else it appends two strings, each with its
 * NUL, which must become the last two entries of the environment.
 */
bool agent_invite_stopped(const struct invitation *invitation, pid_t pid, const char *preload,
			  struct buffer *entries);
