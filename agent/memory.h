/*
 * The memory that agents write and the recorder reads. Both are of one build, so unlike that of
 * markers its layout may change. A message takes a chain of slots, which any thread can claim with
 * one atomic operation; so one that is killed halfway holds up no other.
 */
#pragma once

#include "base/util.h"

/*
 * glibc keeps this one for pthread_cancel(). It refuses programs its action, and leaves it out of
 * every set and mask that they ask for, so they can neither see it nor block it.
 */
#define AGENT_SIGNAL 32
#define AGENT_LIBRARY "libtr-agent.so"
#define AGENT_MEMORY_NAME "tr-agent"

#define AGENT_SLOT_SIZE (64 * KIB)
#define AGENT_SLOTS 1024
/* All that a process maps of them if its address space is limited. */
#define AGENT_FEW_SLOTS 64
#define AGENT_REGISTERS 17
#define AGENT_DISMISSALS 256
#define AGENT_ARGUMENT_BYTES (128 * KIB)

/* A slot's state is 0 or the tid that has claimed it; with this, for the first of a whole message.
 */
#define AGENT_SLOT_READY (UINT32_C(1) << 31)
/*
 * A batch is a message that its process adds entries to, and its state has the pid. The recorder
 * may make it ready while it is idle, and else reads the entries that are whole.
 */
#define AGENT_SLOT_BATCH (UINT32_C(1) << 30)
#define AGENT_SLOT_IDLE (UINT32_C(1) << 29)
#define AGENT_SLOT_WRITER (AGENT_SLOT_IDLE - 1)

enum agent_message_kind {
	AGENT_PROGRAM, /* it has entered one; its directory and arguments may follow, as strings */
	AGENT_FORK,
	AGENT_THREAD,
	AGENT_SAMPLE,
	AGENT_HAND_OVER,       /* it cannot sample that process from now on */
	AGENT_HAND_OVER_CHILD, /* nor the one that this thread is about to spawn */
	AGENT_MAPPINGS,
	AGENT_HEAP, /* a batch; see heap_entry.h */
	AGENT_MESSAGE_KINDS,
};

enum agent_message_flag {
	AGENT_IS_AWAITED = 1,	 /* the thread waits until its slot is free */
	AGENT_IS_ANNOUNCED = 2,	 /* the recorder knows of the exec already */
	AGENT_HAS_NEW_CODE = 4,	 /* the text of /proc/PID/maps follows, if it could be read */
	AGENT_HAS_UNLOADED = 8,	 /* so a line of that text may be the same for other code */
	AGENT_IS_HEAP_ONLY = 16, /* another samples the CPU time of its process */
};

/* Python's frames, the mappings, any other stack and the stack follow, in that order. */
struct agent_message {
	uint32_t sequence; /* in the order of completion; it wraps */
	uint16_t kind, flags;
	uint32_t pid, tid, parent_pid, cpu;
	uint32_t python_size, maps_size;
	uint32_t whole_size; /* of a batch, up to the end of the last entry that is whole */
	uint64_t other_address, other_size; /* of the stack that a signal's handler has come from */
	char comm[16];
	uint64_t time, weight;
	uint64_t timed_ns;     /* of the thread's CPU time, as its timer has counted since its last
				  sample */
	uint64_t perf_signals; /* that the thread has ever taken */
	uint64_t memory_at;    /* where the process has this memory */
	uint64_t registers[AGENT_REGISTERS]; /* by their DWARF numbers */
};

struct agent_slot {
	uint32_t next; /* its index plus 1, or 0 */
	uint32_t size;
	uint8_t data[AGENT_SLOT_SIZE - 2 * sizeof(uint32_t)];
};

struct agent_memory {
	/* The recorder's settings. */
	uint64_t period_ns;
	uint64_t tick_ns; /* the kernel looks at timers of CPU time no more often */
	uint64_t stack_bytes;
	uint32_t may_read_vm;  /* process_vm_readv() is allowed */
	uint32_t breaks_calls; /* the signal may come within a system call */
	uint32_t is_closed;
	uint32_t has_perf; /* whose events tell of mappings */
	uint32_t heap_is_fixed;
	uint64_t heap_run, heap_started_at; /* the first is 0 between runs */

	/* Unless the interval is fixed, agents lengthen it as samples add up. */
	uint64_t heap_interval, heap_samples;
	uint64_t lost_allocations;
	uint32_t has_lost_frees;
	uint32_t rounds; /* a futex, for those who wait for slots */

	uint32_t doorbell; /* a futex, for what should not wait for the recorder's next round */
	uint32_t sequence;
	uint64_t lost_ns;
	uint64_t startup_ns; /* of all programs, before the agent could sample them */
	/* Processes that have another tracer, each at its pid's remainder. Their agents give up. */
	uint32_t dismissed[AGENT_DISMISSALS];
	uint32_t states[AGENT_SLOTS];
	_Alignas(4096) struct agent_slot slots[AGENT_SLOTS];
};

static inline void agent_dismiss(struct agent_memory *memory, uint32_t pid)
{
	__atomic_store_n(&memory->dismissed[pid % AGENT_DISMISSALS], pid, __ATOMIC_RELAXED);
}

/* For a new program, or a pid that is free again. */
static inline void agent_readmit(struct agent_memory *memory, uint32_t pid)
{
	__atomic_compare_exchange_n(&memory->dismissed[pid % AGENT_DISMISSALS], &pid, 0, false,
				    __ATOMIC_RELAXED, __ATOMIC_RELAXED);
}

/* The kernel's clocks of a task's CPU time that go by its ticks; 0 is the calling thread. */
enum tick_clock_kind {
	TICKS_ALL = 0,
	TICKS_USER = 1,
	TICKS_EXACT = 2, /* but this one, which the timers go by */
	TICKS_OF_THREAD = 4,
};

static inline int tick_clock_id(uint32_t id, unsigned kind)
{
	return (int)(~id << 3 | kind);
}
