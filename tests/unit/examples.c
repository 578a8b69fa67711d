#include "tests/unit/examples.h"

#include "format/heap.h"

#define HEAP_STRIDE 1024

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
	return (struct record){ .type = RECORD_OBJECT,
				.object = {
					.id = APP,
					.path = "/bin/app",
					.identity = { .size = 16384,
						      .mtime_ns = 1700000000123456789,
						      .cookies = { .build_id = cookie_from(BYTES(
									   "\xde\xad\xbe\xef")) } },
					.loads = { .at = &app_load, .len = 1 },
				} };
}

static void define_clock_event(struct forge *forge, uint64_t period)
{
	struct event_record event = { .name = "cpu-clock",
				      .unit = UNIT_NS,
				      .period = period,
				      .call_graph = CALL_GRAPH_DWARF };

	forge_record(forge,
		     (struct record){
			     .type = RECORD_STREAM,
			     .stream = { .source = "perf", .pointer_size = 8, .long_size = 8 } });
	forge_record(forge, (struct record){ .type = RECORD_EVENT, .event = event });
}

static void define_everything(struct forge *forge)
{
	const char *argv[] = { "./app", "", "caf\xc3\xa9 \"\xff\"" };
	const struct record records[] = {
		{ .type = RECORD_HOST,
		  .host = { .name = "example",
			    .kernel = "6.1.0",
			    .machine = "x86_64",
			    .cpu_model = "Example CPU",
			    .cpus = 4 } },
		{ .type = RECORD_COMMAND,
		  .command = { .argv = { .at = argv, .len = ARRAY_SIZE(argv) },
			       .directory = "/home/user",
			       .producer = "tr" } },
		{ .type = RECORD_CLOCK,
		  .clock = { .name = "monotonic",
			     .time = 1000,
			     .realtime_ns = 1700000100000000000 } },
		{ .type = RECORD_STREAM,
		  .stream = { .id = 1,
			      .source = "perf",
			      .big_endian = 1,
			      .pointer_size = 4,
			      .long_size = 4 } },
		{ .type = RECORD_EVENT,
		  .event = { .id = 2,
			     .stream = 1,
			     .name = "page-faults",
			     .frequency = 999,
			     .flags = EVENT_NO_KERNEL | EVENT_KERNEL_DENIED,
			     .call_graph = CALL_GRAPH_DWARF,
			     .stack_bytes = 8192 } },
		app_object(),
		{ .type = RECORD_OBJECT,
		  .object = { .id = KERNEL,
			      .kind = OBJECT_KERNEL,
			      .flags = OBJECT_EMBEDDED,
			      .path = "[kernel]",
			      .base = KERNEL_BASE } },
		{ .type = RECORD_OBJECT,
		  .object = { .id = JIT, .kind = OBJECT_ANONYMOUS, .path = "//anon" } },
	};

	define_clock_event(forge, 1000);
	for (size_t i = 0; i < ARRAY_SIZE(records); i++)
		forge_record(forge, records[i]);
}

static void tell_timeline(struct forge *forge)
{
	const struct identity app = app_object().object.identity;
	const struct record records[] = {
		{ .type = RECORD_RUN_START, .time = 1000, .run = { .run = 1, .pid = 7 } },
		{ .type = RECORD_COMM,
		  .time = 1100,
		  .task = { .pid = 7, .tid = 7, .comm = "app", .exec = 1 } },
		{ .type = RECORD_MMAP3,
		  .time = 1200,
		  .mmap3 = { .pid = 7,
			     .tid = 7,
			     .start = 0x401000,
			     .length = 0x2000,
			     .offset = 0x1000,
			     .protection = 5,
			     .object = APP,
			     .filename = "/bin/app",
			     .mtime_ns = app.mtime_ns,
			     .cookies = app.cookies } },
		{ .type = RECORD_FORK,
		  .time = 1300,
		  .task = { .pid = 7, .tid = 8, .parent_pid = 7, .parent_tid = 7 } },
		{ .type = RECORD_LOSS,
		  .time = 4000,
		  .loss = { .kind = LOSS_SAMPLES, .event = 2, .count = 3 } },
		{ .type = RECORD_EXIT, .time = 9000, .task = { .pid = 7, .tid = 8 } },
		{ .type = RECORD_COUNT,
		  .time = 9100,
		  .count = { .run = 1, .event = 2, .count = 57 } },
		{ .type = RECORD_RUN_END,
		  .time = 9100,
		  .run = { .run = 1, .status = 130, .user_ns = 7000, .system_ns = 900 } },
	};

	for (size_t i = 0; i < ARRAY_SIZE(records); i++)
		forge_record(forge, records[i]);
}

static void take_samples(struct forge *forge)
{
	const struct thread_record first = { .pid = 7, .tid = 7, .comm = "app", .run = 1 };
	const struct thread_record second = { .pid = 7, .tid = 8, .comm = "worker", .run = 1 };
	const struct frame call[] = { { .offset = 0x1020, .object = APP },
				      { .offset = 0x1234, .object = APP },
				      { .offset = 0x1500, .object = APP, .exact = true } };
	const struct frame other[] = { { .offset = 0x1020, .object = APP },
				       { .offset = 0x1234, .object = APP },
				       { .offset = 0x14f0, .object = APP, .exact = true } };
	const struct frame fault[] = { { .offset = 0x1020, .object = APP },
				       { .offset = 0x1234, .object = APP },
				       { .offset = 0x14f0, .object = APP, .exact = true },
				       { .offset = 0x2040, .object = KERNEL },
				       { .offset = 0x3011, .object = KERNEL, .exact = true } };
	const struct frame stray[] = {
		{ .offset = 0x7f0000001000, .object = JIT },
		{ .offset = KERNEL_BASE, .object = NO_OBJECT, .exact = true }
	};
	const struct sample samples[] = {
		{ .time = 2000,
		  .weight = 1000,
		  .end = STACK_WHOLE,
		  .thread = &first,
		  .frames = call,
		  .depth = 3 },
		{ .time = 3001,
		  .weight = 1000,
		  .end = STACK_WHOLE,
		  .thread = &first,
		  .frames = other,
		  .depth = 3 },
		{ .time = 2900,
		  .weight = 1000,
		  .cpu = 3,
		  .end = STACK_WHOLE,
		  .thread = &second,
		  .frames = call,
		  .depth = 3 },
		{ .time = 3990,
		  .weight = 990,
		  .cpu = 1,
		  .end = STACK_WHOLE,
		  .thread = &first,
		  .frames = fault,
		  .depth = 5 },
		{ .time = 4100,
		  .weight = 17,
		  .event = 2,
		  .cpu = 3,
		  .end = STACK_CUT_NO_RULE,
		  .thread = &second,
		  .frames = stray,
		  .depth = 2 },
		{ .time = 4200,
		  .weight = 40,
		  .event = 2,
		  .cpu = 3,
		  .end = STACK_NOT_TAKEN,
		  .thread = &second,
		  .frames = &call[2],
		  .depth = 1 },
		{ .time = 5000,
		  .weight = 1000,
		  .cpu = 1,
		  .end = STACK_WHOLE,
		  .thread = &first,
		  .frames = call,
		  .depth = 2 },
		{ .time = 6000,
		  .weight = 1000,
		  .cpu = 1,
		  .end = STACK_WHOLE,
		  .thread = &first,
		  .frames = call,
		  .depth = 3 },
		{ .time = 7000,
		  .weight = 1000,
		  .cpu = 1,
		  .end = STACK_WHOLE,
		  .thread = &first,
		  .frames = call,
		  .depth = 3 },
		{ .time = 8000,
		  .weight = 1000,
		  .cpu = 1,
		  .end = STACK_CUT_DUMP,
		  .thread = &first,
		  .depth = 0 },
	};

	for (size_t i = 0; i < ARRAY_SIZE(samples); i++)
		forge_sample(forge, samples[i]);
}

static void name_frames(struct forge *forge)
{
	const struct place inlined[] = {
		{ .function = "handle_fault",
		  .unit = "fault.c",
		  .file = "mm/fault.c",
		  .line = 120 },
		{ .function = "find_page", .unit = "", .file = "mm/page.h", .line = 33 }
	};
	const struct place nameless = { .function = "", .unit = "", .file = "", .entry = 0x2000 };

	forge_symbol(forge, (struct symbol){ .range = { .start = 0x3000, .end = 0x3010 },
					     .object = KERNEL,
					     .places = inlined,
					     .depth = 1 });
	forge_symbol(forge, (struct symbol){ .range = { .start = 0x3010, .end = 0x3020 },
					     .object = KERNEL,
					     .places = inlined,
					     .depth = 2 });
	forge_symbol(forge, (struct symbol){ .range = { .start = 0x2000, .end = 0x2040 },
					     .object = KERNEL,
					     .places = &nameless,
					     .depth = 1 });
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
	const struct frame frame = { .offset = 0x1020, .object = APP };
	const char *argv[] = { "./app" };
	const struct record records[] = {
		{ .type = RECORD_ORIGIN,
		  .origin = { .file = "a.dat",
			      .runs = 1,
			      .first = 1000,
			      .last = 2000,
			      .host = { .name = "a",
					.kernel = "6.1.0",
					.machine = "x86_64",
					.cpu_model = "Example CPU",
					.cpus = 4 },
			      .command = { .argv = { .at = argv, .len = 1 },
					   .directory = "/srv",
					   .producer = "tr" },
			      .clock = { .time = 1000, .realtime_ns = 1700000100000000000 } } },
		{ .type = RECORD_ORIGIN,
		  .origin = { .id = 1,
			      .file = "b.dat",
			      .first_run = 1,
			      .runs = 2,
			      .first = 1500,
			      .last = 9000,
			      .damaged = 3,
			      .unfinished = 1,
			      .flags = ORIGIN_FLAGS,
			      .host = { .name = "b" } } },
		{ .type = RECORD_EVENT,
		  .event = { .name = OFF_CPU_EVENT,
			     .unit = UNIT_NS,
			     .flags = EVENT_WAITING | EVENT_PARTIAL } },
		{ .type = RECORD_CAVEAT,
		  .caveat = { .event = OFF_CPU_EVENT, .text = "short waits have no stacks" } },
		app_object(),
		{ .type = RECORD_EXIT, .time = 9000, .task = { .pid = 7, .tid = 7 }, .from = 1 },
	};
	struct forge forge = forge_start(COMPRESS_NONE);

	for (size_t i = 0; i < ARRAY_SIZE(records); i++)
		forge_record(&forge, records[i]);
	forge_sample(&forge, (struct sample){ .time = 8000,
					      .weight = 6000,
					      .thread = &thread,
					      .frames = &frame,
					      .depth = 1 });
	return forge_finish(&forge);
}

static void fill_segment(struct forge *forge, uint64_t start, const struct thread_record *thread)
{
	const struct place place = { .function = "main", .unit = "", .file = "app.c", .line = 3 };
	struct frame frames[] = { { .offset = 0x1020, .object = APP },
				  { .offset = 0x1100, .object = APP, .exact = true } };
	struct sample sample = { .time = start,
				 .weight = NS_PER_SECOND,
				 .thread = thread,
				 .frames = frames,
				 .depth = 2 };

	forge_record(
		forge,
		(struct record){ .type = RECORD_COMM,
				 .time = start,
				 .task = { .pid = 7, .tid = thread->tid, .comm = thread->comm } });
	forge_symbol(forge, (struct symbol){ .range = { .start = 0x1000, .end = 0x1200 },
					     .object = APP,
					     .places = &place,
					     .depth = 1 });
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
	forge_record(&forge, (struct record){ .type = RECORD_OBJECT,
					      .object = { .id = APP, .path = "/a" } });
	for (size_t i = 0; i < ARRAY_SIZE(times); i++) {
		const struct frame frames[] = {
			{ .offset = 0x1020, .object = APP },
			{ .offset = leaves[i], .object = APP, .exact = true }
		};

		forge_sample(&forge, (struct sample){ .time = times[i],
						      .weight = 1000,
						      .thread = &app_thread,
						      .frames = frames,
						      .depth = 2 });
	}
	return forge_finish(&forge);
}

static void state_markers(struct forge *forge)
{
	forge_record(forge, (struct record){ .type = RECORD_STREAM,
					     .stream = { .source = MARKER_SOURCE } });
	forge_marker(forge, "shop:order",
		     (struct marker_record){ .kind = MARKER_PLAIN,
					     .format = "%d %u %lld %llu %g %Lg %s",
					     .types = "iIlLdqs",
					     .names = "id,,big" });
	forge_marker(forge, "shop:pay",
		     (struct marker_record){ .event = 1,
					     .kind = MARKER_BEGIN,
					     .format = "%m",
					     .types = "iL",
					     .names = "",
					     .counters = "page-faults" });
	forge_marker(forge, "shop:pay", (struct marker_record){ .event = 2, .kind = MARKER_END });
	/* Its field has the same slot as the first of event 0. */
	forge_marker(forge, "shop:stock",
		     (struct marker_record){ .event = 256,
					     .kind = MARKER_COUNTER,
					     .format = "%lld",
					     .types = "l",
					     .names = "value" });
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
		{ .small = { -5, UINT32_MAX },
		  .large = { (uint64_t)INT64_MIN, UINT64_MAX },
		  .real = 2.5,
		  .wide = { .flags = MARK_WIDE_NEGATIVE,
			    .exponent = -1,
			    .fraction = { 0xc0000000 } },
		  .head = 3,
		  .text = "ann" },
		{ .small = { 6, 0 },
		  .large = { INT64_MAX, 1 },
		  .real = -0.0,
		  .wide = { .flags = MARK_WIDE_INFINITE },
		  .head = 4 | MARK_STRING_CUT,
		  .text = { 'l', 'o', 'n', 'g' } },
	};
	static const struct __attribute__((packed)) {
		int32_t error;
		uint64_t faults;
	} begin = { .error = 2, .faults = 90 };
	static const int64_t stock = -40;
	const struct forged_hit first[] = {
		{ .time = 1000, .types = "iIlLdqs", .body = &orders[0], .size = sizeof(*orders) },
		{ .time = 1000, .event = 256, .types = "l", .body = &stock, .size = sizeof(stock) },
		{ .time = 1300, .types = "iIlLdqs", .body = &orders[1], .size = sizeof(*orders) },
	};
	const struct forged_hit second[] = {
		{ .time = 900, .event = 1, .types = "iL", .body = &begin, .size = sizeof(begin) },
		{ .time = 1200, .event = 2, .types = "" }
	};
	struct forge forge = forge_start(COMPRESS_NONE);
	struct error err;

	state_markers(&forge);
	forge_batch(&forge, app_thread, first, ARRAY_SIZE(first));
	forge_batch(&forge,
		    (struct thread_record){ .pid = 7, .tid = 8, .comm = "worker", .run = 1 },
		    second, ARRAY_SIZE(second));
	forge_sample(&forge,
		     (struct sample){ .time = 1300,
				      .weight = 1,
				      .thread = &app_thread,
				      .frames = &(struct frame){ .offset = 0x500, .exact = true },
				      .depth = 1 });
	forge_record(&forge,
		     (struct record){ .type = RECORD_LOSS,
				      .time = 1400,
				      .loss = { .kind = LOSS_SAMPLES, .event = 2, .count = 3 } });
	forge_record(&forge, (struct record){ .type = RECORD_LOSS,
					      .time = 1400,
					      .loss = { .kind = LOSS_MARKER_MEMORY, .count = 1 } });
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
	} bodies[] = { { .number = 7, .head = 1, .text = "a" },
		       { .number = 6, .head = MARK_STRING_NULL } };
	const struct forged_hit hits[] = {
		{ .time = 5000, .types = "is", .body = &bodies[0], .size = 12 },
		{ .time = 5003, .types = "is", .body = &bodies[1], .size = 8 }
	};
	struct forge forge = forge_start(COMPRESS_NONE);

	forge_record(&forge, (struct record){ .type = RECORD_STREAM,
					      .stream = { .source = MARKER_SOURCE } });
	forge_marker(&forge, "a:b", (struct marker_record){ .format = "%d %s", .types = "is" });
	forge_batch(&forge, app_thread, hits, ARRAY_SIZE(hits));
	return forge_finish(&forge);
}

static void put_heap_change(struct forge *forge, uint64_t time, enum heap_change change,
			    uint64_t block, uint64_t size)
{
	const struct thread_record nobody = { .pid = 7, .comm = "" };
	const struct frame frame = { .offset = 0x1020 + size, .object = APP };
	struct sample sample = {
		.time = time, .event = 2, .end = STACK_NOT_TAKEN, .thread = &nobody
	};

	if (change < HEAP_FREED) {
		sample = (struct sample){ .time = time,
					  .event = change - HEAP_ALLOCATED,
					  .weight = MAX(size, HEAP_STRIDE),
					  .thread = &app_thread,
					  .frames = &frame,
					  .depth = 1 };
		attributes_put(&sample.attributes, ATTRIBUTE_SIZE, size);
	}
	attributes_put(&sample.attributes, ATTRIBUTE_CHANGE, change);
	attributes_put(&sample.attributes, ATTRIBUTE_BLOCK, block);
	forge_sample(forge, sample);
}

struct buffer example_heap(void)
{
	struct forge forge = forge_start(COMPRESS_NONE);

	forge_record(&forge, (struct record){ .type = RECORD_STREAM, .stream.source = "agent" });
	for (enum heap_change change = HEAP_ALLOCATED; change <= HEAP_FREED; change++) {
		struct event_record event = { .id = change - HEAP_ALLOCATED,
					      .period = HEAP_STRIDE,
					      .call_graph = CALL_GRAPH_DWARF };

		event_set_heap(&event, change);
		forge_record(&forge, (struct record){ .type = RECORD_EVENT, .event = event });
	}
	forge_record(&forge, (struct record){ .type = RECORD_OBJECT,
					      .object = { .id = APP, .path = "/a" } });
	put_heap_change(&forge, 1000, HEAP_RESTATED, 0, 0);
	put_heap_change(&forge, 1000, HEAP_KEPT, 0, 2000);
	put_heap_change(&forge, 2000, HEAP_ALLOCATED, 1, 64);
	put_heap_change(&forge, 3000, HEAP_ALLOCATED, 2, 8000);
	put_heap_change(&forge, 4000, HEAP_FREED, 2, 0);
	put_heap_change(&forge, 5000, HEAP_FORGOTTEN, 1, 0);
	put_heap_change(&forge, 6000, HEAP_BROKEN, 0, 0);
	put_heap_change(&forge, 7000, HEAP_ALLOCATED, 0, 3000);
	put_heap_change(&forge, 8000, HEAP_LEFT, 0, 0);
	forge_record(
		&forge,
		(struct record){ .type = RECORD_RESIDENT,
				 .time = 4000,
				 .resident = { .pid = 7, .bytes = 12288, .peak_bytes = 16384 } });
	forge_record(&forge, (struct record){ .type = RECORD_RESIDENT,
					      .time = 8000,
					      .resident.peak_bytes = 20480 });
	return forge_finish(&forge);
}

static void put_wait(struct forge *forge, struct sample sample, uint64_t wait)
{
	static const struct thread_record thread = {
		.pid = 7, .tid = 7, .comm = "app", .command = "app a.c"
	};
	static const struct frame frame = { .offset = 0x1020, .object = APP };

	sample.thread = &thread;
	sample.frames = &frame;
	sample.depth = 1;
	attributes_put(&sample.attributes, ATTRIBUTE_WAIT, wait);
	forge_sample(forge, sample);
}

struct buffer example_waits(void)
{
	const struct frame frames[] = { { .offset = 0x1010, .object = APP },
					{ .offset = 0x1040, .object = APP, .exact = true } };
	const struct waker_record timer = { .kind = WAKER_TIMER, .stack.end = STACK_NOT_TAKEN };
	const struct waker_record holder = {
		.kind = WAKER_HOLDER,
		.pid = 7,
		.tid = 8,
		.comm = "worker",
		.stack = { .frames = frames, .depth = 2, .end = STACK_CUT_DUMP },
		.function = "snapshot"
	};
	const struct lock_record pipe = { .kind = LOCK_PIPE,
					  .name = "pipe 4711",
					  .stack.end = STACK_NOT_TAKEN };
	const struct lock_record mutex = { .kind = LOCK_MUTEX,
					   .address = 0x55404040,
					   .object = APP,
					   .file_address = 0x404040,
					   .stack = { .frames = frames, .depth = 1 } };
	struct event_record event = { .unit = UNIT_NS, .call_graph = CALL_GRAPH_DWARF };
	struct forge forge = forge_start(COMPRESS_NONE);

	event_set_waiting(&event, STATE_BLOCKED);
	event_allow_causes(&event);
	forge_record(&forge, (struct record){ .type = RECORD_STREAM, .stream.source = "perf" });
	forge_record(&forge, (struct record){ .type = RECORD_EVENT, .event = event });
	forge_record(&forge, app_object());
	forge_record(&forge, (struct record){ .type = RECORD_COMM,
					      .time = 1000,
					      .task = { .pid = 7,
							.tid = 7,
							.comm = "app",
							.exec = 1,
							.command = "app a.c" } });
	put_wait(&forge, (struct sample){ .time = 2000, .weight = 500, .waker = &timer }, 0);
	put_wait(&forge,
		 (struct sample){ .time = 3000, .weight = 500, .waker = &timer, .lock = &pipe }, 0);
	put_wait(&forge,
		 (struct sample){
			 .time = 11 * NS_PER_SECOND, .weight = 10 * NS_PER_SECOND, .lock = &mutex },
		 1);
	forge_flush(&forge);
	put_wait(&forge,
		 (struct sample){ .time = 12 * NS_PER_SECOND,
				  .weight = NS_PER_SECOND,
				  .waker = &holder,
				  .lock = &mutex },
		 1);
	return forge_finish(&forge);
}
