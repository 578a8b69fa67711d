#include "agent/preload/heap_journal.h"

#include <linux/futex.h>
#include <sys/mman.h>

#include "agent/preload/heap_strides.h"
#include "agent/preload/mappings.h"
#include "agent/preload/objects.h"
#include "agent/preload/sampler.h"
#include "agent/preload/signals.h"

/* The kernel kills for one of these if it is blocked. */
#define FAULTS (SIGNAL_BIT(SIGSEGV) | SIGNAL_BIT(SIGBUS) | SIGNAL_BIT(SIGSYS) | SIGNAL_BIT(SIGTRAP))
#define SPINS 100
#define LOOK_NS (NS_PER_MS / 10)

enum lock_state {
	UNLOCKED,
	LOCKED,
	CONTENDED,
};

/* A child that is made behind libc's back finds it empty, and so writes nothing for its parent. */
static struct {
	_Alignas(4096) uint32_t lock;
	uint64_t run; /* 0 if it is off */
	struct message_writer batch;
	uint64_t looked_at;
	bool has_waited_vainly; /* for room, since there last was some */
} journal;

static struct {
	_Alignas(4096) uint8_t bytes[MIRROR_SIZE];
	bool is_used;
} mirror;

static _Alignas(8) char python_frames[PYTHON_COPY_SIZE];

/* libc's would go through whatever else is preloaded. NULL if the kernel gives no vdso. */
static int (*vdso_clock)(int clock, struct timespec *now);
static long (*vdso_cpu)(uint32_t *cpu, void *node, void *unused);

bool journal_is_on(void)
{
	uint64_t run = __atomic_load_n(&journal.run, __ATOMIC_RELAXED);

	return run && run == __atomic_load_n(&session.memory->heap_run, __ATOMIC_RELAXED);
}

bool journal_lock(uint64_t *mask)
{
	bool is_held = false;

	if (!journal_is_on())
		return false;
	sys(rt_sigprocmask, SIG_BLOCK, &(uint64_t){ ~FAULTS }, mask, sizeof(*mask));
	for (int i = 0; !is_held && i < SPINS; i++)
		is_held = !__atomic_load_n(&journal.lock, __ATOMIC_RELAXED) &&
			  __sync_bool_compare_and_swap(&journal.lock, UNLOCKED, LOCKED);
	while (!is_held && __atomic_exchange_n(&journal.lock, CONTENDED, __ATOMIC_ACQUIRE))
		sys(futex, &journal.lock, FUTEX_WAIT_PRIVATE, CONTENDED);
	if (journal.run)
		return true;
	journal_unlock(*mask);
	return false;
}

void journal_unlock(uint64_t mask)
{
	if (__atomic_exchange_n(&journal.lock, UNLOCKED, __ATOMIC_RELEASE) == CONTENDED)
		sys(futex, &journal.lock, FUTEX_WAKE_PRIVATE, 1);
	sys(rt_sigprocmask, SIG_SETMASK, &mask, NULL, sizeof(mask));
}

static void close_batch(void)
{
	if (journal.batch.first && batch_resume(&journal.batch))
		batch_close(&journal.batch);
	journal.batch.first = NULL;
}

/* Half of the slots are kept from stacks, so that frees still go out if the recorder is stopped. */
static bool make_room(size_t size, bool is_free)
{
	struct message_writer *batch = &journal.batch;
	size_t slots = is_free ? session.slots : session.slots / 2;

	if (batch->first && batch_resume(batch)) {
		if (batch->first->size + size <= sizeof(batch->first->data))
			return true;
		batch_close(batch);
	}
	batch->first = NULL;
	journal.has_waited_vainly = !batch_begin(batch, slots, !journal.has_waited_vainly);
	return batch->first;
}

static struct heap_entry stamp(struct heap_entry entry)
{
	struct timespec now;

	/* Only a thread that libc has started for itself is new here. */
	if (!this_thread.tid)
		sampler_identify();
	entry.tid = this_thread.tid;
	entry.time = vdso_clock && !vdso_clock(CLOCK_MONOTONIC, &now) ? (uint64_t)timespec_ns(now) :
									sys_clock(CLOCK_MONOTONIC);
	return entry;
}

void journal_note(struct heap_entry entry)
{
	if (!make_room(sizeof(entry), true)) {
		__atomic_store_n(&session.memory->has_lost_frees, true, __ATOMIC_RELEASE);
		return;
	}
	entry = stamp(entry);
	message_append(&journal.batch, &entry, sizeof(entry));
	batch_pause(&journal.batch);
}

void journal_count_loss(void)
{
	__atomic_fetch_add(&session.memory->lost_allocations, 1, __ATOMIC_RELAXED);
}

static inline __attribute__((always_inline)) void read_registers(struct heap_origin *origin)
{
#ifdef __x86_64__
	__asm__ volatile("mov %%rbx, 0(%0); mov %%rbp, 8(%0); mov %%rsp, 16(%0)\n"
			 "mov %%r12, 24(%0); mov %%r13, 32(%0); mov %%r14, 40(%0)\n"
			 "mov %%r15, 48(%0); lea 0(%%rip), %%rax; mov %%rax, 56(%0)"
			 :
			 : "D"(origin->registers)
			 : "rax", "memory");
#else
	(void)origin;
#endif
}

/* Perf events tell of new code, so then the loader is watched only for an interpreter. */
static void mind_loader(uint64_t time)
{
	uint64_t version;

	if (session.memory->has_perf && time < journal.looked_at + LOOK_NS)
		return;
	journal.looked_at = time;
	version = objects_version();
	if (!session.memory->has_perf && mappings_have_changed(version, time)) {
		close_batch();
		mappings_send(version);
	}
}

/* Gives the size of the Python frames. No library may go meanwhile. */
static size_t look_around(uint64_t time, uint64_t sp)
{
	size_t size;

	if (!session_enter())
		return 0;
	mind_loader(time);
	size = sampler_copy_python(python_frames, sp);
	session_leave();
	return size;
}

static bool is_same_piece(const uint8_t *a, const uint8_t *b)
{
	typedef uint64_t words __attribute__((vector_size(16), aligned(1), may_alias));
	words difference = {};

	for (size_t i = 0; i < PIECE_SIZE / sizeof(words); i++)
		difference |= ((const words *)a)[i] ^ ((const words *)b)[i];
	return !(difference[0] | difference[1]);
}

/* It sends from the mirror, as another thread may be writing to this one's stack. */
static void append_changes(struct heap_origin *origin, const uint8_t *end)
{
	mirror.is_used = true;
	for (size_t i = 0; i * PIECE_SIZE < origin->stack_size; i++) {
		size_t depth = MIN((i + 1) * PIECE_SIZE, origin->stack_size);
		size_t size = depth - i * PIECE_SIZE;
		uint8_t *known = mirror.bytes + MIRROR_SIZE - depth;

		if (size == PIECE_SIZE && is_same_piece(known, end - depth))
			continue;
		origin->changed[i / 64] |= UINT64_C(1) << i % 64;
		message_append(&journal.batch, memcpy(known, end - depth, size), size);
	}
}

bool journal_note_origin(struct heap_entry entry, struct heap_origin origin)
{
	struct message_writer *batch = &journal.batch;
	const size_t head_size = sizeof(entry) + sizeof(origin);
	uint64_t sp, size;
	uint8_t *head;

	entry = stamp(entry);
	read_registers(&origin);
	sp = origin.registers[2];
	origin.python_size = look_around(entry.time, sp);
	origin.stack_size = this_thread.stack.end - sp;
	size = head_size + origin.python_size + origin.stack_size;
	origin.is_mirrored = range_holds(this_thread.stack, sp) &&
			     origin.stack_size <= MIRROR_SIZE &&
			     size <= sizeof(batch->first->data) - sizeof(*batch->message);
	if (!make_room(origin.is_mirrored ? size : head_size, false)) {
		journal_count_loss();
		return false;
	}
	if (!vdso_cpu || vdso_cpu(&origin.cpu, NULL, NULL))
		sys(getcpu, &origin.cpu);
	head = batch->first->data + batch->first->size;
	batch->first->size += head_size;
	origin.python_size = message_append(batch, python_frames, origin.python_size);
	if (origin.is_mirrored)
		append_changes(&origin, pointer_to(this_thread.stack.end));
	else
		origin.stack_size = sampler_copy_stack(batch, sp);
	memcpy(head, &entry, sizeof(entry));
	memcpy(head + sizeof(entry), &origin, sizeof(origin));
	batch_pause(batch);
	if (entry.kind == ENTRY_ALLOCATE && entry.size < LONGEST_HEAP_INTERVAL)
		strides_charge(entry.time, origin.stack_size);
	return true;
}

void journal_start(enum heap_sight sight)
{
	uint64_t mask = 0;

	if (!vdso_clock) {
		vdso_clock = objects_symbol("__vdso_clock_gettime");
		vdso_cpu = objects_symbol("__vdso_getcpu");
	}
	sys(madvise, &journal, sizeof(journal), MADV_WIPEONFORK);
	sys(madvise, &mirror, sizeof(mirror), MADV_WIPEONFORK);
	if (mirror.is_used)
		memset(&mirror, 0, sizeof(mirror));
	journal = (__typeof__(journal)){ .run = session.invitation.fields[INVITATION_HEAP_RUN] };
	if (!journal_lock(&mask))
		return;
	journal_note((struct heap_entry){ .kind = ENTRY_START, .size = sight });
	journal.run *= sight != SIGHT_NONE;
	journal_unlock(mask);
}

void journal_stop(void)
{
	uint64_t mask = 0;

	if (!journal_lock(&mask))
		return;
	journal_note((struct heap_entry){ .kind = ENTRY_STOP });
	__atomic_store_n(&journal.run, 0, __ATOMIC_RELAXED);
	journal_unlock(mask);
}

void journal_shrink(void)
{
	uint64_t mask = 0;

	if (!journal_lock(&mask))
		return;
	close_batch();
	session_shrink();
	journal_unlock(mask);
}
