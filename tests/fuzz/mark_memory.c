/*
 * The memory that programs share with the recorder, which they may fill with anything. The first
 * byte has the session's flags. Each part is a write to that memory, or a turn for the recorder.
 * Whatever happens there, the trace must come out whole.
 */
#include <sys/mman.h>

#include "recorder/host/local.h"
#include "recorder/sources/marks/collector.h"
#include "tests/fuzz/fuzz.h"
#include "tests/unit/forge.h"

#define BLOCKS 4
#define MOST_STEPS 64
#define BY_PROBES 0x10

enum step {
	STEP_DEFINE, /* an id, its offset plus 1, and the definition */
	STEP_FILL,   /* a block, its state, an error in its size, and records to append */
	STEP_HEADER, /* a block, and its header */
	STEP_COUNTS, /* the words from `sequence` on */
	STEP_DRAIN,
	STEP_COUNT,
};

static void write_within(void *area, size_t size, size_t offset, struct cursor bytes)
{
	if (offset < size)
		cursor_copy(&bytes, (char *)area + offset, MIN(bytes.left, size - offset));
}

static void define(struct mark_memory *memory, struct cursor in)
{
	uint32_t id = cursor_u8(&in), at = cursor_native_u32(&in);

	memory->definition_at[id] = at;
	memory->definition_count = MAX(memory->definition_count, id + 1);
	write_within(memory->definitions, sizeof(memory->definitions), at - 1, in);
}

static void fill(struct mark_memory *memory, size_t index, struct cursor in)
{
	struct mark_block *block = &memory->blocks[index];
	uint32_t used = block->used;

	block->state = cursor_u8(&in);
	block->used += (int8_t)cursor_u8(&in);
	block->used += in.left;
	block->sequence = memory->sequence++;
	write_within(memory->data[index], MARK_BLOCK_SIZE, used, in);
}

static void take_step(struct mark_memory *memory, struct mark_collector *collector,
		      struct cursor in)
{
	uint8_t head = cursor_u8(&in);
	size_t index = (head >> 4) % BLOCKS;
	struct error err;

	switch ((head & 0xf) % STEP_COUNT) {
	case STEP_DEFINE:
		define(memory, in);
		break;
	case STEP_FILL:
		fill(memory, index, in);
		break;
	case STEP_HEADER:
		write_within(&memory->blocks[index], sizeof(struct mark_block), 0, in);
		/* Or else the recorder would ask after processes that are not ours. */
		memory->blocks[index].pid_namespace = 0;
		break;
	case STEP_COUNTS:
		write_within(memory, offsetof(struct mark_memory, unused_too),
			     offsetof(struct mark_memory, sequence), in);
		break;
	default:
		INSIST(collector_drain(collector, &err));
	}
}

static const struct events *rules(void)
{
	static struct events events;
	struct error err;

	if (!events.rule_count)
		INSIST(events_parse(&events, "a:*/read=page-faults/,s:*/stack/", &err) &&
		       events_add_marker(&events, "*:on", MARK_STARTS, &err) &&
		       events_add_marker(&events, "*:off", MARK_STOPS, &err) &&
		       events_add_marker(&events, "*:cut", MARK_SWITCHES_FILE, &err));
	return &events;
}

static void run(struct cursor in)
{
	static const struct store no_store;
	struct mark_memory *memory = mmap(NULL, mark_memory_size(BLOCKS), PROT_READ | PROT_WRITE,
					  MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	unsigned flags = cursor_u8(&in);
	struct mark_supply from = { .memory = memory,
				    .block_count = BLOCKS,
				    .flags = flags % BY_PROBES,
				    .events = rules(),
				    .is_switched_by_probes = flags & BY_PROBES };
	AUTO_CLOSE int fd = forge_open(NULL, 0);
	struct pipeline *pipeline = pipeline_new(fd);
	struct mark_collector *collector = collector_new(&from, pipeline, &fuzz_listener);
	struct error err;

	INSIST(memory != MAP_FAILED && pipeline && collector);
	INSIST(local_host_attach(pipeline, &no_store, false, &fuzz_listener));
	INSIST(collector_start_run(collector, &err));
	for (unsigned i = 0; i < MOST_STEPS && in.left; i++)
		take_step(memory, collector, fuzz_part(&in));
	if (!collector_conclude(collector, &err) || !pipeline_advance(pipeline, UINT64_MAX, &err) ||
	    !sink_finish(&pipeline->sink, true, &err))
		fuzz_abort(__FILE__, __LINE__, err.text);
	collector_free(collector);
	pipeline_free(pipeline);
	munmap(memory, mark_memory_size(BLOCKS));
	fuzz_check_trace(fd);
}

static void put_definition(struct buffer *seed, uint8_t id, const char *types, const char *text,
			   size_t size)
{
	struct mark_definition head = { .text_size = size, .counter_rule = !id, .lost = id };

	snprintf(head.types, sizeof(head.types), "%s", types);
	buffer_bytes(seed, (uint8_t[]){ STEP_DEFINE, id }, 2);
	buffer_bytes(seed, (uint32_t[]){ 128 * id + 1 }, 4);
	buffer_bytes(seed, &head, sizeof(head));
	buffer_bytes(seed, text, size);
	put_literal(seed, PART);
}

static void put_hit(struct buffer *seed, uint16_t id, const uint32_t *body, size_t words)
{
	struct mark_head head = { .id = id, .words = 2 + words, .time_low = seed->len };

	buffer_bytes(seed, &head, sizeof(head));
	buffer_bytes(seed, body, 4 * words);
}

static void sow(struct seeds *seeds)
{
	static const uint8_t flags[] = { 0, MARK_USES_TSC, MARK_IS_FLIGHT, BY_PROBES };

	for (size_t i = 0; i < ARRAY_SIZE(flags); i++) {
		struct buffer seed = {};

		buffer_bytes(&seed, &flags[i], 1);
		put_definition(&seed, 0, "isL", BYTES("ma:off\0%d %s\0id,name\0"));
		put_definition(&seed, 1, "dq", BYTES("bs:on\0%f %Lf\0\0"));
		buffer_bytes(&seed, (uint8_t[]){ STEP_FILL, MARK_BLOCK_ACTIVE, 0 }, 3);
		put_hit(&seed, MARK_ID_TIME, (uint32_t[]){ 1 }, 1);
		put_hit(&seed, 1, (uint32_t[]){ 0, 1, 0, 1, 1U << 31, 0, 0, 0 }, 8);
		put_hit(&seed, MARK_ID_STACK, (uint32_t[]){ 8, 99, 0, 64, 0, 64, 0, 80, 0, 99, 0 },
			11);
		put_literal(&seed, PART "\x04" PART);
		buffer_bytes(&seed, (uint8_t[]){ STEP_FILL, MARK_BLOCK_FULL, 0 }, 3);
		put_hit(&seed, 0, (uint32_t[]){ 5, 2, 0x6261, 7, 0 }, 5);
		seed_take(seeds, &seed);
	}
}

FUZZ_TARGET("mark_memory", 500)
