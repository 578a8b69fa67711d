/*
 * The memory that agents share with the recorder, which a program may fill with anything. Each part
 * is a slot's index, state and bytes, and may be followed by a turn for the recorder. Whatever
 * happens there, the trace must come out whole.
 */
#include <sys/mman.h>

#include "agent/heap_entry.h"
#include "recorder/host/local.h"
#include "recorder/runtimes/runtimes.h"
#include "recorder/sources/agent/letters.h"
#include "recorder/sources/heap/source.h"
#include "tests/fuzz/fuzz.h"
#include "tests/unit/forge.h"

#define SLOTS 8
#define MOST_STEPS 64
#define TURN 0x80
/* No process has a pid near it, so the recorder asks after none that is not ours. */
#define PID ((1 << 22) - 8)

static void fill(struct agent_memory *memory, size_t index, struct cursor in)
{
	memory->states[index] = cursor_native_u32(&in);
	cursor_copy(&in, &memory->slots[index], MIN(in.left, sizeof(memory->slots[index])));
	memory->sequence++;
}

static void take_turn(struct agent_inbox *inbox, struct letter_reader *reader)
{
	struct agent_letter letter;
	struct error err;

	INSIST(inbox_open(inbox));
	reader->round = range_of(reader->round.end, NS_PER_MS);
	while (inbox_next(inbox, &letter)) {
		fuzz_touch_string(letter.message.comm);
		fuzz_touch(letter.python.at, letter.python.left);
		fuzz_touch(letter.stack.at, letter.stack.left);
		letter.message.pid = PID + letter.message.pid % 4;
		letter.message.tid = PID + letter.message.tid % 4;
		letter.message.parent_pid = PID + letter.message.parent_pid % 4;
		if (!letters_take(reader, &letter, &err))
			fuzz_abort(__FILE__, __LINE__, err.text);
	}
	INSIST(pipeline_advance(reader->census.fallback->setup->pipeline, reader->round.end, &err));
}

static const struct sampling *sampling(void)
{
	static struct sampling one = { .frequency = 1000,
				       .call_graph = CALL_GRAPH_DWARF,
				       .has_heap = true };
	struct error err;

	INSIST(one.events.len || events_parse(&one.events, "cpu-clock", &err));
	return &one;
}

static void run(struct cursor in)
{
	static const struct store no_store;
	struct agent_inbox inbox = { .memory = mmap(NULL, sizeof(*inbox.memory),
						    PROT_READ | PROT_WRITE,
						    MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) };
	AUTO_CLOSE int fd = forge_open(NULL, 0);
	struct pipeline *pipeline = pipeline_new(fd);
	struct source_setup setup = { .sampling = sampling(),
				      .pipeline = pipeline,
				      .listener = &fuzz_listener };
	struct fallback fallback = { .setup = &setup };
	struct letter_reader reader = { .census = { .fallback = &fallback, .memory = inbox.memory },
					.period_ns = NS_PER_MS };
	struct error err;
	struct event_source *heap = heap_source_new(&setup, &err);

	INSIST(inbox.memory != MAP_FAILED && pipeline && heap);
	INSIST(local_host_attach(pipeline, &no_store, false, &fuzz_listener) &&
	       runtimes_attach(&pipeline->objects, &fuzz_listener) &&
	       sampling_define_clocks(setup.sampling, pipeline, SAMPLER_AGENT, &err) &&
	       heap->ops->attach(heap, 0, &err));
	for (unsigned i = 0; i < MOST_STEPS && in.left; i++) {
		struct cursor part = fuzz_part(&in);
		uint8_t head = cursor_u8(&part);

		fill(inbox.memory, head % SLOTS, part);
		if (head & TURN)
			take_turn(&inbox, &reader);
	}
	if (!sink_finish(&pipeline->sink, true, &err))
		fuzz_abort(__FILE__, __LINE__, err.text);
	heap->ops->free(heap);
	census_clear(&reader.census);
	inbox_free(&inbox);
	pipeline_free(pipeline);
	munmap(inbox.memory, sizeof(*inbox.memory));
	fuzz_check_trace(fd);
}

static void put_slot(struct buffer *seed, uint8_t head, uint32_t state, uint32_t next,
		     const void *data, size_t size)
{
	buffer_bytes(seed, &head, 1);
	buffer_bytes(seed, (uint32_t[]){ state, next, size }, 3 * sizeof(uint32_t));
	buffer_bytes(seed, data, size);
	put_literal(seed, PART);
}

/* One entry of each kind, in a batch that is read while it is busy and again when it is idle. */
static void sow_batch(struct seeds *seeds)
{
	struct agent_message head = { .kind = AGENT_HEAP,
				      .pid = 1,
				      .tid = 1,
				      .whole_size = sizeof(head) + sizeof(struct heap_entry) };
	AUTO(buffer_free) struct buffer batch = {};
	struct buffer seed = {};

	buffer_bytes(&batch, &head, sizeof(head));
	for (unsigned i = 0; i < 2 * ENTRY_KINDS; i++) {
		struct heap_entry entry = { .kind = i % ENTRY_KINDS ?
							    ENTRY_KINDS - i % ENTRY_KINDS :
							    ENTRY_START,
					    .tid = 1,
					    .block = 4096,
					    .size = 8192 };
		struct heap_origin origin = { .weight = 8192,
					      .old = 8192,
					      .old_size = 4096,
					      .stack_size = i < ENTRY_KINDS ? 0 : 600,
					      .is_mirrored = i >= ENTRY_KINDS };

		buffer_bytes(&batch, &entry, sizeof(entry));
		if (entry.kind >= ENTRY_ALLOCATE)
			buffer_bytes(&batch, &origin, sizeof(origin));
	}
	put_slot(&seed, TURN, AGENT_SLOT_BATCH | 1, 0, batch.at, batch.len);
	put_slot(&seed, TURN, AGENT_SLOT_BATCH | AGENT_SLOT_IDLE | 1, 0, batch.at, batch.len);
	seed_take(seeds, &seed);
}

static void sow(struct seeds *seeds)
{
	static const char rest[] = "python.."
				   "1000-2000 r-xp 0 0:0 0\n"
				   "3000-4000 r-xp 1000 8:1 7 /nowhere (deleted)\n"
				   "\x10\x10\0\0\0\0\0\0\x10\x30\0\0\0\0\0";
	const size_t python_size = strlen("python..");

	sow_batch(seeds);
	for (unsigned kind = 0; kind < AGENT_MESSAGE_KINDS; kind++) {
		struct agent_message first = { .kind = kind, .pid = 1, .tid = 1, .comm = "a" };
		struct agent_message sample = {
			.sequence = 1,
			.kind = AGENT_SAMPLE,
			.flags = AGENT_HAS_NEW_CODE,
			.pid = 1,
			.tid = 1,
			.python_size = python_size,
			.maps_size = strrchr(rest, '\n') + 1 - rest - python_size,
			.weight = NS_PER_MS,
			.registers = { [6] = 64, [7] = 64, [16] = 0x1010 }
		};
		struct buffer seed = {};

		put_slot(&seed, 0, AGENT_SLOT_READY | 1, 0, &first, sizeof(first));
		put_slot(&seed, 2, 1, 0, rest, sizeof(rest));
		put_slot(&seed, TURN | 1, AGENT_SLOT_READY | 1, 3, &sample, sizeof(sample));
		seed_take(seeds, &seed);
	}
}

FUZZ_TARGET("agent_memory", 500)
