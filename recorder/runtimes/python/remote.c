#include "recorder/runtimes/python/remote.h"

#include <pthread.h>
#include <sys/syscall.h>

#include "agent/python/copy.h"
#include "base/clock.h"
#include "recorder/process/prefetch.h"
#include "recorder/process/proc.h"
#include "recorder/runtimes/python/remote_symbols.h"

#define MOST_STATES 16384
#define INDEX_NS (100 * NS_PER_MS)

struct remote_thread {
	struct python_thread python;
	struct prefetch_plan plan;
};

struct remote_python {
	struct memory_reader memory;
	struct prefetcher reader;
	uint32_t pid;
	bool is_sure, is_there;
	struct remote_symbols symbols;
	struct python python;
	bool is_identified;
	struct map threads;
	struct map states; /* by pthread; only a hint, which each walk checks */
	uint64_t indexed_at;
};

static bool read_memory(struct memory_reader *memory, uint64_t address, void *to, size_t size)
{
	return prefetcher_read(&((struct remote_python *)memory)->reader, address, to, size);
}

struct remote_python *remote_python_new(uint32_t pid)
{
	struct remote_python *remote = malloc(sizeof(*remote));

	if (remote)
		*remote = (struct remote_python){ .memory.read = read_memory,
						  .pid = pid,
						  .symbols.memory = &remote->memory };
	return remote;
}

static void free_thread(struct remote_thread *thread)
{
	if (thread)
		prefetch_plan_free(&thread->plan);
	free(thread);
}

void remote_python_free(struct remote_python *remote)
{
	if (!remote)
		return;
	map_each (entry, &remote->threads)
		free_thread(entry->value.pointer);
	map_free(&remote->threads);
	map_free(&remote->states);
	remote_symbols_free(&remote->symbols);
	prefetcher_free(&remote->reader);
	free(remote);
}

void remote_python_forget(struct remote_python *remote, uint32_t tid)
{
	free_thread(map_get_pointer(&remote->threads, tid, 0));
	map_remove(&remote->threads, tid, 0);
}

bool remote_python_is_there(struct remote_python *remote, uint32_t tid)
{
	AUTO(prefetch_plan_free) struct prefetch_plan plan = {};

	if (remote->is_sure || remote->is_there)
		return remote->is_there;
	prefetcher_begin(&remote->reader, tid, &plan);
	remote->is_there = remote_symbols_search(&remote->symbols, remote->pid, tid);
	remote->is_sure = true;
	buffer_free(&remote->reader.bytes);
	return remote->is_there;
}

void remote_python_doubt(struct remote_python *remote)
{
	remote->is_sure = false;
}

static bool identify(struct remote_python *remote, uint32_t tid)
{
	AUTO(prefetch_plan_free) struct prefetch_plan plan = {};

	if (remote->is_identified || !remote_python_is_there(remote, tid))
		return remote->is_identified;
	prefetcher_begin(&remote->reader, tid, &plan);
	remote->is_identified = python_identify(&remote->python, &remote->symbols.finder,
						&remote->memory) == PYTHON_KNOWN;
	return remote->is_identified;
}

/* 0 if it cannot be read. */
static uint64_t read_word(struct remote_python *remote, uint64_t address)
{
	uint64_t word;

	return prefetcher_read(&remote->reader, address, &word, sizeof(word)) ? word : 0;
}

/* Or else the first walk of each of many threads would go through the states of all. */
static void index_states(struct remote_python *remote, uint32_t tid)
{
	const struct python_layout *layout = &remote->python.layout;
	AUTO(prefetch_plan_free) struct prefetch_plan plan = {};
	uint64_t at;

	map_free(&remote->states);
	prefetcher_begin(&remote->reader, tid, &plan);
	at = read_word(remote, remote->python.runtime + layout->runtime.interpreters);
	at = read_word(remote, at + layout->interpreter.threads);
	for (size_t i = 0; at && i < MOST_STATES; i++) {
		map_put(&remote->states, read_word(remote, at + layout->thread.pthread), 0, at);
		at = read_word(remote, at + layout->thread.next);
	}
	buffer_free(&remote->reader.bytes);
	remote->indexed_at = monotonic_ns();
}

/* glibc keeps the head of a thread's robust mutexes at a fixed place in its descriptor. */
static uint64_t guess_pthread(uint32_t tid)
{
	uintptr_t theirs = 0, ours = 0;
	size_t size;

	syscall(SYS_get_robust_list, tid, &theirs, &size);
	syscall(SYS_get_robust_list, 0, &ours, &size);
	return theirs - (ours - (uintptr_t)pthread_self());
}

static struct remote_thread *find_thread(struct remote_python *remote, uint32_t tid,
					 uint64_t pthread)
{
	struct remote_thread *thread = map_get_pointer(&remote->threads, tid, 0);
	AUTO(buffer_free) struct buffer status = {};
	unsigned long inner = tid;

	if (thread)
		return thread;
	thread = calloc(1, sizeof(*thread));
	if (!thread || !map_put_pointer(&remote->threads, tid, 0, thread)) {
		free(thread);
		return NULL;
	}
	status = proc_status((pid_t)tid);
	proc_status_last(&status, "NSpid", &inner);
	pthread = pthread ?: guess_pthread(tid);
	if (!map_get(&remote->states, pthread, 0) && monotonic_ns() - remote->indexed_at > INDEX_NS)
		index_states(remote, tid);
	thread->python = (struct python_thread){ .tid = inner,
						 .state = map_get(&remote->states, pthread, 0) };
	return thread;
}

void remote_python_copy(struct remote_python *remote, const struct capture *capture,
			uint64_t pthread, uint64_t first_argument, struct buffer *copy)
{
	const struct unwind_state *user = &capture->user;
	struct remote_thread *thread;
	uint8_t *room;

	copy->len = 0;
	if (!identify(remote, capture->tid) ||
	    !(thread = find_thread(remote, capture->tid, pthread)) ||
	    !(room = buffer_room(copy, PYTHON_COPY_SIZE)))
		return;
	prefetcher_begin(&remote->reader, capture->tid, &thread->plan);
	thread->python.pthread = pthread;
	thread->python.sp = 0;
	if (user->arch)
		unwind_state_register(user, user->arch->sp, &thread->python.sp);
	copy->len = python_walk(&remote->python, &thread->python, &remote->memory, room,
				PYTHON_COPY_SIZE);
	if (!first_argument ||
	    !python_is_gil(&remote->python, &thread->python, &remote->memory, first_argument))
		return;
	/* A thread that is new, or calls back from C, waits for it before it has any frame. */
	if (!copy->len) {
		buffer_bytes(copy, &(struct python_copy_head){}, sizeof(struct python_copy_head));
		buffer_bytes(copy, &(struct python_item){ .kind = PYTHON_ITEM_LOOP },
			     sizeof(struct python_item));
	}
	python_copy_mark_gil_wait(copy->at);
}
