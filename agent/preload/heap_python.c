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
static bool is_plain; /* pymalloc with no other hooks, over a malloc that is seen */
static bool has_arenas, has_objects, has_asked_name;

/*
 * pymalloc frees with free() what it does not know for its own. So if each recorded object is moved
 * to malloc's heap, its frees need no hook, which would cost as much again as that of allocations.
 * An empty object comes from there, and stays there as it grows.
 */
static uint64_t move_to_malloc(const struct python_allocator *allocator, uint64_t object,
			       uint64_t size)
{
	uint64_t context = (uintptr_t)allocator->context, empty, moved;

	if (!is_plain || !object || size > LARGEST_SMALL_OBJECT)
		return object;
	empty = heap_call_nested(context, 0, 0, 0, allocator->malloc);
	moved = empty ? heap_call_nested(context, empty, size, 0, allocator->realloc) : 0;
	if (moved)
		memcpy(pointer_to(moved), pointer_to(object), size);
	heap_call(context, moved ? object : empty, 0, 0, allocator->free);
	return moved ?: object;
}

#define NEW(original, chosen, size)                                                                \
	((size)-1 >= largest_own || strides_pass(size) ?                                           \
		 heap_call(HEAP_ARGUMENTS, original) :                                             \
		 heap_allocate_slowly(HEAP_ARGUMENTS, chosen, size))

#define DEFINE_CHOSEN(name, domain, function, size)                                                \
	static uint64_t name##_chosen_##function(HEAP_PARAMETERS)                                  \
	{                                                                                          \
		return move_to_malloc(&originals[domain],                                          \
				      heap_call(HEAP_ARGUMENTS, originals[domain].function),       \
				      size);                                                       \
	}

#define DEFINE_HOOKS(name, domain)                                                                 \
	DEFINE_CHOSEN(name, domain, malloc, b)                                                     \
	DEFINE_CHOSEN(name, domain, calloc, b *c)                                                  \
	DEFINE_CHOSEN(name, domain, realloc, c)                                                    \
	static uint64_t name##_malloc(HEAP_PARAMETERS)                                             \
	{                                                                                          \
		return NEW(originals[domain].malloc, name##_chosen_malloc, b);                     \
	}                                                                                          \
	static uint64_t name##_calloc(HEAP_PARAMETERS)                                             \
	{                                                                                          \
		return NEW(originals[domain].calloc, name##_chosen_calloc, heap_product(b, c));    \
	}                                                                                          \
	static uint64_t name##_realloc(HEAP_PARAMETERS)                                            \
	{                                                                                          \
		return is_plain && c > LARGEST_SMALL_OBJECT ?                                      \
			       heap_call(HEAP_ARGUMENTS, originals[domain].realloc) :              \
			       heap_resize_slowly(HEAP_ARGUMENTS, originals[domain].realloc,       \
						  name##_chosen_realloc, b, c);                    \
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

static const char *allocator_name(void)
{
	const char *(*get_name)(void) = objects_python_symbol("_PyMem_GetCurrentAllocatorName");

	return (get_name ? get_name() : NULL) ?: "";
}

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
	if (is_plain)
		hooks.free = originals[domain].free;
	set(domain, &hooks);
}

static void hook_objects(uint64_t largest)
{
	if (!is_first(&has_objects))
		return;
	largest_own = largest;
	is_plain = hooks_sight == SIGHT_ALL && streq(allocator_name(), "pymalloc");
	hook_domain(DOMAIN_MEMORY, memory_hooks);
	hook_domain(DOMAIN_OBJECTS, objects_hooks);
}

/* The first arena shows that the interpreter has chosen its allocator, and which. */
static uint64_t allocate_arena(HEAP_PARAMETERS)
{
	if (b >= SMALLEST_ARENA)
		hook_objects(LARGEST_SMALL_OBJECT);
	return heap_call_nested(HEAP_ARGUMENTS, arenas.allocate);
}

static void hook_arenas(void)
{
	void (*get)(struct arena_allocator *) = objects_python_symbol("PyObject_GetArenaAllocator");
	void (*set)(struct arena_allocator *) = objects_python_symbol("PyObject_SetArenaAllocator");
	struct arena_allocator found = {};

	if (!get || !set)
		return;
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

	if (is_running && is_running() && is_first(&has_asked_name) &&
	    starts_with(allocator_name(), "mimalloc"))
		hook_objects(UINT64_MAX);
}

void hooks_mind_python(void)
{
	if (!has_arenas)
		hook_arenas();
	else if (!has_objects && !has_asked_name)
		hook_mimalloc();
}
