#include "tests/unit/examples.h"

#define KERNEL_BASE UINT64_C(0xffffffff81000000)

enum {
	APP = 1,
	KERNEL,
	JIT
};

static const struct load app_load = { .offset = 0x1000, .address = 0x401000, .size = 0x2000 };
static const struct thread_record app_thread = { .pid = 7, .tid = 7, .comm = "app" };

static struct record app_object(void)
{
	return (struct record){ RECORD_OBJECT,
				.object = {
					.id = APP,
					.path = "/bin/app",
					.identity = { 16384,
						      1700000000123456789,
						      { cookie_from(BYTES("\xde\xad\xbe\xef")) } },
					.loads = { &app_load, 1 },
				} };
}

static void define_clock_event(struct forge *forge, uint64_t period)
{
	struct event_record event = { .name = "cpu-clock",
				      .unit = UNIT_NS,
				      .period = period,
				      .call_graph = CALL_GRAPH_DWARF };

	forge_record(forge, (struct record){ RECORD_STREAM, .stream = { 0, "perf", 0, 8, 8 } });
	forge_record(forge, (struct record){ RECORD_EVENT, .event = event });
}

static void define_everything(struct forge *forge)
{
	const char *argv[] = { "./app", "", "caf\xc3\xa9 \"\xff\"" };
	const struct record records[] = {
		{ RECORD_HOST, .host = { "example", "6.1.0", "x86_64", "Example CPU", 4 } },
		{ RECORD_COMMAND, .command = { { argv, ARRAY_SIZE(argv) }, "/home/user", "tr" } },
		{ RECORD_CLOCK, .clock = { "monotonic", 1000, 1700000100000000000 } },
		{ RECORD_STREAM, .stream = { 1, "perf", 1, 4, 4 } },
		{ RECORD_EVENT, .event = { .id = 2,
					   .stream = 1,
					   .name = "page-faults",
					   .frequency = 999,
					   .flags = EVENT_NO_KERNEL | EVENT_KERNEL_DENIED,
					   .call_graph = CALL_GRAPH_DWARF,
					   .stack_bytes = 8192 } },
		app_object(),
		{ RECORD_OBJECT, .object = { KERNEL, OBJECT_KERNEL, OBJECT_EMBEDDED, "[kernel]",
					     .base = KERNEL_BASE } },
		{ RECORD_OBJECT, .object = { JIT, OBJECT_ANONYMOUS, .path = "//anon" } },
	};

	define_clock_event(forge, 1000);
	for (size_t i = 0; i < ARRAY_SIZE(records); i++)
		forge_record(forge, records[i]);
}

static void tell_timeline(struct forge *forge)
{
	const struct identity app = app_object().object.identity;
	const struct record records[] = {
		{ RECORD_RUN_START, 1000, .run = { .run = 1, .pid = 7 } },
		{ RECORD_COMM, 1100, .task = { 7, 7, .comm = "app", .exec = 1 } },
		{ RECORD_MMAP3, 1200,
		  .mmap3 = { 7, 7, 0x401000, 0x2000, 0x1000, 5, APP, "/bin/app", app.mtime_ns,
			     app.cookies } },
		{ RECORD_FORK, 1300, .task = { 7, 8, 7, 7 } },
		{ RECORD_LOSS, 4000, .loss = { LOSS_SAMPLES, 2, 3 } },
		{ RECORD_EXIT, 9000, .task = { 7, 8 } },
		{ RECORD_COUNT, 9100, .count = { 1, 2, 57 } },
		{ RECORD_RUN_END, 9100,
		  .run = { 1, .status = 130, .user_ns = 7000, .system_ns = 900 } },
	};

	for (size_t i = 0; i < ARRAY_SIZE(records); i++)
		forge_record(forge, records[i]);
}

static void take_samples(struct forge *forge)
{
	const struct thread_record first = { .pid = 7, .tid = 7, .comm = "app", .run = 1 };
	const struct thread_record second = { .pid = 7, .tid = 8, .comm = "worker", .run = 1 };
	const struct frame call[] = { { 0x1020, APP }, { 0x1234, APP }, { 0x1500, APP, true } };
	const struct frame other[] = { { 0x1020, APP }, { 0x1234, APP }, { 0x14f0, APP, true } };
	const struct frame fault[] = { { 0x1020, APP },
				       { 0x1234, APP },
				       { 0x14f0, APP, true },
				       { 0x2040, KERNEL },
				       { 0x3011, KERNEL, true } };
	const struct frame stray[] = { { 0x7f0000001000, JIT }, { KERNEL_BASE, NO_OBJECT, true } };
	const struct sample samples[] = {
		{ 2000, 1000, 0, 0, STACK_WHOLE, &first, call, 3 },
		{ 3001, 1000, 0, 0, STACK_WHOLE, &first, other, 3 },
		{ 2900, 1000, 0, 3, STACK_WHOLE, &second, call, 3 },
		{ 3990, 990, 0, 1, STACK_WHOLE, &first, fault, 5 },
		{ 4100, 17, 2, 3, STACK_CUT_NO_RULE, &second, stray, 2 },
		{ 4200, 40, 2, 3, STACK_NOT_TAKEN, &second, &call[2], 1 },
		{ 5000, 1000, 0, 1, STACK_WHOLE, &first, call, 2 },
		{ 6000, 1000, 0, 1, STACK_WHOLE, &first, call, 3 },
		{ 7000, 1000, 0, 1, STACK_WHOLE, &first, call, 3 },
		{ 8000, 1000, 0, 1, STACK_CUT_DUMP, &first, NULL, 0 },
	};

	for (size_t i = 0; i < ARRAY_SIZE(samples); i++)
		forge_sample(forge, samples[i]);
}

static void name_frames(struct forge *forge)
{
	const struct place inlined[] = { { "handle_fault", "fault.c", "mm/fault.c", 120 },
					 { "find_page", "", "mm/page.h", 33 } };
	const struct place nameless = { "", "", "", .entry = 0x2000 };

	forge_symbol(forge, (struct symbol){ { 0x3000, 0x3010 }, KERNEL, inlined, 1 });
	forge_symbol(forge, (struct symbol){ { 0x3010, 0x3020 }, KERNEL, inlined, 2 });
	forge_symbol(forge, (struct symbol){ { 0x2000, 0x2040 }, KERNEL, &nameless, 1 });
}

struct buffer example_full(enum compression compression)
{
	struct forge forge = forge_start(compression);
	struct record hashed = app_object();

	define_everything(&forge);
	tell_timeline(&forge);
	take_samples(&forge);
	forge_flush(&forge);
	hashed.object.flags = OBJECT_STORED;
	hashed.object.identity.cookies.content = cookie_from(BYTES("content cookie.."));
	hashed.object.identity.cookies.code = cookie_from(BYTES("code cookie....."));
	hashed.object.identity.cookies.names = cookie_from(BYTES("names..."));
	forge_record(&forge, hashed);
	name_frames(&forge);
	return forge_finish(&forge);
}

struct buffer example_merged(void)
{
	const struct thread_record thread = { .pid = 7, .tid = 7, .comm = "app", .run = 1 };
	const struct frame frame = { 0x1020, APP };
	const char *argv[] = { "./app" };
	const struct record records[] = {
		{ RECORD_ORIGIN, .origin = { 0,
					     "a.dat",
					     0,
					     1,
					     1000,
					     2000,
					     .host = { "a", "6.1.0", "x86_64", "Example CPU", 4 },
					     { { argv, 1 }, "/srv", "tr" },
					     { NULL, 1000, 1700000100000000000 } } },
		{ RECORD_ORIGIN,
		  .origin = { 1, "b.dat", 1, 2, 1500, 9000, 3, 1, ORIGIN_FLAGS, { "b" } } },
		{ RECORD_EVENT, .event = { .name = OFF_CPU_EVENT,
					   UNIT_NS,
					   .flags = EVENT_WAITING | EVENT_PARTIAL } },
		{ RECORD_CAVEAT, .caveat = { OFF_CPU_EVENT, "short waits have no stacks" } },
		app_object(),
		{ RECORD_EXIT, 9000, .task = { 7, 7 }, .from = 1 },
	};
	struct forge forge = forge_start(COMPRESS_NONE);

	for (size_t i = 0; i < ARRAY_SIZE(records); i++)
		forge_record(&forge, records[i]);
	forge_sample(&forge, (struct sample){ 8000, 6000, .thread = &thread, &frame, 1 });
	return forge_finish(&forge);
}

static void fill_segment(struct forge *forge, uint64_t start, const struct thread_record *thread)
{
	const struct place place = { "main", "", "app.c", 3 };
	struct frame frames[] = { { 0x1020, APP }, { 0x1100, APP, true } };
	struct sample sample = { start, NS_PER_SECOND, .thread = thread, .frames = frames,
				 .depth = 2 };

	forge_record(forge, (struct record){ RECORD_COMM, start,
					     .task = { 7, thread->tid, .comm = thread->comm } });
	forge_symbol(forge, (struct symbol){ { 0x1000, 0x1200 }, APP, &place, 1 });
	for (size_t i = 0; i < 4; i++) {
		frames[1].offset = 0x1100 + 8 * (i % 3);
		sample.time = start + 4 * i * NS_PER_SECOND;
		forge_sample(forge, sample);
		if (i % 2)
			forge_flush(forge);
	}
}

struct buffer example_two_segments(enum compression compression)
{
	const struct thread_record worker = { .pid = 7, .tid = 8, .comm = "worker" };
	struct forge forge = forge_start(compression);

	define_clock_event(&forge, NS_PER_SECOND);
	forge_record(&forge, app_object());
	fill_segment(&forge, NS_PER_SECOND, &app_thread);
	fill_segment(&forge, 21 * NS_PER_SECOND, &worker);
	return forge_finish(&forge);
}

struct buffer example_small(void)
{
	const uint64_t times[] = { 5000, 6002, 7001 }, leaves[] = { 0x1500, 0x1508, 0x1500 };
	struct forge forge = forge_start(COMPRESS_NONE);

	define_clock_event(&forge, 1000);
	forge_record(&forge, (struct record){ RECORD_OBJECT, .object = { APP, .path = "/a" } });
	for (size_t i = 0; i < ARRAY_SIZE(times); i++) {
		const struct frame frames[] = { { 0x1020, APP }, { leaves[i], APP, true } };

		forge_sample(&forge, (struct sample){ times[i], 1000, .thread = &app_thread,
						      .frames = frames, .depth = 2 });
	}
	return forge_finish(&forge);
}

static void state_markers(struct forge *forge)
{
	forge_record(forge, (struct record){ RECORD_STREAM, .stream = { 0, MARKER_SOURCE } });
	forge_marker(forge, "shop:order",
		     (struct marker_record){ 0, MARKER_PLAIN, "%d %u %lld %llu %g %Lg %s",
					     "iIlLdqs", "id,,big" });
	forge_marker(forge, "shop:pay",
		     (struct marker_record){ 1, MARKER_BEGIN, "%m", "iL", "", "page-faults" });
	forge_marker(forge, "shop:pay", (struct marker_record){ 2, MARKER_END });
	/* Its field has the same slot as the first of event 0. */
	forge_marker(forge, "shop:stock",
		     (struct marker_record){ 256, MARKER_COUNTER, "%lld", "l", "value" });
}

struct buffer example_marks(void)
{
	static const struct {
		uint32_t small[2];
		uint64_t large[2];
		double real;
		struct mark_wide wide;
		uint32_t head;
		char text[4];
	} orders[] = {
		{ { -5, UINT32_MAX },
		  { (uint64_t)INT64_MIN, UINT64_MAX },
		  2.5,
		  { MARK_WIDE_NEGATIVE, -1, { 0xc0000000 } },
		  3,
		  "ann" },
		{ { 6, 0 },
		  { INT64_MAX, 1 },
		  -0.0,
		  { MARK_WIDE_INFINITE },
		  4 | MARK_STRING_CUT,
		  { 'l', 'o', 'n', 'g' } },
	};
	static const struct __attribute__((packed)) {
		int32_t error;
		uint64_t faults;
	} begin = { 2, 90 };
	static const int64_t stock = -40;
	const struct forged_hit first[] = {
		{ 1000, 0, "iIlLdqs", &orders[0], sizeof(*orders) },
		{ 1000, 256, "l", &stock, sizeof(stock) },
		{ 1300, 0, "iIlLdqs", &orders[1], sizeof(*orders) },
	};
	const struct forged_hit second[] = { { 900, 1, "iL", &begin, sizeof(begin) },
					     { 1200, 2, "" } };
	struct forge forge = forge_start(COMPRESS_NONE);
	struct error err;

	state_markers(&forge);
	forge_batch(&forge, app_thread, first, ARRAY_SIZE(first));
	forge_batch(&forge, (struct thread_record){ 0, 7, 8, "worker", 1 }, second,
		    ARRAY_SIZE(second));
	forge_sample(&forge,
		     (struct sample){ 1300, 1, .thread = &app_thread,
				      .frames = &(struct frame){ .offset = 0x500, .exact = true },
				      .depth = 1 });
	forge_record(&forge, (struct record){ RECORD_LOSS, 1400, .loss = { LOSS_SAMPLES, 2, 3 } });
	forge_record(&forge,
		     (struct record){ RECORD_LOSS, 1400, .loss = { LOSS_MARKER_MEMORY, 0, 1 } });
	forge_flush(&forge);
	if (!writer_checkpoint(forge.writer, 1400, &err))
		abort();
	return forge_finish(&forge);
}

struct buffer example_marks_small(void)
{
	static const struct {
		uint32_t number, head;
		char text[4];
	} bodies[] = { { 7, 1, "a" }, { 6, MARK_STRING_NULL } };
	const struct forged_hit hits[] = { { 5000, 0, "is", &bodies[0], 12 },
					   { 5003, 0, "is", &bodies[1], 8 } };
	struct forge forge = forge_start(COMPRESS_NONE);

	forge_record(&forge, (struct record){ RECORD_STREAM, .stream = { 0, MARKER_SOURCE } });
	forge_marker(&forge, "a:b", (struct marker_record){ .format = "%d %s", "is" });
	forge_batch(&forge, app_thread, hits, ARRAY_SIZE(hits));
	return forge_finish(&forge);
}
