#include "marker/blocks.h"

#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include "marker/output.h"

#define PAUSE_NS 200000
/* Ten times as long as the recorder takes to notice that a block's thread is gone. */
#define PAUSES_FOR_ORPHANS 5000

__thread struct thread_state tr__thread;

/* Its destructor gives a thread's blocks back. */
static pthread_key_t thread_key;
static atomic_bool has_key; /* other threads may still be running at exit */

/* For hits that a fork interrupted: what they commit to, and the blocks that they were in. */
static struct mark_block nowhere;
static bool is_disowned[MARK_MAX_BLOCKS];

/* Acquire orders our writes after the reads of whoever freed the block with release. */
static bool claim(struct mark_block *block, uint32_t from)
{
	return __atomic_compare_exchange_n(&block->state, &from, MARK_BLOCK_CLAIMED, false,
					   __ATOMIC_ACQUIRE, __ATOMIC_RELAXED);
}

/* Another thread may take the block meanwhile. Then the choice is poorer, or its claim fails. */
static uint32_t sequence_of(const struct mark_block *block)
{
	return __atomic_load_n(&block->sequence, __ATOMIC_RELAXED);
}

/* The lowest, so that the same few pages are used again and again, and the rest never touched. */
static struct mark_block *claim_free(struct mark_block **oldest_full)
{
	struct mark_block *blocks = tr__session.memory->blocks;

	*oldest_full = NULL;
	for (struct mark_block *block = blocks; block < blocks + tr__session.block_count; block++) {
		/* Read once, or a block that is freed meanwhile would be neither free nor full. */
		uint32_t state = __atomic_load_n(&block->state, __ATOMIC_RELAXED);

		if (is_disowned[block - blocks])
			continue;
		if (state == MARK_BLOCK_FREE && claim(block, state))
			return block;
		if (state == MARK_BLOCK_FULL &&
		    (!*oldest_full ||
		     mark_sequence_precedes(sequence_of(block), sequence_of(*oldest_full))))
			*oldest_full = block;
	}
	return NULL;
}

static uint32_t released(void)
{
	return __atomic_load_n(&tr__session.memory->released, __ATOMIC_ACQUIRE);
}

static bool may_wait(void)
{
	return (tr__session.flags & MARK_WAITS) &&
	       !__atomic_load_n(&tr__session.memory->is_closed, __ATOMIC_RELAXED) &&
	       tr__recorder_is_alive();
}

/* After a refusal, it does not look again until something was freed: dropping must be cheap too. */
static struct mark_block *find_block(struct level *level)
{
	struct mark_block *block, *oldest_full;
	unsigned idle_pauses = 0;

	if (level->was_refused && level->refused_at == released())
		return NULL;
	for (;;) {
		level->refused_at = released();
		block = claim_free(&oldest_full);
		if (!block && oldest_full && tr__session.mode == SESSION_FLIGHT &&
		    claim(oldest_full, MARK_BLOCK_FULL))
			block = oldest_full;
		if (block)
			break;
		if (level->refused_at != released() ||
		    (oldest_full && tr__session.mode == SESSION_FLIGHT))
			continue;
		/* If every block is some live thread's own, no waiting need ever free one. */
		idle_pauses = oldest_full ? 0 : idle_pauses + 1;
		if (idle_pauses > PAUSES_FOR_ORPHANS || !may_wait())
			break;
		/* Not nanosleep(), where the thread could be cancelled in the middle of a hit. */
		syscall(SYS_nanosleep, (long[]){ 0, PAUSE_NS }, NULL);
	}
	level->was_refused = !block;
	return block;
}

static bool acquire(struct level *level)
{
	struct mark_memory *memory = tr__session.memory;
	struct mark_block *block = find_block(level);

	if (!block)
		return false;
	if (has_key)
		pthread_setspecific(thread_key, &tr__thread);
	block->used = 0;
	block->pid = getpid();
	block->tid = syscall(SYS_gettid);
	block->pid_namespace = tr__session.pid_namespace;
	block->has_clock_offset = tr__session.has_clock_offset;
	block->clock_offset[0] = (uint32_t)tr__session.clock_offset;
	block->clock_offset[1] = (uint64_t)tr__session.clock_offset >> 32;
	prctl(PR_GET_NAME, block->comm);
	/* Release: a recorder that sees this number also sees the thread's last block full. */
	__atomic_store_n(&block->sequence,
			 __atomic_fetch_add(&memory->sequence, 1, __ATOMIC_ACQ_REL),
			 __ATOMIC_RELAXED);
	/* Orders the header before this, for the recorder, which loads it with acquire. */
	__atomic_store_n(&block->state, MARK_BLOCK_ACTIVE, __ATOMIC_RELEASE);
	level->block = block;
	level->at = level->start = memory->data[block - memory->blocks];
	level->end = level->start + MARK_BLOCK_SIZE;
	return true;
}

static void retire(struct level *level)
{
	struct mark_block *block = level->block;

	*level = (struct level){ .was_refused = level->was_refused,
				 .refused_at = level->refused_at };
	if (!block || block == &nowhere)
		return;
	if (tr__session.mode == SESSION_FILE)
		tr__output_block(block);
	else /* orders the last store of `used` before this, for the recorder's acquire */
		__atomic_store_n(&block->state, MARK_BLOCK_FULL, __ATOMIC_RELEASE);
	if (tr__session.mode != SESSION_RECORDER)
		__atomic_fetch_add(&tr__session.memory->released, 1, __ATOMIC_RELEASE);
}

bool tr__make_room(struct level *level, size_t size, uint64_t now)
{
	int saved = errno, cancel, times = level->has_gap ? 2 : 1;

	/* With no recorder to collect them, hits are written at least when the high half moves. */
	if ((size_t)(level->end - level->at) < size + times * TIME_RECORD_SIZE ||
	    tr__session.mode == SESSION_FILE || level->block == &nowhere) {
		pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel);
		retire(level);
		acquire(level);
		pthread_setcancelstate(cancel, &cancel);
	}
	errno = saved;
	level->has_gap = !level->block;
	if (!level->block)
		return false;
	level->time_high = now >> 32;
	while (times--) {
		level->at = put_head(level->at, MARK_ID_TIME, TIME_RECORD_SIZE, now);
		level->at = mempcpy(level->at, &level->time_high, sizeof(level->time_high));
	}
	return true;
}

static void close_counters(void)
{
	for (size_t i = 0; i < MARK_MAX_COUNTERS; i++) {
		if (tr__thread.counters[i].fd_plus_1)
			close(tr__thread.counters[i].fd_plus_1 - 1);
		tr__thread.counters[i].fd_plus_1 = 0;
	}
}

/* A level that is in use belongs to a hit that was interrupted, and may yet go on. */
static void leave_thread(void *unused)
{
	unsigned depth = tr__thread.depth;

	(void)unused;
	tr__thread.depth = LEVELS;
	__atomic_signal_fence(__ATOMIC_SEQ_CST);
	for (unsigned i = depth; i < LEVELS; i++)
		retire(&tr__thread.levels[i]);
	close_counters();
	__atomic_signal_fence(__ATOMIC_SEQ_CST);
	tr__thread.depth = depth;
}

bool tr__blocks_start(void)
{
	has_key = !pthread_key_create(&thread_key, leave_thread);
	return has_key;
}

/* The key must go, as this code may be about to be unloaded. */
void tr__blocks_stop(void)
{
	has_key = false;
	pthread_key_delete(thread_key);
	leave_thread(NULL);
}

/*
 * A hit that a fork interrupted is the parent's, but the child goes on with it, through pointers
 * that it already has. So the child gets private pages there, and never uses that block again.
 */
static void disown(struct level *level)
{
	if (level->block == &nowhere)
		return;
	is_disowned[level->block - tr__session.memory->blocks] = true;
	if (tr__session.mode == SESSION_RECORDER)
		(void)!mmap(level->start, MARK_BLOCK_SIZE, PROT_READ | PROT_WRITE,
			    MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
	level->block = &nowhere;
	level->time_high = UINT32_MAX; /* so that the next hit asks for room */
}

void tr__blocks_after_fork(void)
{
	struct mark_memory *memory = tr__session.memory;

	close_counters();
	for (unsigned i = 0; i < LEVELS; i++) {
		if (i < tr__thread.depth && tr__thread.levels[i].block)
			disown(&tr__thread.levels[i]);
		else
			tr__thread.levels[i] = (struct level){};
	}
	if (tr__session.mode == SESSION_RECORDER)
		return;
	/* The memory is now a copy. A flight recorder keeps the past; a file has it already. */
	for (uint32_t i = 0; i < tr__session.block_count; i++)
		if (memory->blocks[i].state)
			memory->blocks[i].state =
				tr__session.mode == SESSION_FLIGHT &&
						memory->blocks[i].state != MARK_BLOCK_CLAIMED ?
					MARK_BLOCK_FULL :
					MARK_BLOCK_FREE;
}
