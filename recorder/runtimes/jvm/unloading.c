#include "recorder/runtimes/jvm/unloading.h"

#include "base/clock.h"

#define COUNTER "java.cls.unloadedClasses"
#define UNSETTLED_NS NS_PER_SECOND
#define LARGEST_COUNTERS (2 * MIB)
/* In the format that jstat reads, a counter's name follows a header that ends in its value's
 * offset. */
#define HEADER_SIZE 20

static uint64_t find_counter(const struct jvm *vm)
{
	uint64_t start = jvm_get(vm, 0, COUNTERS_START),
		 size = jvm_get(vm, 0, COUNTERS_END) - start;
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

struct jvm_sighting unloading_sighting(const struct jvm_unloading *unloading)
{
	struct jvm_sighting now = { .time = monotonic_ns(), .unloaded = unloading->after };

	if (unloading->counter)
		jvm_read(unloading->vm, unloading->counter, &now.unloaded, sizeof(now.unloaded));
	return now;
}

void unloading_start(struct jvm_unloading *unloading, const struct jvm *vm, bool is_new)
{
	struct jvm_sighting now;

	*unloading = (struct jvm_unloading){ .vm = vm, .counter = find_counter(vm) };
	now = unloading_sighting(unloading);
	unloading->before = is_new ? 0 : now.unloaded;
	unloading->after = now.unloaded;
	unloading->read_at = now.time;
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
