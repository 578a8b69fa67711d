/*
 * CPython cuts its small objects out of arenas, which say nothing of the lines that made them. So
 * the objects are counted and the arenas are not, by the interface that tracemalloc uses.
 */
#include "agent/preload/heap.h"
#include "agent/preload/heap_hooks.h"
#include "agent/preload/objects.h"

/* pymalloc passes what is larger, or empty, on to malloc. */
#define LARGEST_SMALL_OBJECT 512
/* Chunks of frames come the same way, and are smaller. */
#define SMALLEST_ARENA (256 * KIB)

/* PyMemAllocatorDomain. */
enum python_domain {
	DOMAIN_MEMORY = 1,
	DOMAIN_OBJECTS = 2,
};

/* PyMemAllocatorEx and PyObjectArenaAllocator. Each function takes `context` first. */
struct python_allocator {
	void *context, *malloc, *calloc, *realloc, *free;
};

struct arena_allocator {
	void *context, *allocate, *free;
};

static struct python_allocator originals[DOMAIN_OBJECTS + 1];
static struct arena_allocator arenas;
static uint64_t largest_own;
static bool has_arenas, has_objects, has_asked_name;

#define NEW(original, size)                                                                        \
	((size)-1 < largest_own ? HEAP_ALLOCATE(original, size) :                                  \
				  heap_call(HEAP_ARGUMENTS, original))

#define DEFINE_HOOKS(name, domain)                                                                 \
	static uint64_t name##_malloc(HEAP_PARAMETERS)                                             \
	{                                                                                          \
		return NEW(originals[domain].malloc, b);                                           \
	}                                                                                          \
	static uint64_t name##_calloc(HEAP_PARAMETERS)                                             \
	{                                                                                          \
		return NEW(originals[domain].calloc, heap_product(b, c));                          \
	}                                                                                          \
	static uint64_t name##_realloc(HEAP_PARAMETERS)                                            \
	{                                                                                          \
		return heap_resize_slowly(HEAP_ARGUMENTS, originals[domain].realloc, b, c);        \
	}                                                                                          \
	static uint64_t name##_free(HEAP_PARAMETERS)                                               \
	{                                                                                          \
		return HEAP_FREE(originals[domain].free, b);                                       \
	}                                                                                          \
	static const struct python_allocator name##_hooks = { .malloc = name##_malloc,             \
							      .calloc = name##_calloc,             \
							      .realloc = name##_realloc,           \
							      .free = name##_free };

DEFINE_HOOKS(memory, DOMAIN_MEMORY)
DEFINE_HOOKS(objects, DOMAIN_OBJECTS)

static bool is_first(bool *is_done)
{
	return !__atomic_exchange_n(is_done, true, __ATOMIC_RELAXED);
}

/* The context stays, so that another thread may see any mix of the old functions and the new. */
static void hook_domain(enum python_domain domain, struct python_allocator hooks)
{
	void (*get)(int, struct python_allocator *) = objects_python_symbol("PyMem_GetAllocator");
	void (*set)(int, struct python_allocator *) = objects_python_symbol("PyMem_SetAllocator");

	if (!get || !set)
		return;
	get(domain, &originals[domain]);
	hooks.context = originals[domain].context;
	set(domain, &hooks);
}

static void hook_objects(uint64_t largest)
{
	if (!is_first(&has_objects))
		return;
	largest_own = largest;
	hook_domain(DOMAIN_MEMORY, memory_hooks);
	hook_domain(DOMAIN_OBJECTS, objects_hooks);
}

/* The first arena shows that the interpreter has chosen its allocator, and which. */
static uint64_t allocate_arena(HEAP_PARAMETERS)
{
	bool was_nested = heap_is_nested;
	uint64_t arena;

	if (b >= SMALLEST_ARENA)
		hook_objects(LARGEST_SMALL_OBJECT);
	heap_is_nested = true;
	arena = heap_call(HEAP_ARGUMENTS, arenas.allocate);
	heap_is_nested = was_nested;
	return arena;
}

static void hook_arenas(void)
{
	void (*get)(struct arena_allocator *) = objects_python_symbol("PyObject_GetArenaAllocator");
	void (*set)(struct arena_allocator *) = objects_python_symbol("PyObject_SetArenaAllocator");
	struct arena_allocator found = {};

	if (get && set)
		get(&found);
	/* Another thread may be loading the interpreter, and have yet to relocate it. */
	if (!is_readable((uintptr_t)found.allocate) || !is_first(&has_arenas))
		return;
	arenas = found;
	set(&(struct arena_allocator){
		.context = arenas.context, .allocate = allocate_arena, .free = arenas.free });
}

/* Without the GIL the allocator is a mimalloc of its own, for all sizes and with no such arenas. */
static void hook_mimalloc(void)
{
	int (*is_running)(void) = objects_python_symbol("Py_IsInitialized");
	const char *(*get_name)(void) = objects_python_symbol("_PyMem_GetCurrentAllocatorName");

	if (is_running && is_running() && is_first(&has_asked_name) && get_name &&
	    starts_with(get_name() ?: "", "mimalloc"))
		hook_objects(UINT64_MAX);
}

void hooks_mind_python(void)
{
	if (!has_arenas)
		hook_arenas();
	else if (!has_objects && !has_asked_name)
		hook_mimalloc();
}
