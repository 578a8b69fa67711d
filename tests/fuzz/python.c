/*
 * What a Python program controls. The first byte chooses: its memory, which is walked; a copy of
 * its frames, which is parsed and placed; or a source file.
 */
#include "agent/python/walk.h"
#include "recorder/runtimes/python/placement.h"
#include "recorder/runtimes/python/scopes.h"
#include "tests/fuzz/fuzz.h"

/* The memory repeats from here on, so that a mutated pointer still leads somewhere. */
#define BASE 0x10000
#define PTHREAD 7
#define NATIVE_FRAMES 12

enum input {
	INPUT_COPY,
	INPUT_SOURCE,
	INPUT_3_9,
	INPUT_3_13 = INPUT_3_9 + 4,
	INPUT_COUNT
};
enum type {
	TYPE_CODE = 1,
	TYPE_TEXT,
	TYPE_BYTES
};

struct image {
	struct memory_reader memory;
	struct cursor bytes;
};

static bool read_image(struct memory_reader *memory, uint64_t address, void *to, size_t size)
{
	struct cursor bytes = ((struct image *)memory)->bytes;

	if (address < BASE || !bytes.left)
		return false;
	cursor_take(&bytes, (address - BASE) % bytes.left);
	cursor_copy(&bytes, to, size);
	return !bytes.overran;
}

static struct python python_for(enum input input)
{
	unsigned minor = input - INPUT_3_9 + 9;
	struct python python = { .runtime = BASE,
				 .code_type = { .address = TYPE_CODE, .name = TYPE_CODE },
				 .text_type = { .address = TYPE_TEXT, .name = TYPE_TEXT },
				 .bytes_type = { .address = TYPE_BYTES, .name = TYPE_BYTES },
				 .layout = *python_fixed_layout(MIN(minor, 12)) };

	python.layout.minor = minor;
	return python;
}

static void place(const struct python_stack *stack, bool is_whole, bool has_sp)
{
	struct object object = {};
	AUTO(interpreter_free)
	struct interpreter interpreter = { .object = &object, .loop = { .start = 1, .end = 3 } };
	struct walked_frame frames[NATIVE_FRAMES];
	struct walked_frames native = { .at = frames,
					.len = 1 + stack->frames.len % NATIVE_FRAMES };
	AUTO_VEC struct indices places = {};

	for (size_t i = 0; i < NATIVE_FRAMES; i++)
		frames[i] = (struct walked_frame){ .owner = &object,
						   .offset = i % 5,
						   .sp = has_sp ? BASE + 256 * i : 0 };
	INSIST(placement_find(&interpreter, stack, &native, is_whole, &places));
	INSIST(places.len == stack->loops.len);
	for (size_t i = 0; i < places.len; i++)
		INSIST(places.at[i] <= native.len && (!i || places.at[i - 1] <= places.at[i]));
}

/* Returns the number of frames. */
static size_t parse(struct cursor in)
{
	AUTO(python_stack_free) struct python_stack stack = {};
	AUTO(buffer_free) struct buffer text = {};
	AUTO_FREE void *copy = fuzz_copy(in);

	INSIST(python_stack_parse(&stack, cursor_over(copy, in.left)));
	INSIST(stack.loops.len && vec_last(&stack.loops)->end == stack.frames.len);
	for (size_t i = 0; i < stack.frames.len; i++) {
		INSIST(stack.frames.at[i].like <= i);
		if (stack.frames.at[i].like < i)
			continue;
		text.len = 0;
		python_text_put(&text, stack.frames.at[i].file);
		INSIST(strlen((const char *)text.at) == text.len - 1);
		python_text_put(&text, stack.frames.at[i].name);
	}
	for (unsigned how = 0; how < 4; how++)
		place(&stack, how & 1, how & 2);
	return stack.frames.len;
}

static struct buffer walk(enum input input, struct cursor in)
{
	struct image image = { .memory.read = read_image, .bytes = in };
	struct python_thread thread = { .pthread = PTHREAD };
	struct python python = python_for(input);
	struct buffer copy = { .at = calloc(1, PYTHON_COPY_SIZE), .cap = PYTHON_COPY_SIZE };

	INSIST(copy.at);
	copy.len = python_walk(&python, &thread, &image.memory, copy.at, copy.cap);
	INSIST(copy.len <= copy.cap);
	python_is_gil(&python, &thread, &image.memory, BASE);
	return copy;
}

static void run(struct cursor in)
{
	AUTO(python_scopes_free) struct python_scopes scopes = {};
	AUTO(buffer_free) struct buffer copy = {};
	enum input input = cursor_u8(&in) % INPUT_COUNT;

	if (input == INPUT_SOURCE) {
		INSIST(python_scopes_read(&scopes, in));
		for (uint32_t line = 0; line < 16; line++)
			fuzz_touch_string(
				python_scopes_prefix(&scopes, line % 2 ? "f" : "<", line));
	} else if (input == INPUT_COPY) {
		parse(in);
	} else {
		copy = walk(input, in);
		parse(cursor_over(copy.at, copy.len));
	}
}

/* Offsets in a seed's memory. The runtime is at 0. */
enum {
	INTERPRETER = 48,
	STATE = 128,
	ROOT = 448,
	FRAME = 480,
	CALLER = 592,
	CODE = 704,
	TEXT = 896,
	LINES = 960,
	MARK = 2304,
	CFRAME = 2384,
	IMAGE_SIZE = 2432,
};

static void put(uint8_t *image, size_t at, uint64_t word)
{
	memcpy(image + at, &word, sizeof(word));
}

static void put_frames(uint8_t *image, const struct python_layout *layout)
{
	bool has_cframes = layout->minor == 11 || layout->minor == 12;

	put(image, STATE + layout->thread.frame, BASE + (has_cframes ? CFRAME : FRAME));
	put(image, CFRAME + layout->cframe.frame, BASE + FRAME);
	put(image, CFRAME + layout->cframe.previous, BASE + ROOT);
	put(image, FRAME + layout->frame.previous, BASE + CALLER);
	put(image, CALLER + layout->frame.previous, layout->minor >= 12 ? BASE + MARK : 0);
	for (size_t frame = FRAME; frame <= CALLER; frame += CALLER - FRAME) {
		put(image, frame + layout->frame.code, BASE + CODE);
		put(image, frame + layout->frame.instruction,
		    layout->minor < 11 ? 4 : BASE + CODE + layout->code.bytecode + 4);
	}
	image[MARK + layout->frame.owner] = 3;
	if (layout->frame.is_entry)
		image[CALLER + layout->frame.is_entry] = true;
}

/* A function that has called itself. */
static void put_program(uint8_t *image, const struct python_layout *layout)
{
	put(image, layout->runtime.interpreters, BASE + INTERPRETER);
	put(image, INTERPRETER + layout->interpreter.threads, BASE + STATE);
	put(image, STATE + layout->thread.interpreter, BASE + INTERPRETER);
	put(image, STATE + layout->thread.pthread, PTHREAD);
	put_frames(image, layout);
	put(image, CODE + 8, TYPE_CODE);
	put(image, CODE + 16, 8);
	put(image, CODE + layout->code.first_line, 5);
	put(image, CODE + layout->code.name, BASE + TEXT);
	put(image, CODE + layout->code.file, BASE + TEXT);
	put(image, CODE + layout->code.lines, BASE + LINES);
	put(image, TEXT + 8, TYPE_TEXT);
	put(image, TEXT + 16, 1);
	put(image, TEXT + layout->text.state, 0x64);
	put(image, TEXT + layout->text.ascii, 'f');
	put(image, LINES + 8, TYPE_BYTES);
	put(image, LINES + 16, 8);
	put(image, LINES + 32, 0x02e802f00102d802);
}

static void sow(struct seeds *seeds)
{
	seed_literal(seeds,
		     "\1class A:\n\t@d\n\tasync def f(x='''\n'''): # (\n\t\tlambda: \\\n1\n");
	for (enum input input = INPUT_3_9; input < INPUT_COUNT; input++) {
		struct python python = python_for(input);
		uint8_t seed[1 + IMAGE_SIZE] = { input };
		AUTO(buffer_free) struct buffer copy = {};
		struct buffer parsed = {};

		put_program(seed + 1, &python.layout);
		seed_bytes(seeds, seed, sizeof(seed));
		copy = walk(input, cursor_over(seed + 1, IMAGE_SIZE));
		INSIST(parse(cursor_over(copy.at, copy.len)) == 2);
		buffer_bytes(&parsed, (uint8_t[]){ INPUT_COPY }, 1);
		buffer_bytes(&parsed, copy.at, copy.len);
		seed_take(seeds, &parsed);
	}
}

FUZZ_TARGET("python", 20000)
