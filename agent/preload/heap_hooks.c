#include "agent/preload/heap_hooks.h"

#include "agent/preload/heap.h"
#include "agent/preload/objects.h"
#include "agent/preload/rebind.h"

/* clang-format off */
/* Each has its kind, its name, and the size that its arguments ask for. */
#define USUAL_FUNCTIONS(X) \
	X(NEW, malloc, a) X(NEW, calloc, heap_product(a, b)) X(RESIZE, realloc, b) X(FREE, free, 0) \
	X(NEW, memalign, b) X(NEW, aligned_alloc, b) X(NEW_INTO, posix_memalign, c) \
	X(NEW, valloc, a) X(NEW, pvalloc, a)

/* In libc and the C++ library these call the usual ones. Another allocator has its own. */
#define OPERATORS(X, kind, stem, size) \
	X(kind, stem, size) X(kind, stem##RKSt9nothrow_t, size) X(kind, stem##St11align_val_t, size) \
	X(kind, stem##St11align_val_tRKSt9nothrow_t, size)
#define FURTHER_FUNCTIONS(X) \
	OPERATORS(X, NEW, _Znwm, a) OPERATORS(X, NEW, _Znam, a) \
	OPERATORS(X, FREE, _ZdlPv, 0) OPERATORS(X, FREE, _ZdaPv, 0) \
	X(FREE, _ZdlPvm, 0) X(FREE, _ZdlPvmSt11align_val_t, 0) \
	X(FREE, _ZdaPvm, 0) X(FREE, _ZdaPvmSt11align_val_t, 0) \
	X(FREE, cfree, 0) X(FREE, free_sized, 0) X(FREE, free_aligned_sized, 0) \
	X(RESIZE, reallocarray, heap_product(b, c)) X(NEW, strdup, strlen(pointer_to(a)) + 1) \
	X(NEW, mallocx, a) X(RESIZE, rallocx, b) X(FREE, dallocx, 0) X(FREE, sdallocx, 0) \
	X(NEW, tc_malloc_skip_new_handler, a) \
	X(NEW, mi_zalloc, a) X(NEW, mi_malloc_small, a) X(NEW, mi_zalloc_small, a) \
	X(NEW, mi_malloc_aligned, a) X(NEW, mi_zalloc_aligned, a) X(NEW, mi_aligned_alloc, b) \
	X(NEW, mi_mallocn, heap_product(a, b)) X(NEW, mi_calloc_aligned, heap_product(a, b)) \
	X(NEW, mi_new_n, heap_product(a, b)) X(NEW, mi_new_nothrow, a) \
	X(NEW, mi_strdup, a ? strlen(pointer_to(a)) + 1 : 0) X(NEW_INTO, mi_posix_memalign, c) \
	X(RESIZE, mi_realloc_aligned, b) X(RESIZE, mi_rezalloc, b) \
	X(RESIZE, mi_reallocn, heap_product(b, c)) X(RESIZE, mi_recalloc, heap_product(b, c)) \
	X(FREE, mi_free_size, 0) X(FREE, mi_free_aligned, 0) X(FREE, mi_free_size_aligned, 0)

#define INDEX(kind, name, size) HOOK_##name,
enum hook_index {
	HOOK_mmap, HOOK_mmap64, HOOK_munmap, HOOK_mremap, HOOK_mprotect,
	USUAL_FUNCTIONS(INDEX)
	FURTHER_FUNCTIONS(INDEX)
	HOOK_COUNT,
	FIRST_FURTHER_HOOK = HOOK__Znwm,
};
/* clang-format on */

enum heap_sight hooks_sight;
static struct rebinding hooks[HOOK_COUNT];

#define ORIGINAL(name) hooks[HOOK_##name].original

#define BODY_NEW(original, size) HEAP_ALLOCATE(original, size)
#define BODY_NEW_INTO(original, size) heap_allocate_into(HEAP_ARGUMENTS, original, size)
#define BODY_FREE(original, size) HEAP_FREE(original, a)
#define BODY_RESIZE(original, size)                                                                \
	(!blocks_filter(a) && strides_pass(size) ?                                                 \
		 heap_call(HEAP_ARGUMENTS, original) :                                             \
		 heap_resize_slowly(HEAP_ARGUMENTS, original, original, a, size))

#define DEFINE(kind, name, size)                                                                   \
	static uint64_t hook_##name(HEAP_PARAMETERS)                                               \
	{                                                                                          \
		return BODY_##kind(ORIGINAL(name), size);                                          \
	}
USUAL_FUNCTIONS(DEFINE)
FURTHER_FUNCTIONS(DEFINE)

static void *hook_mmap(void *address, size_t size, int protection, int flags, int fd, off_t offset)
{
	return heap_map(ORIGINAL(mmap), address, size, protection, flags, fd, offset);
}

static int hook_mprotect(void *address, size_t size, int protection)
{
	return heap_protect(ORIGINAL(mprotect), address, size, protection);
}

static int hook_munmap(void *address, size_t size)
{
	return heap_unmap(ORIGINAL(munmap), address, size);
}

static void *hook_mremap(void *old, size_t old_size, size_t size, int flags, void *address)
{
	return heap_remap(ORIGINAL(mremap), old, old_size, size, flags, address);
}

/* To hear of a free twice does no harm. */
#define HEARS_NEW false
#define HEARS_NEW_INTO false
#define HEARS_RESIZE false
#define HEARS_FREE true
#define ROW(kind, function, size)                                                                  \
	[HOOK_##function] = { .name = #function,                                                   \
			      .hook = hook_##function,                                             \
			      .hears_inner_calls = HEARS_##kind },

static struct rebinding hooks[HOOK_COUNT] = {
	[HOOK_mmap] = { .name = "mmap", .hook = hook_mmap },
	[HOOK_mmap64] = { .name = "mmap64", .hook = hook_mmap },
	[HOOK_munmap] = { .name = "munmap", .hook = hook_munmap },
	[HOOK_mremap] = { .name = "mremap", .hook = hook_mremap },
	[HOOK_mprotect] = { .name = "mprotect", .hook = hook_mprotect },
	USUAL_FUNCTIONS(ROW) FURTHER_FUNCTIONS(ROW)
};

/* The allocator is the first library that has malloc. Its own mappings are not the program's. */
void hooks_install(void)
{
	const struct link_map *allocator, *libc, *definer;
	void *first_malloc = objects_symbol("malloc");
	void *inner = objects_library_symbol("malloc", &allocator);

	hooks_sight = first_malloc == inner ? SIGHT_ALL : SIGHT_OWN_ALLOCATOR;
	objects_library_symbol("gnu_get_libc_version", &libc);
	for (size_t i = 0; i < (allocator == libc ? FIRST_FURTHER_HOOK : HOOK_COUNT); i++) {
		void *original = objects_library_symbol(hooks[i].name, &definer);

		if (i < FIRST_FURTHER_HOOK || definer == allocator)
			hooks[i].original = original;
	}
	if (!rebind(hooks, HOOK_COUNT, allocator == libc ? NULL : inner))
		hooks_sight = SIGHT_NONE;
}
