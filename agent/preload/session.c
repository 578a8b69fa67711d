#include "agent/preload/session.h"

#include <fcntl.h>
#include <limits.h>
#include <linux/futex.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>

#define PATIENCE_NS (500 * NS_PER_MS)
#define PAUSE_NS 50000
/* One message must leave room for others. */
#define LONGEST_CHAIN (AGENT_SLOTS / 4)

struct agent_session session;
__thread bool child_has_left __attribute__((tls_model("initial-exec")));

/* The recorder may have ended, and its pid have gone to another process. */
static bool has_recorder(void)
{
	struct stat status = {};

	return sys(newfstatat, AT_FDCWD, invitation_memory_path(&session.invitation).text,
		   &status) == 0 &&
	       status.st_ino == session.invitation.fields[INVITATION_INODE] &&
	       status.st_size == sizeof(*session.memory);
}

bool session_join(void)
{
	long fd = has_recorder() ? sys(openat, AT_FDCWD,
				       invitation_memory_path(&session.invitation).text, O_RDWR) :
				   -1;
	long address =
		sys(mmap, NULL, sizeof(*session.memory), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);

	sys(close, fd);
	if (address < 0)
		return false;
	sys(madvise, address, sizeof(*session.memory), MADV_DONTDUMP);
	session.memory = pointer_to(address);
	agent_readmit(session.memory, session.pid);
	return true;
}

static bool is_dismissed(uint32_t pid)
{
	return __atomic_load_n(&session.memory->dismissed[pid % AGENT_DISMISSALS],
			       __ATOMIC_RELAXED) == pid;
}

bool session_is_wanted(uint32_t pid)
{
	if (session.memory && (is_dismissed(session.pid) ||
			       __atomic_load_n(&session.memory->is_closed, __ATOMIC_RELAXED)))
		session.is_invited = false;
	return session.is_invited && !session_has_left() && !(session.memory && is_dismissed(pid));
}

bool session_is_own(void)
{
	return session_is_wanted(session.pid) && sys(getpid) == session.pid;
}

bool session_enter(void)
{
	/* Pairs with session_await_entries(): either this sees the change, or that the entry. */
	__atomic_fetch_add(&session.entries, 1, __ATOMIC_SEQ_CST);
	if (!__atomic_load_n(&session.has_left, __ATOMIC_SEQ_CST))
		return true;
	session_leave();
	return false;
}

void session_leave(void)
{
	__atomic_fetch_sub(&session.entries, 1, __ATOMIC_RELEASE);
}

bool session_await_entries(void)
{
	__atomic_thread_fence(__ATOMIC_SEQ_CST);
	for (uint64_t waited = 0; waited < PATIENCE_NS; waited += PAUSE_NS) {
		if (!__atomic_load_n(&session.entries, __ATOMIC_ACQUIRE))
			return true;
		sys(nanosleep, &(struct timespec){ .tv_nsec = PAUSE_NS });
	}
	return false;
}

void session_release(void)
{
	sys(munmap, session.memory->slots, sizeof(session.memory->slots));
}

static void ring_doorbell(void)
{
	__atomic_fetch_add(&session.memory->doorbell, 1, __ATOMIC_RELEASE);
	sys(futex, &session.memory->doorbell, FUTEX_WAKE, 1);
}

/* The lowest that is free, so that the same few pages are used again and again. */
static struct agent_slot *claim_slot(uint32_t tid)
{
	struct agent_memory *memory = session.memory;

	for (size_t i = 0; i < AGENT_SLOTS; i++) {
		uint32_t free = 0;

		/* Acquire orders our writes after the reads of the recorder, which freed it. */
		if (__atomic_load_n(&memory->states[i], __ATOMIC_RELAXED) ||
		    !__atomic_compare_exchange_n(&memory->states[i], &free, tid, false,
						 __ATOMIC_ACQUIRE, __ATOMIC_RELAXED))
			continue;
		if (i == AGENT_SLOTS / 8)
			ring_doorbell();
		memory->slots[i].next = memory->slots[i].size = 0;
		return &memory->slots[i];
	}
	if (sys(kill, session.invitation.fields[INVITATION_RECORDER], 0) == -ESRCH)
		session.is_invited = false;
	return NULL;
}

bool message_begin(struct message_writer *writer, enum agent_message_kind kind, uint32_t tid)
{
	struct agent_slot *slot = claim_slot(tid);

	if (!slot)
		return false;
	*writer = (struct message_writer){ .message = (struct agent_message *)slot->data,
					   .first = slot,
					   .last = slot,
					   .slots = 1 };
	*writer->message = (struct agent_message){ .kind = kind,
						   .pid = session.pid,
						   .tid = tid,
						   .time = sys_clock(CLOCK_MONOTONIC),
						   .memory_at = (uintptr_t)session.memory };
	sys(prctl, PR_GET_NAME, writer->message->comm);
	slot->size = sizeof(*writer->message);
	return true;
}

uint8_t *message_room(struct message_writer *writer, size_t *size)
{
	/* It is read once, as another process could change it. */
	size_t used = __atomic_load_n(&writer->last->size, __ATOMIC_RELAXED);

	if (used >= sizeof(writer->last->data)) {
		struct agent_slot *slot =
			writer->slots++ < LONGEST_CHAIN ? claim_slot(writer->message->tid) : NULL;

		if (!slot)
			return NULL;
		writer->last->next = slot - session.memory->slots + 1;
		writer->last = slot;
		used = 0;
	}
	*size = sizeof(writer->last->data) - used;
	return writer->last->data + used;
}

void message_send(struct message_writer *writer, bool is_urgent)
{
	uint32_t *state = &session.memory->states[writer->first - session.memory->slots];
	uint32_t ready = writer->message->tid | AGENT_SLOT_READY;
	bool is_awaited = writer->message->flags & AGENT_IS_AWAITED;
	uint64_t deadline = writer->message->time + PATIENCE_NS;
	struct timespec until = { .tv_sec = (time_t)(deadline / NS_PER_SECOND),
				  .tv_nsec = (long)(deadline % NS_PER_SECOND) };

	/* Release: a recorder that sees this number also sees the thread's last message ready. */
	writer->message->sequence =
		__atomic_fetch_add(&session.memory->sequence, 1, __ATOMIC_ACQ_REL);
	/* Orders the message before this, for the recorder, which loads it with acquire. */
	__atomic_store_n(state, ready, __ATOMIC_RELEASE);
	if (is_urgent || is_awaited)
		ring_doorbell();
	for (long result = 0; is_awaited && (!result || result == -EINTR);)
		result = sys(futex, state, FUTEX_WAIT_BITSET, ready, &until, NULL,
			     FUTEX_BITSET_MATCH_ANY);
}

static void ask_for_tracer(enum agent_message_kind kind)
{
	uint64_t recorder = session.invitation.fields[INVITATION_RECORDER];
	uint32_t parent = sys(getppid);
	struct message_writer writer;

	/* In another pid namespace the numbers mean nothing. The recorder will come across it. */
	if (!parent || sys(kill, recorder, 0) == -ESRCH ||
	    !message_begin(&writer, kind, sys(gettid)))
		return;
	writer.message->pid = sys(getpid);
	writer.message->parent_pid = parent;
	writer.message->flags = AGENT_IS_AWAITED;
	/* Under Yama the tracer, which is the recorder's child, needs leave. */
	sys(prctl, PR_SET_PTRACER, recorder);
	message_send(&writer, true);
}

void session_hand_over(enum agent_message_kind kind)
{
	if (!session.memory || !session_enter())
		return;
	ask_for_tracer(kind);
	session_leave();
}
