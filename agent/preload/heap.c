#include "agent/preload/heap.h"

#include <sys/mman.h>

#include "agent/preload/heap_hooks.h"
#include "agent/preload/heap_journal.h"
#include "agent/preload/objects.h"
#include "agent/preload/session.h"

#define PAGE 4096

static __thread bool is_nested __attribute__((tls_model("initial-exec")));

static uint64_t last_number;
/* The latest. It takes only one that is put to use to tell that some memory is not counted. */
static struct range reservation;
static bool has_uncounted;

static void start_process(void)
{
	strides = (struct thread_strides){};
	blocks_reset();
	journal_start(hooks_sight);
}

void heap_start(void)
{
	hooks_install();
	session.follows_heap = true;
	start_process();
	hooks_mind_python();
}

/* What it has inherited stays its parent's, whose pages those are until they are written. */
void heap_after_fork(void)
{
	if (session.follows_heap)
		start_process();
}

/* The recorder may learn of the end only much later. */
static __attribute__((destructor)) void note_exit(void)
{
	uint64_t mask = 0;

	if (!journal_lock(&mask))
		return;
	journal_note((struct heap_entry){ .kind = ENTRY_EXIT });
	journal_unlock(mask);
}

static bool is_chosen(uint64_t size, uint64_t *weight)
{
	if (journal_is_on())
		return !is_nested && strides_weigh(size, weight);
	strides.budget = INT64_MAX;
	return false;
}

static void note_free(uint64_t number)
{
	if (number)
		journal_note((struct heap_entry){ .kind = ENTRY_FREE, .block = number });
}

static void note_block(uint64_t address, uint64_t size, uint64_t weight)
{
	uint64_t mask = 0;

	if (!journal_lock(&mask))
		return;
	/* One that is still there was freed in a way that is not seen. */
	note_free(blocks_take(address));
	if (!blocks_reserve())
		journal_count_loss();
	else if (journal_note_origin((struct heap_entry){ .kind = ENTRY_ALLOCATE,
							  .block = ++last_number,
							  .size = size },
				     (struct heap_origin){ .weight = weight }))
		blocks_put(address, last_number);
	journal_unlock(mask);
	hooks_mind_python();
}

/* Nothing is held during the call, which may throw. */
uint64_t heap_allocate_slowly(HEAP_PARAMETERS, void *original, uint64_t size)
{
	uint64_t weight, address;

	if (!is_chosen(size, &weight))
		return heap_call(HEAP_ARGUMENTS, original);
	address = heap_call(HEAP_ARGUMENTS, original);
	if (address)
		note_block(address, size, weight);
	return address;
}

uint64_t heap_allocate_into(HEAP_PARAMETERS, void *original, uint64_t size)
{
	uint64_t weight, error;

	if (strides_pass(size) || !is_chosen(size, &weight))
		return heap_call(HEAP_ARGUMENTS, original);
	error = heap_call(HEAP_ARGUMENTS, original);
	if (!(int)error && *(uint64_t *)pointer_to(a))
		note_block(*(uint64_t *)pointer_to(a), size, weight);
	return error;
}

/* It must be out of the table before another thread can get its address. */
static __attribute__((noinline)) uint64_t take_block(uint64_t address, bool is_freed)
{
	uint64_t mask = 0, number;

	if (!blocks_may_have(address) || !journal_lock(&mask))
		return 0;
	number = blocks_take(address);
	if (is_freed)
		note_free(number);
	journal_unlock(mask);
	return number;
}

uint64_t heap_free_slowly(HEAP_PARAMETERS, void *original, uint64_t block)
{
	take_block(block, true);
	return heap_call(HEAP_ARGUMENTS, original);
}

static void settle_block(uint64_t address, uint64_t number, bool is_kept)
{
	uint64_t mask = 0;

	if (!journal_lock(&mask))
		return;
	if (is_kept && blocks_reserve())
		blocks_put(address, number);
	else
		note_free(number);
	journal_unlock(mask);
}

uint64_t heap_call_nested(HEAP_PARAMETERS, void *original)
{
	bool was_nested = is_nested;
	int64_t budget = strides.budget;
	uint64_t result;

	is_nested = true;
	result = heap_call(HEAP_ARGUMENTS, original);
	is_nested = was_nested;
	strides.budget = budget;
	return result;
}

uint64_t heap_resize_slowly(HEAP_PARAMETERS, void *original, void *if_chosen, uint64_t block,
			    uint64_t size)
{
	uint64_t number, weight = 0, address;
	bool is_recorded;

	number = blocks_filter(block) ? take_block(block, false) : 0;
	is_recorded = !strides_pass(size) && is_chosen(size, &weight);
	address = heap_call_nested(HEAP_ARGUMENTS, is_recorded ? if_chosen : original);
	if (number)
		settle_block(block, number, !address && size);
	if (address && is_recorded)
		note_block(address, size, weight);
	return address;
}

/* Allocators trim a reservation to align it, and go on to use the rest. */
static void forget_reservation(void *address, size_t size)
{
	struct range gone = range_of((uintptr_t)address, roundup(size, PAGE));

	if (gone.start <= reservation.start)
		reservation.start = MAX(reservation.start, gone.end);
	else
		reservation.end = MIN(reservation.end, gone.start);
}

static void note_unmapping(void *address, size_t size)
{
	journal_note((struct heap_entry){
		.kind = ENTRY_UNMAP, .block = (uintptr_t)address, .size = roundup(size, PAGE) });
}

/* Python without the GIL has a mimalloc that does so, and its objects are counted. */
static void note_uncounted(void)
{
	if (!has_uncounted && !objects_python_symbol("_Py_DecRefShared"))
		journal_note((struct heap_entry){ .kind = ENTRY_UNCOUNTED });
	has_uncounted = true;
}

/* What cannot be written, or has no memory set aside, only reserves addresses. */
static void note_mapping(void *address, size_t size, int protection, int flags)
{
	struct heap_entry entry = { .kind = ENTRY_MAP, .block = (uintptr_t)address, .size = size };

	if (!(flags & MAP_ANONYMOUS))
		journal_note((struct heap_entry){ .kind = ENTRY_MAP_FILE, .size = size });
	else if (!(protection & PROT_WRITE))
		reservation = range_of(entry.block, size);
	else if (flags & MAP_NORESERVE)
		note_uncounted();
	else if (journal_note_origin(entry, (struct heap_origin){ .weight = size }))
		return;
	if (flags & MAP_FIXED)
		note_unmapping(address, size);
}

void *heap_map(void *original, void *address, size_t size, int protection, int flags, int fd,
	       off_t offset)
{
	uint64_t mask = 0;

	address = ((__typeof__(mmap) *)original)(address, size, protection, flags, fd, offset);
	if (address == MAP_FAILED || is_nested || !journal_lock(&mask))
		return address;
	forget_reservation(address, size);
	note_mapping(address, size, protection, flags);
	journal_unlock(mask);
	hooks_mind_python();
	return address;
}

int heap_protect(void *original, void *address, size_t size, int protection)
{
	uint64_t mask = 0;

	if ((protection & PROT_WRITE) && !has_uncounted &&
	    range_holds(reservation, (uintptr_t)address) && journal_lock(&mask)) {
		note_uncounted();
		journal_unlock(mask);
	}
	return ((__typeof__(mprotect) *)original)(address, size, protection);
}

/* It is told first, as another thread may get the addresses at once. */
int heap_unmap(void *original, void *address, size_t size)
{
	uint64_t mask = 0;

	if (!((uintptr_t)address % PAGE) && journal_lock(&mask)) {
		forget_reservation(address, size);
		note_unmapping(address, size);
		journal_unlock(mask);
	}
	return ((__typeof__(munmap) *)original)(address, size);
}

void *heap_remap(void *original, void *old, size_t old_size, size_t size, int flags, void *address)
{
	uint64_t mask = 0;
	bool is_locked = journal_lock(&mask);

	address = ((__typeof__(mremap) *)original)(old, old_size, size, flags, address);
	if (!is_locked)
		return address;
	if (address != MAP_FAILED &&
	    !journal_note_origin((struct heap_entry){ .kind = ENTRY_REMAP,
						      .block = (uintptr_t)address,
						      .size = size },
				 (struct heap_origin){ .weight = size,
						       .old = (uintptr_t)old,
						       .old_size = roundup(old_size, PAGE) }))
		note_unmapping(old, old_size);
	journal_unlock(mask);
	return address;
}
