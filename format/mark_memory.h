/*
 * The memory that a program's markers write and a recorder reads; spec/markers.md is the
 * definition. Programs have this layout built in, so it never changes. It has only 32-bit words, in
 * the machine's byte order, and so is the same for 32-bit and 64-bit programs.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Holds "FD:INODE:PID": the descriptor, as inherited and as the recorder of that pid has it. */
#define MARK_SESSION_VARIABLE "TR_MARK_SESSION_1"
#define MARK_MEMORY_MAGIC "trmarks1"
#define MARK_BYTE_ORDER 0x01020304

#define MARK_BLOCK_SIZE ((size_t)65536)
#define MARK_MAX_BLOCKS 16384
#define MARK_MAX_DEFINITIONS 16384
#define MARK_MAX_RULES 64
#define MARK_MAX_ARGUMENTS 16
#define MARK_MAX_COUNTERS 4
/* The arguments, errno, and the counters. */
#define MARK_MAX_FIELDS (MARK_MAX_ARGUMENTS + 1 + MARK_MAX_COUNTERS)
#define MARK_MAX_TEXT 4096
#define MARK_STACK_BYTES 32768

enum mark_session_flag {
	MARK_USES_TSC = 1, /* else times are CLOCK_MONOTONIC's nanoseconds */
	MARK_WAITS = 2,	   /* for a free block, and does not drop */
	MARK_HAS_TRIGGERS = 4,
	MARK_IS_FLIGHT = 8, /* nobody reads it: the oldest block is used again */
};

enum mark_action {
	MARK_TAKES_STACK = 1,
	MARK_STARTS = 2,
	MARK_STOPS = 4,
	MARK_REFUSED = 8, /* in a definition: the format cannot be used, so there are no hits */
	MARK_SWITCHES_FILE = 16, /* only the recorder acts on this */
};

/* Turns on the markers whose "provider:name" matches. */
struct mark_rule {
	char glob[128];
	uint32_t actions;
	uint32_t counter_count;
	struct mark_counter {
		uint32_t type, config; /* as perf_event_attr has them */
	} counters[MARK_MAX_COUNTERS];
};

struct mark_definition {
	uint32_t text_size;
	uint32_t actions;
	uint32_t counter_rule; /* the rule whose counters it reads, plus 1; or 0 */
	uint32_t lost;	       /* hits that were dropped; it wraps */
	char types[24];
	char text[]; /* the kind, "provider:name", the format and the names, each of those ending in
			NUL */
};

enum mark_block_state {
	MARK_BLOCK_FREE,
	MARK_BLOCK_CLAIMED, /* its header is being filled in */
	MARK_BLOCK_ACTIVE,
	MARK_BLOCK_FULL,
};

/* One cache line, so that threads do not share any. */
struct mark_block {
	uint32_t state;
	uint32_t used; /* bytes that are committed */
	uint32_t sequence;
	uint32_t pid, tid, pid_namespace;
	char comm[16];
	uint32_t has_clock_offset;
	uint32_t clock_offset[2]; /* of the thread's time namespace; low half first */
	uint32_t unused[3];
};

/* In a block, records are multiples of 4 bytes, and follow one another. */
struct mark_head {
	uint16_t id;
	uint16_t words; /* with this head */
	uint32_t time_low;
};

/*
 * The first record of each block, and again when it changes: the high half of the time follows.
 * Two in a row say that the thread has left out hits.
 */
#define MARK_ID_TIME 0xffff
/* After a hit that takes a stack: this, then the top of the stack. */
#define MARK_ID_STACK 0xfffe

struct mark_stack {
	uint32_t word_size;
	uint32_t pc[2], sp[2], fp[2]; /* of the marker's caller; low half first */
};

/* A string is its length with these flags, then its bytes, padded. */
#define MARK_STRING_CUT (UINT32_C(1) << 30)
#define MARK_STRING_NULL (UINT32_C(1) << 31)

/* A long double, apart from any machine's idea of one: the fraction is from 1/2 up to 1. */
struct mark_wide {
	uint32_t flags;
	int32_t exponent;
	uint32_t fraction[4]; /* most significant first */
};

enum mark_wide_flag {
	MARK_WIDE_NEGATIVE = 1,
	MARK_WIDE_INFINITE = 2,
	MARK_WIDE_NAN = 4,
};

struct mark_memory {
	char magic[8];
	uint32_t byte_order;
	uint32_t flags;
	uint32_t block_count;
	uint32_t rule_count;
	uint32_t is_stopped; /* by a trigger */
	uint32_t is_closed;  /* nobody reads it any more */
	uint32_t unused[8];

	uint32_t sequence; /* the next block's */
	uint32_t released; /* changes when the recorder has freed blocks */
	uint32_t definition_count;
	uint32_t definition_bytes;
	uint32_t undefined; /* markers that found no room for their definition */
	uint32_t unused_too[11];

	struct mark_rule rules[MARK_MAX_RULES];
	char padding[16384 - 128 - MARK_MAX_RULES * sizeof(struct mark_rule)];
	uint32_t definition_at[MARK_MAX_DEFINITIONS]; /* by id: its offset plus 1, once it is whole
						       */
	char definitions[(2 << 20) - 16384 - 4 * MARK_MAX_DEFINITIONS];
	struct mark_block blocks[MARK_MAX_BLOCKS];
	unsigned char data[][MARK_BLOCK_SIZE];
};

_Static_assert(sizeof(struct mark_memory) == 3 << 20, "the layout is fixed");

static inline size_t mark_memory_size(size_t block_count)
{
	return sizeof(struct mark_memory) + block_count * MARK_BLOCK_SIZE;
}

/* Sequence numbers wrap, and those in use are never far apart. */
static inline bool mark_sequence_precedes(uint32_t a, uint32_t b)
{
	return (int32_t)(a - b) < 0;
}
