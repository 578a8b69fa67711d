#include "agent/preload/session.h"

#include <fcntl.h>
#include <limits.h>
#include <linux/futex.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>

#define PATIENCE_NS (500 * NS_PER_MS)
/* For a slot. A recorder that is merely busy must not cost an allocation. */
#define BATCH_PATIENCE_NS (2 * NS_PER_SECOND)
#define PAUSE_NS 50000
/* One message must leave room for others. */
#define LONGEST_CHAIN (session.slots / 4)
/* The recorder is woken as each so many fill. */
#define SLOTS_PER_RING 16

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

static size_t size_with_slots(size_t slots)
{
	return offsetof(struct agent_memory, slots) + slots * sizeof(struct agent_slot);
}

bool session_join(void)
{
	long fd = has_recorder() ? sys(openat, AT_FDCWD,
				       invitation_memory_path(&session.invitation).text, O_RDWR) :
				   -1;
	struct rlimit space = {};
	long address;

	sys(prlimit64, 0, RLIMIT_AS, NULL, &space);
	session.slots = space.rlim_cur == RLIM_INFINITY ? AGENT_SLOTS : AGENT_FEW_SLOTS;
	address = sys(mmap, NULL, size_with_slots(session.slots), PROT_READ | PROT_WRITE,
		      MAP_SHARED, fd, 0);
	sys(close, fd);
	if (address < 0)
		return false;
	sys(madvise, address, size_with_slots(session.slots), MADV_DONTDUMP);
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
	sys(munmap, session.memory->slots, session.slots * sizeof(struct agent_slot));
}

void session_shrink(void)
{
	size_t surplus = __atomic_exchange_n(&session.slots, AGENT_FEW_SLOTS, __ATOMIC_SEQ_CST) -
			 AGENT_FEW_SLOTS;

	if (surplus && session_await_entries())
		sys(munmap, &session.memory->slots[AGENT_FEW_SLOTS],
		    surplus * sizeof(struct agent_slot));
}

static void ring_doorbell(void)
{
	__atomic_fetch_add(&session.memory->doorbell, 1, __ATOMIC_RELEASE);
	sys(futex, &session.memory->doorbell, FUTEX_WAKE, 1);
}

/* The lowest that is free, so that the same few pages are used again and again. */
static struct agent_slot *claim_slot(uint32_t tid, size_t slots)
{
	struct agent_memory *memory = session.memory;

	for (size_t i = 0; i < slots; i++) {
		uint32_t free = 0;

		/* Acquire orders our writes after the reads of the recorder, which freed it. */
		if (__atomic_load_n(&memory->states[i], __ATOMIC_RELAXED) ||
		    !__atomic_compare_exchange_n(&memory->states[i], &free, tid, false,
						 __ATOMIC_ACQUIRE, __ATOMIC_RELAXED))
			continue;
		if (session.follows_heap ? i % SLOTS_PER_RING == SLOTS_PER_RING - 1 :
					   i == AGENT_SLOTS / 8)
			ring_doorbell();
		memory->slots[i].next = memory->slots[i].size = 0;
		return &memory->slots[i];
	}
	if (sys(kill, session.invitation.fields[INVITATION_RECORDER], 0) == -ESRCH)
		session.is_invited = false;
	return NULL;
}

static bool begin_within(struct message_writer *writer, enum agent_message_kind kind, uint32_t tid,
			 size_t slots)
{
	struct agent_slot *slot = claim_slot(tid, slots);

	if (!slot)
		return false;
	*writer = (struct message_writer){ .message = (struct agent_message *)slot->data,
					   .first = slot,
					   .last = slot,
					   .slots = 1 };
	*writer->message =
		(struct agent_message){ .kind = kind,
					.flags = session.samples_time ? 0 : AGENT_IS_HEAP_ONLY,
					.pid = session.pid,
					.tid = tid,
					.time = sys_clock(CLOCK_MONOTONIC),
					.memory_at = (uintptr_t)session.memory };
	sys(prctl, PR_GET_NAME, writer->message->comm);
	slot->size = sizeof(*writer->message);
	return true;
}

bool message_begin(struct message_writer *writer, enum agent_message_kind kind, uint32_t tid)
{
	return begin_within(writer, kind, tid, session.slots);
}

uint8_t *message_room(struct message_writer *writer, size_t *size)
{
	/* It is read once, as another process could change it. */
	size_t used = __atomic_load_n(&writer->last->size, __ATOMIC_RELAXED);

	if (used >= sizeof(writer->last->data)) {
		struct agent_slot *slot = writer->slots++ < LONGEST_CHAIN ?
						  claim_slot(writer->message->tid, session.slots) :
						  NULL;

		if (!slot)
			return NULL;
		writer->last->next = slot - session.memory->slots + 1;
		writer->last = slot;
		used = 0;
	}
	*size = sizeof(writer->last->data) - used;
	return writer->last->data + used;
}

size_t message_append(struct message_writer *writer, const void *bytes, size_t size)
{
	size_t done = 0, part;

	for (uint8_t *room; done < size && (room = message_room(writer, &part)); done += part) {
		part = MIN(part, size - done);
		memcpy(room, (const char *)bytes + done, part);
		writer->last->size += part;
	}
	return done;
}

static uint32_t *state_of(const struct message_writer *writer)
{
	return &session.memory->states[writer->first - session.memory->slots];
}

static void publish(struct message_writer *writer, uint32_t state)
{
	/* Release: a recorder that sees this number also sees the thread's last message ready. */
	writer->message->sequence =
		__atomic_fetch_add(&session.memory->sequence, 1, __ATOMIC_ACQ_REL);
	/* Orders the message before this, for the recorder, which loads it with acquire. */
	__atomic_store_n(state_of(writer), state, __ATOMIC_RELEASE);
}

void message_send(struct message_writer *writer, bool is_urgent)
{
	uint32_t *state = state_of(writer);
	uint32_t ready = writer->message->tid | AGENT_SLOT_READY;
	bool is_awaited = writer->message->flags & AGENT_IS_AWAITED;
	uint64_t deadline = writer->message->time + PATIENCE_NS;
	struct timespec until = { .tv_sec = (time_t)(deadline / NS_PER_SECOND),
				  .tv_nsec = (long)(deadline % NS_PER_SECOND) };

	publish(writer, ready);
	if (is_urgent || is_awaited)
		ring_doorbell();
	for (long result = 0; is_awaited && (!result || result == -EINTR);)
		result = sys(futex, state, FUTEX_WAIT_BITSET, ready, &until, NULL,
			     FUTEX_BITSET_MATCH_ANY);
}

bool batch_begin(struct message_writer *writer, size_t slots, bool may_wait)
{
	uint32_t *rounds = &session.memory->rounds;

	for (uint64_t deadline = 0;;) {
		uint32_t seen = __atomic_load_n(rounds, __ATOMIC_ACQUIRE);

		if (begin_within(writer, AGENT_HEAP, session.pid, slots))
			break;
		if (!may_wait)
			return false;
		deadline = deadline ?: sys_clock(CLOCK_MONOTONIC) + BATCH_PATIENCE_NS;
		ring_doorbell();
		sys(futex, rounds, FUTEX_WAIT, seen,
		    &(struct timespec){ .tv_nsec = 10 * NS_PER_MS });
		may_wait = sys_clock(CLOCK_MONOTONIC) < deadline && has_recorder() &&
			   __atomic_load_n(&session.memory->heap_run, __ATOMIC_RELAXED);
	}
	publish(writer, session.pid | AGENT_SLOT_BATCH);
	return true;
}

void batch_pause(struct message_writer *writer)
{
	if (writer->last != writer->first) {
		batch_close(writer);
		return;
	}
	/* Both order the entry before them, for the recorder, which loads them with acquire. */
	__atomic_store_n(&writer->message->whole_size, writer->first->size, __ATOMIC_RELEASE);
	__atomic_store_n(state_of(writer), session.pid | AGENT_SLOT_BATCH | AGENT_SLOT_IDLE,
			 __ATOMIC_RELEASE);
}

bool batch_resume(const struct message_writer *writer)
{
	uint32_t busy = session.pid | AGENT_SLOT_BATCH;

	return __sync_bool_compare_and_swap(state_of(writer), busy | AGENT_SLOT_IDLE, busy);
}

/* The program's RSS is shown beside its heap, and should not swell with a burst of ours. */
static void leave_pages(const struct message_writer *writer)
{
	size_t index = writer->first - session.memory->slots;

	for (size_t left = writer->slots; left-- && index < session.slots;) {
		struct agent_slot *slot = &session.memory->slots[index];
		bool is_rare = index >= SLOTS_PER_RING;

		index = (size_t)__atomic_load_n(&slot->next, __ATOMIC_RELAXED) - 1;
		if (is_rare)
			sys(madvise, slot, sizeof(*slot), MADV_DONTNEED);
	}
}

void batch_close(struct message_writer *writer)
{
	leave_pages(writer);
	__atomic_store_n(state_of(writer), session.pid | AGENT_SLOT_READY, __ATOMIC_RELEASE);
	writer->first = NULL;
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
	if (!session.samples_time || !session_enter())
		return;
	ask_for_tracer(kind);
	session_leave();
}
