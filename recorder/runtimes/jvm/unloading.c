#include "recorder/runtimes/jvm/unloading.h"

#include "base/clock.h"

#define COUNTER "java.cls.unloadedClasses"
#define COUNTER_SYMBOL "_ZN19ClassLoadingService23_classes_unloaded_countE"
#define COUNTER_WORDS 8
#define UNSETTLED_NS NS_PER_SECOND
#define LARGEST_COUNTERS (2 * MIB)
/* In the format that jstat reads, a counter's name follows a header that ends in its value's
 * offset. */
#define HEADER_SIZE 20

/* Of its value, if that memory has the counter with its header. */
static uint64_t find_counter_in(const struct jvm *vm, uint64_t start, uint64_t size)
{
	AUTO_FREE uint8_t *all = size && size <= LARGEST_COUNTERS ? malloc(size) : NULL;
	const uint8_t *name;
	uint32_t offset;

	if (!all || !jvm_read(vm, start, all, size))
		return 0;
	name = memmem(all, size, COUNTER, sizeof(COUNTER));
	if (!name || name - all < HEADER_SIZE)
		return 0;
	memcpy(&offset, name - sizeof(offset), sizeof(offset));
	return start + (name - all) - HEADER_SIZE + offset;
}

/* With -XX:-UsePerfData it is on the heap, and a member of its object points to it. */
static uint64_t find_counter(const struct jvm *vm)
{
	uint64_t start = jvm_get(vm, 0, COUNTERS_START), object, words[COUNTER_WORDS];
	uint64_t found = find_counter_in(vm, start, jvm_get(vm, 0, COUNTERS_END) - start);

	if (found ||
	    !jvm_read(vm, jvm_find_variable(vm, COUNTER_SYMBOL), &object, sizeof(object)) ||
	    !jvm_read(vm, object, words, sizeof(words)))
		return found;
	for (size_t i = 0; !found && i < COUNTER_WORDS; i++)
		found = find_counter_in(vm, words[i], HEADER_SIZE + sizeof(COUNTER));
	return found;
}

struct jvm_sighting unloading_sighting(const struct jvm_unloading *unloading)
{
	struct jvm_sighting now = { .time = monotonic_ns(), .unloaded = unloading->after };

	if (unloading->counter)
		jvm_read(unloading->vm, unloading->counter, &now.unloaded, unloading->width);
	else
		now.unloaded = now.time;
	return now;
}

bool unloading_start(struct jvm_unloading *unloading, const struct jvm *vm, bool is_new)
{
	uint64_t heap = jvm_get(vm, 0, COLLECTED_HEAP);
	struct jvm_sighting now;

	*unloading = (struct jvm_unloading){ .vm = vm,
					     .counter = find_counter(vm),
					     .width = sizeof(uint64_t) };
	if (!unloading->counter && !vm->is_shenandoah) {
		if (!heap)
			return false;
		unloading->counter = heap + jvm_at(vm, COLLECTIONS);
		unloading->width = vm->members[COLLECTIONS].width;
	}
	now = unloading_sighting(unloading);
	unloading->before = is_new ? 0 : now.unloaded;
	unloading->after = now.unloaded;
	unloading->read_at = now.time;
	return true;
}

void unloading_advance(struct jvm_unloading *unloading, uint64_t time)
{
	struct jvm_sighting now;

	if (time < unloading->read_at)
		return;
	now = unloading_sighting(unloading);
	if (now.unloaded != unloading->after)
		unloading->unsettled_until = now.time + UNSETTLED_NS;
	unloading->before = unloading->after;
	unloading->after = now.unloaded;
	unloading->read_at = now.time;
}
