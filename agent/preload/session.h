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
	bool has_left; /* It makes no call of its own any more: a seccomp filter may kill for it. */
	bool samples_time, follows_heap;
	size_t slots; /* that it has mapped */
	bool has_threads;
	bool has_cpu_timer; /* of the program's, on the clock of the whole process */
	unsigned entries;   /* threads between session_enter() and session_leave() */
};

extern struct agent_session session;
/*
 * For `has_left` in a child that fork() did not make, as after vfork its memory is the parent's.
 * That one's next sample clears it.
 */
extern __thread bool child_has_left __attribute__((tls_model("initial-exec")));

static inline bool session_has_left(void)
{
	return session.has_left || child_has_left;
}

/* Maps the recorder's memory. */
bool session_join(void);
/* Whether it is still wanted in the process with that pid, which may be a child after vfork. */
bool session_is_wanted(uint32_t pid);
/* Whether that holds for the calling process, and it is the one that the recorder was told of. */
bool session_is_own(void);

/* Around what must not be under way when the agent leaves, or a library goes. False if it has left.
 */
bool session_enter(void);
void session_leave(void);
/* Until no thread is between the two. False if one stays there for long. */
bool session_await_entries(void);
/* Unmaps all of the recorder's memory but its head. */
void session_release(void);
/* The same for all but a few slots. The caller must have none. */
void session_shrink(void);

struct message_writer {
	struct agent_message *message;
	struct agent_slot *first, *last;
	size_t slots;
};

/* Of the calling thread, now. False if there is no room. */
bool message_begin(struct message_writer *writer, enum agent_message_kind kind, uint32_t tid);
/* Room at its end, which `last->size` then takes in. NULL if there is no more. */
uint8_t *message_room(struct message_writer *writer, size_t *size);
/* Gives how much of it has found room. */
size_t message_append(struct message_writer *writer, const void *bytes, size_t size);
/* With AGENT_IS_AWAITED, it returns when the recorder has acted, or is taken to be stopped. */
void message_send(struct message_writer *writer, bool is_urgent);

/*
 * One thread at a time writes the process's batch. It begins in one of the first `slots`; if none
 * is free, `may_wait` gives the recorder some time.
 */
bool batch_begin(struct message_writer *writer, size_t slots, bool may_wait);
/* After each entry. A batch that has outgrown its first slot is closed. */
void batch_pause(struct message_writer *writer);
/* False if the recorder has taken it meanwhile. */
bool batch_resume(const struct message_writer *writer);
void batch_close(struct message_writer *writer);

/* Asks for ptrace, with one of the two kinds of message that do, and waits for it. */
void session_hand_over(enum agent_message_kind kind);
