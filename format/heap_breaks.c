#include "format/heap_breaks.h"

#include "format/heap.h"

bool heap_breaks_define(struct heap_breaks *breaks, const struct record *record)
{
	struct sample *sample = &breaks->sample;

	if (record->type == RECORD_EVENT && event_heap_change(&record->event) == HEAP_FREED) {
		sample->event = record->event.id;
		sample->end = STACK_NOT_TAKEN;
		attributes_put(&sample->attributes, ATTRIBUTE_CHANGE, HEAP_BROKEN);
	}
	return record->type != RECORD_THREAD || !sample->attributes.present ||
	       map_put(&breaks->runs, record->thread.run, 0, 1);
}

void heap_breaks_lose(struct heap_breaks *breaks, uint64_t time)
{
	breaks->sample.time = breaks->sample.time ?: time;
}

bool heap_breaks_give(struct heap_breaks *breaks, const struct visitor *visitor, struct error *err)
{
	struct thread_record thread = { .comm = "" };
	struct sample sample = breaks->sample;

	if (!sample.time || !visitor->heap_break)
		return true;
	sample.thread = &thread;
	map_each (entry, &breaks->runs) {
		thread.run = entry->a;
		if (!visitor->heap_break(visitor->context, &sample, err))
			return false;
	}
	map_free(&breaks->runs);
	breaks->sample.time = 0;
	return true;
}

void heap_breaks_free(struct heap_breaks *breaks)
{
	map_free(&breaks->runs);
}
