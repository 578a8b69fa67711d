#include "recorder/sources/waits/futex.h"

#include <linux/futex.h>

#include "recorder/process/peek.h"

#define LOCK_PI2 13 /* FUTEX_LOCK_PI2, since Linux 5.14 */
#define MOST_TIDS (4 << 20)
#define MOST_LEARNED 65536

/* Of a mutex's word, and of its kind. */
#define CONTENDED 2
#define CEILING_BITS 0xfff80000
#define TYPE_BITS 3
#define TYPE_RECURSIVE 1
#define KIND_ROBUST 16
#define KIND_INHERITS 32
#define KIND_PROTECTS 64
#define KIND_SHARED 128
#define KIND_ELISION_BITS 768

enum futex_verdict {
	VERDICT_NONE,
	VERDICT_MUTEX,
	VERDICT_OTHER,
};

struct glibc_mutex {
	uint32_t word, count, owner, users, kind, spins;
	uint64_t list[2]; /* of robust ones */
};

struct glibc_rwlock {
	uint32_t readers, writers, phase_futex, writers_futex, padding[2];
	uint32_t tail[2]; /* the writer and whether it is shared, in an order of the word size's */
};

static unsigned operation_of(const struct blocked_call *call)
{
	return call->arguments[1] & FUTEX_CMD_MASK;
}

static bool is_private(const struct blocked_call *call)
{
	return call->arguments[1] & FUTEX_PRIVATE_FLAG;
}

/* The protocol of a mutex that glibc waits for in this way, or 0; -1 if it waits so for none. */
static int protocol_of(const struct blocked_call *call)
{
	unsigned operation = operation_of(call);
	uint32_t value = call->arguments[2];
	bool is_timed = call->arguments[3];

	if (operation == FUTEX_LOCK_PI || operation == LOCK_PI2)
		return KIND_INHERITS;
	if (operation != FUTEX_WAIT && operation != FUTEX_WAIT_BITSET)
		return -1;
	if (!is_private(call) && value > FUTEX_WAITERS && (value & FUTEX_TID_MASK) < MOST_TIDS)
		return KIND_ROBUST;
	/* Rust's mutex has the same values, but waits with the other operation. */
	if ((value & ~CEILING_BITS) != CONTENDED || (operation == FUTEX_WAIT_BITSET && !is_timed))
		return -1;
	return value & CEILING_BITS ? KIND_PROTECTS : 0;
}

static bool read_mutex(const struct blocked_call *call, struct glibc_mutex *mutex)
{
	size_t size = call->is_32_bit ? offsetof(struct glibc_mutex, list) : sizeof(*mutex);
	struct glibc_mutex raw = {};

	if (peek((pid_t)call->task.tid, call->arguments[0], &raw, size) != size)
		return false;
	*mutex = raw;
	if (call->is_32_bit) {
		mutex->users = raw.kind;
		mutex->kind = raw.users;
	}
	return true;
}

/* Whether the memory could be a mutex of that protocol, held or free. */
static bool mutex_is_plausible(const struct blocked_call *call, const struct glibc_mutex *mutex,
			       unsigned protocol)
{
	const unsigned protocols = KIND_ROBUST | KIND_INHERITS | KIND_PROTECTS;
	unsigned kind = mutex->kind;

	if (kind & ~(TYPE_BITS | protocols | KIND_SHARED | KIND_ELISION_BITS) ||
	    (protocol ? !(kind & protocol) : kind & protocols) || mutex->users >= MOST_TIDS)
		return false;
	if (kind & KIND_ROBUST)
		return !is_private(call);
	return is_private(call) == !(kind & KIND_SHARED) && mutex->owner < MOST_TIDS &&
	       !mutex->list[0] && !mutex->list[1] &&
	       (kind & KIND_INHERITS || (mutex->word & ~CEILING_BITS) <= CONTENDED) &&
	       (protocol || !mutex->count || (kind & TYPE_BITS) == TYPE_RECURSIVE);
}

static uint32_t mutex_owner(const struct glibc_mutex *mutex)
{
	if (mutex->kind & (KIND_ROBUST | KIND_INHERITS))
		return mutex->word & FUTEX_TID_MASK;
	return mutex->word & ~CEILING_BITS && mutex->users ? mutex->owner : 0;
}

/*
 * libc's own locks and Go's are waited for just as a mutex is, and zeros may follow them. They give
 * themselves away by being locked with no owner, which a mutex is only for a moment.
 */
static enum futex_verdict judge_mutex(const struct blocked_call *call, enum futex_verdict known,
				      struct holder_finder *finder, struct wait_waker *waker)
{
	int protocol = protocol_of(call);
	struct glibc_mutex mutex;
	struct task holder;

	if (protocol < 0)
		return VERDICT_NONE;
	if (call_is_over(call) && known == VERDICT_MUTEX)
		return known;
	if (!read_mutex(call, &mutex))
		return known;
	if (!mutex_is_plausible(call, &mutex, protocol))
		return VERDICT_OTHER;
	if (!(mutex.word & (protocol & KIND_PROTECTS ? ~CEILING_BITS : UINT32_MAX)))
		return known ?: VERDICT_MUTEX;
	holder = holder_of_memory(finder, call, mutex_owner(&mutex), mutex.kind & KIND_SHARED);
	if (!holder.tid)
		return known ?: protocol ? VERDICT_MUTEX : VERDICT_OTHER;
	if (!call_is_over(call))
		waker_set_holder(waker, call, holder);
	return VERDICT_MUTEX;
}

/* While a writer has it, both readers and writers wait for a 3 to change, each in their own word.
 */
static struct task rwlock_writer(const struct blocked_call *call, struct holder_finder *finder)
{
	static const size_t places[] = { offsetof(struct glibc_rwlock, phase_futex),
					 offsetof(struct glibc_rwlock, writers_futex) };
	struct glibc_rwlock lock;

	for (size_t i = 0; i < ARRAY_SIZE(places) && (uint32_t)call->arguments[2] == 3; i++)
		if (peek((pid_t)call->task.tid, call->arguments[0] - places[i], &lock,
			 sizeof(lock)) == sizeof(lock) &&
		    (lock.readers & 3) == 3 && (lock.phase_futex | 2) == 3 &&
		    (lock.writers_futex | 2) == 3 && !lock.padding[0] && !lock.padding[1])
			return holder_of_memory(finder, call, lock.tail[call->is_32_bit],
						!is_private(call));
	return (struct task){};
}

/*
 * pthread_join() waits for the tid in a thread's descriptor to be cleared. The head of the thread's
 * list of robust mutexes follows that, and is known by the offset which it states.
 */
static struct task joined_thread(const struct blocked_call *call, struct holder_finder *finder)
{
	const int32_t offset = call->is_32_bit ? -20 : -32;
	uint32_t tid = call->arguments[2];
	int32_t words[10] = {};

	if (is_private(call) || !tid)
		return (struct task){};
	peek((pid_t)call->task.tid, call->arguments[0], words, sizeof(words));
	for (size_t i = 1; i < ARRAY_SIZE(words) && (uint32_t)words[0] == tid; i++)
		if (words[i] == offset)
			return holder_of_memory(finder, call, tid, false);
	return (struct task){};
}

void futex_explain(const struct blocked_call *call, struct map *learned,
		   struct holder_finder *finder, struct wait_cause *cause)
{
	uint64_t address = call->arguments[0];
	enum futex_verdict known = map_get(learned, address, 0);
	enum futex_verdict verdict = judge_mutex(call, known, finder, &cause->waker);
	struct task holder;

	cause->lock.kind = verdict == VERDICT_MUTEX ? LOCK_MUTEX : LOCK_FUTEX;
	cause->lock.address = address;
	if (verdict && verdict != known) {
		if (learned->len >= MOST_LEARNED)
			map_free(learned);
		map_put(learned, address, 0, verdict);
	}
	if (verdict == VERDICT_MUTEX || call_is_over(call) ||
	    (operation_of(call) != FUTEX_WAIT && operation_of(call) != FUTEX_WAIT_BITSET))
		return;
	holder = rwlock_writer(call, finder);
	waker_set_holder(&cause->waker, call, holder.tid ? holder : joined_thread(call, finder));
}
