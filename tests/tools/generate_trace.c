/*
 * generate_trace SAMPLES STACKS: writes a made-up trace to standard output. Four threads are
 * sampled at 4 kHz, in a program of 5,000 functions that has so many distinct stacks, about 25
 * frames deep.
 */
#include <stdio.h>

#include "base/io.h"
#include "format/writer.h"
#include "tests/unit/random.h"

#define THREADS 4
#define FUNCTIONS 5000
#define FUNCTION_SIZE 256
#define MOST_STACKS 100000
#define MOST_DEPTH 40
#define PERIOD 250000
#define START NS_PER_SECOND
#define SAMPLES_A_FLUSH 6400

struct stack {
	uint32_t offsets[MOST_DEPTH];
	uint32_t depth;
};

static struct stack stacks[MOST_STACKS];
static uint32_t stack_count;
static uint64_t seed = 1;

static uint32_t below(uint32_t limit)
{
	return random_next(&seed) % limit;
}

/* Each stack parts from the one before it near the leaf, and a call site has one callee. */
static void make_stacks(void)
{
	for (size_t i = 0; i < stack_count; i++) {
		struct stack *stack = &stacks[i];
		uint32_t depth = 15 + below(21);

		*stack = stacks[i - !!i];
		stack->depth = below(64) ? MIN(stack->depth, depth - 1 - below(6)) : 0;
		stack->depth -= !!stack->depth;
		for (; stack->depth < depth; stack->depth++) {
			uint64_t caller = stack->depth ? stack->offsets[stack->depth - 1] : 0;

			stack->offsets[stack->depth] =
				caller * 2654435761 / 8 % FUNCTIONS * FUNCTION_SIZE + 8 +
				8 * below(8);
		}
	}
}

static bool define(struct writer *writer, struct error *err)
{
	const struct record records[] = {
		{ .type = RECORD_HOST,
		  .host = { .name = "generated",
			    .kernel = "",
			    .machine = "",
			    .cpu_model = "",
			    .cpus = THREADS } },
		{ .type = RECORD_STREAM, .stream = { .source = "perf" } },
		{ .type = RECORD_EVENT,
		  .event = { .name = "cpu-clock",
			     .unit = UNIT_NS,
			     .period = PERIOD,
			     .frequency = 4000,
			     .call_graph = CALL_GRAPH_DWARF } },
		{ .type = RECORD_OBJECT,
		  .object = { .id = 1,
			      .kind = OBJECT_FILE,
			      .flags = OBJECT_EMBEDDED,
			      .path = "/generated",
			      .identity = { .size = 1 } } },
		{ .type = RECORD_RUN_START, .time = START },
	};

	for (size_t i = 0; i < ARRAY_SIZE(records); i++)
		if (!writer_record(writer, &records[i], err))
			return false;
	return true;
}

static bool name_functions(struct writer *writer, struct error *err)
{
	for (uint64_t i = 0; i < FUNCTIONS; i++) {
		struct path name = path_printf("function%u", (unsigned)i);
		struct symbol symbol = {
			.range = { .start = i * FUNCTION_SIZE, .end = (i + 1) * FUNCTION_SIZE },
			.object = 1,
			.places = &(struct place){ .function = name.text, .unit = "", .file = "" },
			.depth = 1
		};

		if (!writer_symbol(writer, &symbol, err))
			return false;
	}
	return true;
}

/* A thread mostly stays near where it was, and one time in 16 goes anywhere. */
static bool put_sample(struct writer *writer, uint64_t number, struct error *err)
{
	static uint32_t places[THREADS];
	uint32_t lane = number % THREADS, *place = &places[lane];
	struct thread_record thread = { .pid = 100, .tid = 100 + lane, .comm = "worker" };
	struct frame frames[MOST_DEPTH];
	struct sample sample = { .time = START + number * PERIOD / THREADS + below(2000),
				 .weight = PERIOD,
				 .cpu = lane,
				 .end = STACK_WHOLE,
				 .thread = &thread,
				 .frames = frames };

	*place = below(16) ? (*place + below(4)) % stack_count : below(stack_count);
	for (sample.depth = 0; sample.depth < stacks[*place].depth; sample.depth++)
		frames[sample.depth] =
			(struct frame){ .offset = stacks[*place].offsets[sample.depth],
					.object = 1 };
	frames[sample.depth - 1].exact = true;
	return writer_sample(writer, &sample, err);
}

static bool generate(struct writer *writer, uint64_t count, struct error *err)
{
	uint32_t named_segment = 0;

	make_stacks();
	if (!define(writer, err))
		return false;
	for (uint64_t i = 0; i < count; i++) {
		if (i % SAMPLES_A_FLUSH == 0 && i && !writer_flush(writer, err))
			return false;
		if (named_segment != writer_segment(writer) && !name_functions(writer, err))
			return false;
		named_segment = writer_segment(writer);
		if (!put_sample(writer, i, err))
			return false;
	}
	return writer_record(writer,
			     &(struct record){ .type = RECORD_RUN_END,
					       .time = START + count * PERIOD / THREADS },
			     err) &&
	       writer_finish(writer, err);
}

int main(int argc, char **argv)
{
	struct writer *writer = writer_new(STDOUT_FILENO, COMPRESS_QUICK);
	struct error err = { .text = "usage: generate_trace SAMPLES STACKS" };
	bool done;

	stack_count = argc == 3 ? MIN(strtoul(argv[2], NULL, 10), MOST_STACKS) : 0;
	done = stack_count && writer && generate(writer, strtoull(argv[1], NULL, 10), &err);
	if (!done)
		fprintf(stderr, "%s\n", err.text);
	writer_free(writer);
	return !done;
}
