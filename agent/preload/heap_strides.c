#include "agent/preload/heap_strides.h"

#include "agent/heap_entry.h"
#include "agent/preload/session.h"

/*
 * By default strides start at one byte, and double after every so many samples. Some samples a
 * second do not count, but only at first: a service must not gather live samples without end.
 */
#define SAMPLES_PER_DOUBLING 128
#define FREE_SAMPLE_NS (2 * NS_PER_MS)
#define LONGEST_CREDIT_NS (20 * NS_PER_SECOND)
/* So much of a stack costs as much as one more sample. */
#define STACK_PER_SAMPLE (16 * KIB)

__thread struct thread_strides strides __attribute__((tls_model("initial-exec")));

/* SplitMix64. */
static uint64_t next_random(void)
{
	uint64_t bits;

	strides.random = strides.random ?: sys_clock(CLOCK_MONOTONIC) ^ (uint64_t)sys(gettid) << 40;
	bits = strides.random += UINT64_C(0x9e3779b97f4a7c15);
	bits = (bits ^ bits >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
	bits = (bits ^ bits >> 27) * UINT64_C(0x94d049bb133111eb);
	return bits ^ bits >> 31;
}

/* A length must not depend on where the last point was, so it changes only here. */
static void begin_stride(void)
{
	uint64_t length = __atomic_load_n(&session.memory->heap_interval, __ATOMIC_RELAXED) ?: 1;
	/* With no budget at all, even an empty block is recorded. */
	uint64_t point = length > 1 ? next_random() % length + 1 : 0;

	strides = (struct thread_strides){ .budget = (int64_t)point,
					   .rest = length - point,
					   .length = length,
					   .random = strides.random,
					   .is_before_point = true };
}

/*
 * The budget is never above the length, so each large block comes here.
 */
bool strides_weigh(uint64_t size, uint64_t *weight)
{
	if (!strides.length)
		begin_stride();
	*weight = size;
	if (size >= strides.length || strides.length == 1) {
		/* Or else a thread that makes only such blocks would keep short strides. */
		if (strides.length < LONGEST_HEAP_INTERVAL && !session.memory->heap_is_fixed)
			begin_stride();
		return true;
	}
	for (*weight = 0; size >= (uint64_t)strides.budget;) {
		size -= strides.budget;
		if (!strides.is_before_point) {
			begin_stride();
			continue;
		}
		*weight += strides.length;
		strides.budget = (int64_t)strides.rest;
		strides.is_before_point = false;
	}
	strides.budget -= (int64_t)size;
	return *weight;
}

void strides_charge(uint64_t time, size_t stack_size)
{
	struct agent_memory *memory = session.memory;
	uint64_t interval = __atomic_load_n(&memory->heap_interval, __ATOMIC_RELAXED);
	uint64_t credit = MIN(time - memory->heap_started_at, LONGEST_CREDIT_NS) / FREE_SAMPLE_NS;

	if (memory->heap_is_fixed || !interval || interval >= LONGEST_HEAP_INTERVAL)
		return;
	if (__atomic_add_fetch(&memory->heap_samples, 1 + stack_size / STACK_PER_SAMPLE,
			       __ATOMIC_RELAXED) >
	    credit + (__builtin_ctzll(interval) + UINT64_C(1)) * SAMPLES_PER_DOUBLING)
		__atomic_compare_exchange_n(&memory->heap_interval, &interval, 2 * interval, false,
					    __ATOMIC_RELAXED, __ATOMIC_RELAXED);
}
