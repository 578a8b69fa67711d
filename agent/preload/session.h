/* The agent's link with the recorder: what it was invited to, and the messages that it sends. */
#pragma once

#include "agent/invitation.h"
#include "agent/memory.h"
#include "agent/system.h"

struct agent_session {
	struct invitation invitation;
	struct agent_memory *memory; /* NULL in a program that only passes the invitation on */
	uint32_t pid;		     /* after vfork, the parent's */
	bool is_invited;	     /* until it gives up */
	bool is_confined; /* by a seccomp filter, so it makes no system call of its own any more */
	bool has_threads;
	unsigned handlers; /* that are running */
};

extern struct agent_session session;

/* Maps the recorder's memory. */
bool session_join(void);
/* Whether it is still wanted in the process with that pid, which may be a child after vfork. */
bool session_is_wanted(uint32_t pid);
/* Until no thread is in the signal handler, or for a moment if one stays there. */
void session_await_handlers(void);

struct message_writer {
	struct agent_message *message;
	struct agent_slot *first, *last;
	size_t slots;
};

/* Of the calling thread, now. False if there is no room. */
bool message_begin(struct message_writer *writer, enum agent_message_kind kind, uint32_t tid);
/* Room at its end, which `last->size` then takes in. NULL if there is no more. */
uint8_t *message_room(struct message_writer *writer, size_t *size);
/* With AGENT_IS_AWAITED, it returns when the recorder has acted, or is taken to be stopped. */
void message_send(struct message_writer *writer, bool is_urgent);

/* Asks for ptrace, with one of the two kinds of message that do, and waits for it. */
void session_hand_over(enum agent_message_kind kind);
