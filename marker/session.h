/* The process's one connection to whoever wants its markers. It is made before main, or never. */
#pragma once

#include <time.h>

#include "base/util.h"
#include "format/mark_memory.h"

enum session_mode {
	SESSION_NONE,
	SESSION_RECORDER,
	SESSION_FILE,	/* TR_MARK_OUTPUT: threads write their own blocks out */
	SESSION_FLIGHT, /* TR_MARK_FLIGHT: blocks stay in memory until they are used again */
};

struct process_session {
	enum session_mode mode;
	struct mark_memory *memory;
	uint32_t block_count, flags;
	uint32_t pid_namespace;
	bool has_clock_offset;
	int64_t clock_offset; /* of its time namespace */
};

extern struct process_session tr__session;

/* False if nobody wants any marker. */
bool tr__session_start(void);
bool tr__recorder_is_alive(void);

static inline uint64_t session_now(void)
{
	struct timespec now;

#if defined(__x86_64__) || defined(__i386__)
	if (__builtin_expect(tr__session.flags & MARK_USES_TSC, true))
		return __builtin_ia32_rdtsc();
#endif
	clock_gettime(CLOCK_MONOTONIC, &now);
	return (uint64_t)now.tv_sec * NS_PER_SECOND + (uint64_t)now.tv_nsec;
}

/* NULL until it is whole. */
static inline struct mark_definition *session_definition(uint32_t id)
{
	/* Orders the reads of the definition after its writes, which precede the store of this. */
	uint32_t at = __atomic_load_n(&tr__session.memory->definition_at[id], __ATOMIC_ACQUIRE);

	return at ? (struct mark_definition *)(tr__session.memory->definitions + at - 1) : NULL;
}

static inline uint32_t session_definition_count(void)
{
	uint32_t count = __atomic_load_n(&tr__session.memory->definition_count, __ATOMIC_RELAXED);

	return MIN(count, MARK_MAX_DEFINITIONS);
}
