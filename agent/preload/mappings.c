#include "agent/preload/mappings.h"

#include <fcntl.h>
#include <sys/mman.h>

#include "agent/preload/apart.h"
#include "agent/preload/objects.h"
#include "agent/preload/sampler.h"

/* A JIT may make pages executable all the time. The reading for that takes one part in this many.
 */
#define REST_PER_COST 200
/* So much rest may be owed, since new pages come in bursts, above all when a runtime starts. */
#define MOST_OWED_NS (4 * NS_PER_SECOND)

/* Counts of the calls that gave pages of a file, and other pages, leave to execute. */
static uint64_t file_mappings, generated_mappings;

/* As they were before the last reading. Threads that race only read once too often. */
static struct {
	uint64_t files, generated, unloads;
	uint64_t rests_until;
} sent = { .unloads = UINT64_MAX };

/* Its cost is CPU time. On a busy machine, one wait for a CPU would be rested off for seconds. */
static void read_maps(void *context)
{
	struct message_writer *writer = context;
	uint64_t start = sys_clock(CLOCK_THREAD_CPUTIME_ID);
	long fd = sys(openat, AT_FDCWD, "/proc/thread-self/maps", O_RDONLY | O_CLOEXEC), got;
	size_t size;

	for (uint8_t *room;
	     (room = message_room(writer, &size)) && (got = sys(read, fd, room, size)) > 0;) {
		writer->last->size += got;
		writer->message->maps_size += got;
	}
	sys(close, fd);
	sent.rests_until = MAX(sent.rests_until, writer->message->time) +
			   (sys_clock(CLOCK_THREAD_CPUTIME_ID) - start) * REST_PER_COST;
}

bool mappings_have_changed(uint64_t version, uint64_t time)
{
	return version + __atomic_load_n(&file_mappings, __ATOMIC_RELAXED) != sent.files ||
	       (__atomic_load_n(&generated_mappings, __ATOMIC_RELAXED) != sent.generated &&
		time + MOST_OWED_NS >= sent.rests_until);
}

void mappings_append(struct message_writer *writer, uint64_t version)
{
	struct agent_message *message = writer->message;
	uint64_t files = version + __atomic_load_n(&file_mappings, __ATOMIC_RELAXED);
	uint64_t generated = __atomic_load_n(&generated_mappings, __ATOMIC_RELAXED);
	uint64_t unloads = __atomic_load_n(&objects_unloads, __ATOMIC_RELAXED);
	_Alignas(16) char stack[768];

	if (!mappings_have_changed(version, message->time))
		return;
	message->flags |= AGENT_HAS_NEW_CODE | (unloads != sent.unloads ? AGENT_HAS_UNLOADED : 0);
	if (session.has_threads)
		run_apart(read_maps, writer, stack + sizeof(stack));
	else
		read_maps(writer);
	sent.files = files;
	sent.generated = generated;
	sent.unloads = unloads;
}

void mappings_send(uint64_t version)
{
	struct message_writer writer;

	if (!message_begin(&writer, AGENT_MAPPINGS, this_thread.tid))
		return;
	mappings_append(&writer, version);
	message_send(&writer, true);
}

void mappings_forget(void)
{
	file_mappings++;
}

/* Large files are on, so mmap() is mmap64() to the compiler. Programs call either. */
WRAPPER void *mmap64(void *address, size_t size, int protection, int flags, int fd, off64_t offset)
{
	if (!(protection & PROT_EXEC))
		return NEXT(mmap64)(address, size, protection, flags, fd, offset);
	address = NEXT(mmap64)(address, size, protection, flags, fd, offset);
	__atomic_fetch_add(flags & MAP_ANONYMOUS ? &generated_mappings : &file_mappings, 1,
			   __ATOMIC_RELAXED);
	return address;
}

WRAPPER extern __typeof__(mmap64) plain_mmap __asm__("mmap")
	__attribute__((alias("mmap64"), nothrow, leaf));

WRAPPER int mprotect(void *address, size_t size, int protection)
{
	int result;

	/* The guard of a coroutine's stack, which was cut out of the thread's. */
	if (!(protection & PROT_READ) && range_holds(this_thread.stack, (uintptr_t)address))
		this_thread.stack.start = (uintptr_t)address + size;
	if (!(protection & PROT_EXEC))
		return NEXT(mprotect)(address, size, protection);
	result = NEXT(mprotect)(address, size, protection);
	__atomic_fetch_add(&generated_mappings, 1, __ATOMIC_RELAXED);
	return result;
}
