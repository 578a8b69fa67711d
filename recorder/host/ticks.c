#include "recorder/host/ticks.h"

#include "base/io.h"

#define ATTEMPTS 3
#define MOST_READINGS 8192

static uint64_t ticks_now(void)
{
#if defined(__x86_64__) || defined(__i386__)
	/* The fence keeps the counter from being read ahead of what comes before it. */
	__asm__ volatile("lfence" ::: "memory");
	return __builtin_ia32_rdtsc();
#else
	return 0;
#endif
}

bool ticks_are_trusted(void)
{
	AUTO(buffer_free) struct buffer source = {};

	return !streq(getenv("TR_MARK_CLOCK") ?: "", "monotonic") &&
	       read_file("/sys/devices/system/clocksource/clocksource0/current_clocksource",
			 &source) &&
	       streq(buffer_text(&source), "tsc\n") && ticks_now();
}

/* Of a few attempts, the quickest was not interrupted. */
bool tick_clock_read(struct tick_clock *clock)
{
	struct tick_reading best = {};
	uint64_t narrowest = UINT64_MAX;

	for (unsigned i = 0; i < ATTEMPTS; i++) {
		uint64_t before = ticks_now(), ns = monotonic_ns(), width = ticks_now() - before;

		if (width < narrowest)
			best = (struct tick_reading){ .range = { .start = before + width / 2 },
						      .ns = ns };
		narrowest = MIN(narrowest, width);
	}
	/* After a suspend the counter may start again. */
	if (clock->readings.len && best.range.start <= vec_last(&clock->readings)->range.start)
		clock->readings.len = clock->length = 0;
	if (clock->readings.len == MOST_READINGS)
		vec_drop_front(&clock->readings, MOST_READINGS / 2);
	return vec_push(&clock->readings, best);
}

uint64_t tick_clock_seek(struct tick_clock *clock, uint64_t ticks)
{
	size_t rank = ranges_rank(&clock->readings, ticks);
	const struct tick_reading *from, *to;

	if (!rank || rank == clock->readings.len)
		return clock->readings.at[rank ? rank - 1 : 0].ns;
	from = &clock->readings.at[rank - 1];
	to = from + 1;
	clock->start = from->range.start;
	clock->length = to->range.start - from->range.start;
	clock->start_ns = from->ns;
	clock->ns_per_tick = (double)(to->ns - from->ns) / (double)clock->length;
	return from->ns + (uint64_t)((double)(ticks - clock->start) * clock->ns_per_tick);
}
