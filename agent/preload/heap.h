/* Follows a program's allocations, when it is recorded with --heap. */
#pragma once

#include "agent/preload/heap_blocks.h"
#include "agent/preload/heap_strides.h"

/* Before the program runs. */
void heap_start(void);
void heap_after_fork(void);

/*
 * What the hooks are made of. An allocator's functions take and give words, and at most four.
 * Most calls cost a test and a jump, and leave no frame.
 */
typedef uint64_t heap_function(uint64_t a, uint64_t b, uint64_t c, uint64_t d);

#define HEAP_PARAMETERS uint64_t a, uint64_t b, uint64_t c, uint64_t d
#define HEAP_ARGUMENTS a, b, c, d

/* UINT64_MAX if that is too much for any allocator. */
static inline uint64_t heap_product(uint64_t count, uint64_t size)
{
	return __builtin_mul_overflow(count, size, &size) ? UINT64_MAX : size;
}

uint64_t heap_allocate_slowly(HEAP_PARAMETERS, void *original, uint64_t size);
/* For a function that gives its block through `a`, as posix_memalign() does. */
uint64_t heap_allocate_into(HEAP_PARAMETERS, void *original, uint64_t size);
/* The block is `a`, or `b` after a context. */
uint64_t heap_free_slowly(HEAP_PARAMETERS, void *original, uint64_t block);
/* It calls `if_chosen` instead for a block that is to be recorded, and either as nested. */
uint64_t heap_resize_slowly(HEAP_PARAMETERS, void *original, void *if_chosen, uint64_t block,
			    uint64_t size);
/* What `original` allocates meanwhile is not counted. */
uint64_t heap_call_nested(HEAP_PARAMETERS, void *original);

static inline uint64_t heap_call(HEAP_PARAMETERS, void *original)
{
	return ((heap_function *)original)(HEAP_ARGUMENTS);
}

/* These are macros so that `original` is loaded by the jump itself. */
#define HEAP_ALLOCATE(original, size)                                                              \
	(strides_pass(size) ? heap_call(HEAP_ARGUMENTS, original) :                                \
			      heap_allocate_slowly(HEAP_ARGUMENTS, original, size))
#define HEAP_FREE(original, block)                                                                 \
	(blocks_filter(block) ? heap_free_slowly(HEAP_ARGUMENTS, original, block) :                \
				heap_call(HEAP_ARGUMENTS, original))

void *heap_map(void *original, void *address, size_t size, int protection, int flags, int fd,
	       off_t offset);
int heap_protect(void *original, void *address, size_t size, int protection);
int heap_unmap(void *original, void *address, size_t size);
void *heap_remap(void *original, void *old, size_t old_size, size_t size, int flags, void *address);
