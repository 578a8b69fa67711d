#include "agent/preload/objects.h"

#include <dlfcn.h>

#define PAGE_BITS 12
#define MOST_OBJECTS 65536

uint64_t objects_unloads;

static struct {
	bool is_locked;
	unsigned unloading; /* calls of dlclose() that are under way */
	uint64_t version, unloads;
	/* New objects are linked behind this one, of which `last` is a copy. */
	const struct link_map *tail;
	struct link_map last;

	struct dynamic_object interpreter; /* its `dynamic` is 0 if there is none */
	enum python_identity identity;
	struct python python;
} loaded;

static bool read_plainly(struct memory_reader *memory, uint64_t address, void *to, size_t size)
{
	(void)memory;
	return memcpy(to, pointer_to(address), size);
}

struct memory_reader plain_memory = { .read = read_plainly };

static const struct link_map *own_map(void)
{
	const struct link_map *map = _r_debug.r_map;

	while (map->l_ld != _DYNAMIC)
		map = map->l_next;
	return map;
}

const char *objects_own_path(void)
{
	return own_map()->l_name;
}

static void *find_in(uint64_t base, uint64_t dynamic, const char *name)
{
	struct dynamic_object object = dynamic_open(&plain_memory, base, dynamic);

	return pointer_to(object.symbols.find(&object.symbols, name));
}

static void *find_from(const struct link_map *map, const char *name)
{
	void *found = NULL;

	for (; map && !found; map = map->l_next)
		found = find_in(map->l_addr, (uintptr_t)map->l_ld, name);
	return found;
}

void *objects_library_symbol(const char *name, const struct link_map **library)
{
	void *found = NULL;

	for (*library = _r_debug.r_map; !found && (*library = (*library)->l_next);)
		if ((*library)->l_ld != _DYNAMIC)
			found = find_in((*library)->l_addr, (uintptr_t)(*library)->l_ld, name);
	return found;
}

void *objects_python_symbol(const char *name)
{
	return objects_may_have_python() ?
		       find_in(loaded.interpreter.base, loaded.interpreter.dynamic, name) :
		       NULL;
}

void *objects_symbol(const char *name)
{
	return find_from(_r_debug.r_map, name);
}

void *objects_next(void **known, const char *name)
{
	void *found = __atomic_load_n(known, __ATOMIC_RELAXED);

	if (found)
		return found;
	/* libc comes after us, and has them all. */
	found = find_from(own_map()->l_next, name);
	if (!found)
		__builtin_trap();
	__atomic_store_n(known, found, __ATOMIC_RELAXED);
	return found;
}

/* The kernel reads the mask before it finds the request invalid, and every filter allows the call.
 */
bool is_readable(uint64_t address)
{
	return address >> PAGE_BITS &&
	       sys(rt_sigprocmask, -1, address & ~UINT64_C(7), NULL, sizeof(uint64_t)) == -EINVAL;
}

static bool read_guarded(struct memory_reader *memory, uint64_t address, void *to, size_t size)
{
	struct guarded_memory *guarded = (struct guarded_memory *)memory;

	if (address + size < address)
		return false;
	for (uint64_t page = address >> PAGE_BITS;
	     size && page <= (address + size - 1) >> PAGE_BITS; page++) {
		uint64_t *known = &guarded->pages[page % ARRAY_SIZE(guarded->pages)];

		if ((*known != page || !page) && !is_readable(page << PAGE_BITS))
			return false;
		*known = page;
	}
	return read_plainly(memory, address, to, size);
}

void guarded_memory_init(struct guarded_memory *guarded)
{
	*guarded = (struct guarded_memory){ .memory.read = read_guarded };
}

/* The loader also unloads by itself, as after a failure; then the old tail is freed memory. */
static bool has_changed(struct memory_reader *memory)
{
	struct link_map now;

	return loaded.unloads != objects_unloads ||
	       !memory->read(memory, (uintptr_t)loaded.tail, &now, sizeof(now)) || now.l_next ||
	       now.l_addr != loaded.last.l_addr || now.l_ld != loaded.last.l_ld;
}

static void scan(struct memory_reader *memory)
{
	const struct link_map *at = _r_debug.r_map;
	struct link_map map;
	bool is_new = !loaded.tail || loaded.unloads != objects_unloads;

	if (is_new) {
		loaded.interpreter.dynamic = 0;
		loaded.identity = PYTHON_NOT_YET;
	}
	loaded.unloads = objects_unloads;
	for (size_t i = 0;
	     i < MOST_OBJECTS && memory->read(memory, (uintptr_t)at, &map, sizeof(map));
	     i++, at = map.l_next) {
		struct dynamic_object object;

		loaded.tail = at;
		loaded.last = map;
		if (loaded.interpreter.dynamic)
			continue;
		object = dynamic_open(memory, map.l_addr, (uintptr_t)map.l_ld);
		if (object.symbols.find(&object.symbols, PYTHON_SYMBOL))
			loaded.interpreter = object;
	}
}

static void catch_up(struct memory_reader *memory)
{
	if (has_changed(memory)) {
		scan(memory);
		__atomic_fetch_add(&loaded.version, 1, __ATOMIC_RELAXED);
	}
	if (!loaded.interpreter.dynamic || loaded.identity != PYTHON_NOT_YET)
		return;
	loaded.interpreter.memory = memory;
	/* Orders the interpreter's layout before this, for objects_python() in other threads. */
	__atomic_store_n(&loaded.identity,
			 python_identify(&loaded.python, &loaded.interpreter.symbols, memory),
			 __ATOMIC_RELEASE);
}

uint64_t objects_version(void)
{
	struct guarded_memory guarded;

	guarded_memory_init(&guarded);
	if (_r_debug.r_state != RT_CONSISTENT ||
	    __atomic_load_n(&loaded.unloading, __ATOMIC_SEQ_CST))
		return __atomic_add_fetch(&loaded.version, 1, __ATOMIC_RELAXED);
	if (!__atomic_test_and_set(&loaded.is_locked, __ATOMIC_ACQUIRE)) {
		catch_up(&guarded.memory);
		__atomic_clear(&loaded.is_locked, __ATOMIC_RELEASE);
	} else if (has_changed(&guarded.memory)) {
		__atomic_fetch_add(&loaded.version, 1, __ATOMIC_RELAXED);
	}
	return __atomic_load_n(&loaded.version, __ATOMIC_RELAXED);
}

const struct python *objects_python(void)
{
	return __atomic_load_n(&loaded.identity, __ATOMIC_ACQUIRE) == PYTHON_KNOWN &&
			       loaded.interpreter.dynamic ?
		       &loaded.python :
		       NULL;
}

bool objects_may_have_python(void)
{
	return loaded.interpreter.dynamic && loaded.identity != PYTHON_UNKNOWN;
}

void objects_after_fork(void)
{
	loaded.is_locked = false;
	loaded.unloading = 0;
}

/* No handler may be reading an object as it goes. */
WRAPPER int dlclose(void *handle)
{
	int result;

	if (!session.follows_heap && (!session.is_invited || session_has_left()))
		return NEXT(dlclose)(handle);
	__atomic_fetch_add(&loaded.unloading, 1, __ATOMIC_SEQ_CST);
	session_await_entries();
	result = NEXT(dlclose)(handle);
	__atomic_fetch_add(&objects_unloads, 1, __ATOMIC_RELAXED);
	__atomic_fetch_sub(&loaded.unloading, !!loaded.unloading, __ATOMIC_RELEASE);
	return result;
}
