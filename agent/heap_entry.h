/* What a batch of the kind AGENT_HEAP holds: a process's changes to its heap, in their order. */
#pragma once

#include "base/util.h"

enum heap_entry_kind {
	ENTRY_START, /* of a program or a child; `size` is an enum heap_sight */
	ENTRY_STOP,  /* the agent has to leave, and no free is seen from now on */
	ENTRY_EXIT,  /* the process is about to end */
	ENTRY_FREE,
	ENTRY_UNMAP,
	ENTRY_MAP_FILE,	 /* which is no part of the heap, but may be of the RSS */
	ENTRY_UNCOUNTED, /* it has begun to use memory that it mapped as a reservation */
	/* A struct heap_origin follows these. */
	ENTRY_ALLOCATE,
	ENTRY_MAP,
	ENTRY_REMAP, /* whatever was mapped at `old`, which need not have been counted */
	ENTRY_KINDS,
};

enum heap_sight {
	SIGHT_ALL,
	SIGHT_OWN_ALLOCATOR, /* the program has a malloc of its own, whose calls are not seen */
	SIGHT_NONE,	     /* its calls could not be diverted */
	SIGHT_COUNT,
};

struct heap_entry {
	uint32_t kind, tid;
	uint64_t time;
	uint64_t block; /* a number that the program never uses again, or a mapping's address */
	uint64_t size;
};

/* Those that a caller's frame can depend on, by their DWARF numbers. */
#define HEAP_REGISTERS                                                                             \
	{                                                                                          \
		3, 6, 7, 12, 13, 14, 15, 16                                                        \
	}
#define HEAP_REGISTER_COUNT 8

/*
 * Most of a stack is as it was at the last sample. So the agent and the recorder each keep a mirror
 * of the process's last stacks, which starts as zeroes and ends where they end, and only the pieces
 * that have changed are sent. These are numbered from that end.
 */
#define MIRROR_SIZE (48 * KIB)
#define PIECE_SIZE 256
#define PIECE_WORDS (MIRROR_SIZE / PIECE_SIZE / 64)

/* Python's frames and the stack follow. The innermost frames are the agent's own. */
struct heap_origin {
	uint64_t weight;
	uint64_t old, old_size;
	uint64_t registers[HEAP_REGISTER_COUNT];
	uint32_t cpu, python_size;
	uint64_t stack_size;
	uint64_t is_mirrored,
		changed[PIECE_WORDS]; /* if so, only those pieces of the stack follow */
};

/* The default interval grows up to this, so a block of this size is always recorded. */
#define LONGEST_HEAP_INTERVAL (512 * KIB)
