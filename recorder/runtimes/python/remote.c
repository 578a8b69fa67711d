#include "recorder/runtimes/python/remote.h"

#include "agent/python/copy.h"
#include "recorder/process/prefetch.h"
#include "recorder/runtimes/python/remote_symbols.h"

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

static struct remote_thread *find_thread(struct remote_python *remote, uint32_t tid)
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
	thread->python.tid = inner;
	return thread;
}

void remote_python_copy_wait(struct remote_python *remote, const struct capture *capture,
			     uint64_t pthread, uint64_t first_argument, struct buffer *copy)
{
	const struct unwind_state *user = &capture->user;
	struct remote_thread *thread;
	uint8_t *room;

	copy->len = 0;
	if (!remote_python_is_there(remote, capture->tid) ||
	    !(thread = find_thread(remote, capture->tid)) ||
	    !(room = buffer_room(copy, PYTHON_COPY_SIZE)))
		return;
	prefetcher_begin(&remote->reader, capture->tid, &thread->plan);
	if (!remote->is_identified && python_identify(&remote->python, &remote->symbols.finder,
						      &remote->memory) != PYTHON_KNOWN)
		return;
	remote->is_identified = true;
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

void remote_python_copy(struct remote_python *remote, const struct capture *capture,
			uint64_t pthread, struct buffer *copy)
{
	remote_python_copy_wait(remote, capture, pthread, 0, copy);
}
