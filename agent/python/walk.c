/*
 * The interpreter links and unlinks a frame with several stores, in an order that its compiler
 * chose, and the thread may stand between any two. So a chain counts only if each link is borne
 * out and it ends as a whole one does. Anything else gives a copy that says that it is cut.
 */
#include "agent/python/walk.h"

#include "agent/python/copy.h"
#include "agent/python/lines.h"

/* This ends every loop, whatever the memory holds. The fullest copy takes about half as many. */
#define MOST_READS 40000
#define LONGEST_TEXT 4096
/* Most names and line tables come whole with the first read of their object. */
#define FIRST_READ 256
#define PAGE 4096
#define MEMO_SIZE 64

enum frame_owner {
	OWNER_THREAD,
	OWNER_GENERATOR,
	OWNER_FRAME_OBJECT,
	OWNER_LOOP, /* from 3.12, a frame on the native stack that only marks a call of the loop */
	OWNER_C_STACK,
};

/* Lies at the end of the caller's room, as the stack may be small. */
struct scratch {
	uint8_t thread[PYTHON_LARGEST_READ], frame[PYTHON_LARGEST_READ], code[PYTHON_LARGEST_READ];
	uint8_t piece[KIB];
	/* Items of this copy. An address means one object only while the thread stands still. */
	struct memo {
		uint64_t address;
		uint32_t instruction;
		uint16_t item;
	} memos[MEMO_SIZE];
};

struct walker {
	const struct python *python;
	const struct python_layout *layout;
	struct memory_reader *memory;
	struct scratch *scratch;
	uint8_t *out;
	size_t len, room;
	uint64_t sp;
	unsigned reads;
	bool is_full; /* or out of reads */
};

static uint64_t word_at(const uint8_t *object, size_t offset)
{
	uint64_t word;

	__builtin_memcpy(&word, object + offset, sizeof(word));
	return word;
}

static uint32_t int_at(const uint8_t *object, size_t offset)
{
	uint32_t number;

	__builtin_memcpy(&number, object + offset, sizeof(number));
	return number;
}

static bool fetch(struct walker *walker, uint64_t address, void *to, size_t size)
{
	walker->is_full |= ++walker->reads > MOST_READS;
	return !walker->is_full && address >= PAGE &&
	       walker->memory->read(walker->memory, address, to, size);
}

/* 0 if it cannot be read. */
static uint64_t fetch_word(struct walker *walker, uint64_t address)
{
	uint64_t word;

	return fetch(walker, address, &word, sizeof(word)) ? word : 0;
}

static bool has_type(struct walker *walker, const uint8_t *object, const struct python_type *type)
{
	size_t field = walker->layout->object_type;
	uint64_t address = word_at(object, field);

	return address == type->address || fetch_word(walker, address + field + 16) == type->name;
}

/* Reads an object's head into `piece`, and what may be more of it. Returns how much, or 0. */
static size_t fetch_start(struct walker *walker, uint64_t address, size_t head,
			  const struct python_type *type)
{
	size_t size = MAX(head, MIN(FIRST_READ, PAGE - address % PAGE));
	uint8_t *piece = walker->scratch->piece;

	return fetch(walker, address, piece, size) && has_type(walker, piece, type) ? size : 0;
}

static void *add_item(struct walker *walker, struct python_item item, size_t size)
{
	uint8_t *at = walker->out + walker->len;

	size = (size + 3) / 4 * 4;
	walker->is_full |= size > walker->room - walker->len;
	if (walker->is_full)
		return NULL;
	walker->len += size;
	*(struct python_item *)at = item;
	return at;
}

static struct memo *memo_for(const struct walker *walker, uint64_t address, uint32_t instruction)
{
	uint64_t hash = (address + instruction) * 0x9e3779b97f4a7c15;

	return &walker->scratch->memos[(hash >> 40) % MEMO_SIZE];
}

/* Returns its item, or 0. */
static uint16_t add_text(struct walker *walker, uint64_t address)
{
	const struct python_layout *layout = walker->layout;
	const uint8_t *piece = walker->scratch->piece;
	struct memo *memo = memo_for(walker, address, 0);
	struct python_item item = { .kind = PYTHON_ITEM_TEXT }, *to;
	size_t got, start, size, offset = walker->len;
	uint32_t state;

	if (memo->address == address && !memo->instruction)
		return memo->item;
	got = fetch_start(walker, address, layout->text.ascii, &walker->python->text_type);
	if (!got)
		return 0;
	/* Three bits of width, one for compact, one for ASCII. */
	state = int_at(piece, layout->text.state) >> layout->text.kind_shift;
	item.width = state & 7;
	item.value = MIN(word_at(piece, layout->object_type + 8), LONGEST_TEXT);
	if (!(state & 8) || (item.width != 1 && item.width != 2 && item.width != 4))
		return 0;
	start = state & 16 ? layout->text.ascii : layout->text.compact;
	size = (size_t)item.width * item.value;
	to = add_item(walker, item, sizeof(item) + size);
	if (!to)
		return 0;
	if (start + size <= got)
		memcpy(to + 1, piece + start, size);
	else if (!fetch(walker, address + start, to + 1, size))
		return 0;
	*memo = (struct memo){ .address = address, .item = offset };
	return offset;
}

/* How many bytes into its bytecode the frame is. It is negative before the first instruction. */
static bool find_instruction(struct walker *walker, uint64_t code_address, int64_t *offset)
{
	const struct python_layout *layout = walker->layout;
	const uint8_t *frame = walker->scratch->frame, *code = walker->scratch->code;
	uint64_t start = code_address + layout->code.bytecode, index = 0, units;

	if (layout->minor < 11) {
		*offset = (int32_t)int_at(frame, layout->frame.instruction);
		*offset *= layout->minor == 10 ? 2 : 1;
		return true;
	}
	/* A free-threaded build gives each thread its own bytecode, in an array after its length.
	 */
	if (layout->frame.bytecode_index)
		index = int_at(frame, layout->frame.bytecode_index);
	if (index)
		start = fetch_word(walker, word_at(code, layout->code.bytecodes) + 8 + 8 * index);
	*offset = (int64_t)(word_at(frame, layout->frame.instruction) - start);
	units = word_at(code, layout->object_type + 8);
	return *offset >= -2 && *offset / 2 <= (int64_t)units;
}

static uint32_t find_line(struct walker *walker, uint64_t code_address, uint32_t first_line)
{
	struct line_search search = { .minor = walker->layout->minor, .line = first_line };
	uint64_t table = word_at(walker->scratch->code, walker->layout->code.lines), size;
	size_t head = walker->layout->object_type + 24, got;
	uint8_t *piece = walker->scratch->piece;

	if (!find_instruction(walker, code_address, &search.left))
		return 0;
	if (search.left < 0)
		return first_line;
	got = fetch_start(walker, table, head, &walker->python->bytes_type);
	if (!got)
		return 0;
	size = word_at(piece, head - 16);
	got = MIN(got - head, size);
	for (size_t at = line_search_feed(&search, piece + head, got, got == size);
	     !search.is_done && size - at > 1;
	     at += line_search_feed(&search, piece, got, at + got == size)) {
		got = MIN(size - at, sizeof(walker->scratch->piece));
		if (!fetch(walker, table + head + at, piece, got))
			return 0;
	}
	/* A module starts with an instruction on line 0. */
	return search.line > 0 && search.line <= INT32_MAX ? search.line : first_line;
}

/* Adds the frame that has been fetched. False if it is none, or there is no room. */
static bool add_frame(struct walker *walker)
{
	const struct python_layout *layout = walker->layout;
	const uint8_t *frame = walker->scratch->frame;
	uint8_t *code = walker->scratch->code;
	/* From 3.14 the low bits tell how the reference is counted. */
	uint64_t address = word_at(frame, layout->frame.code) & ~UINT64_C(3);
	/* The top bit keeps it apart from the memo of a text. Instructions are 2 bytes long. */
	uint32_t instruction = int_at(frame, layout->frame.instruction) | 1U << 31;
	struct memo *memo = memo_for(walker, address, instruction);
	struct python_frame_item item = { .item.kind = PYTHON_ITEM_FRAME }, *to;

	if (memo->address == address && memo->instruction == instruction)
		return add_item(
			walker,
			(struct python_item){ .kind = PYTHON_ITEM_REPEAT, .value = memo->item },
			sizeof(struct python_item));
	if (!fetch(walker, address, code, layout->code.size) ||
	    !has_type(walker, code, &walker->python->code_type))
		return false;
	item.first_line = int_at(code, layout->code.first_line);
	/* From 3.13, a frame that is not the program's checks what __init__ returns. */
	if (!item.first_line &&
	    word_at(code, layout->code.name) == word_at(code, layout->code.file))
		return true;
	item.name = add_text(walker, word_at(code, layout->code.name));
	item.file = add_text(walker, word_at(code, layout->code.file));
	item.line = find_line(walker, address, item.first_line);
	to = add_item(walker, item.item, sizeof(item));
	if (!to)
		return false;
	*to = item;
	*memo = (struct memo){ .address = address,
			       .instruction = instruction,
			       .item = (uint8_t *)to - walker->out };
	return true;
}

static bool add_loop(struct walker *walker, uint64_t address)
{
	struct python_item item = { .kind = address ? PYTHON_ITEM_LOOP_AT : PYTHON_ITEM_LOOP };
	struct python_item *to = add_item(walker, item, sizeof(item) + (address ? 8 : 0));

	if (to && address)
		__builtin_memcpy(to + 1, &address, sizeof(address));
	return to;
}

static void take_back(struct walker *walker, size_t len)
{
	walker->len = len;
	memset(walker->scratch->memos, 0, sizeof(walker->scratch->memos));
}

/* Of the frame that has been fetched. One that runs does not keep the top of its values. */
static bool is_suspended(const struct walker *walker)
{
	const struct python_layout *layout = walker->layout;
	const uint8_t *frame = walker->scratch->frame;

	return word_at(frame, layout->frame.generator) &&
	       (layout->minor == 9 ? word_at(frame, layout->frame.top) != 0 :
				     int_at(frame, layout->frame.top) != UINT32_MAX);
}

/*
 * Up to 3.10, each frame is an object, and has a call of the loop to itself. But a generator that
 * passes an exception down a `yield from` has none, and in 3.9 it has no link to its caller either.
 */
static bool walk_objects(struct walker *walker, uint64_t first)
{
	const struct python_layout *layout = walker->layout;
	uint8_t *fields = walker->scratch->frame;

	if (!first)
		return true;
	for (uint64_t frame = first; frame; frame = word_at(fields, layout->frame.previous))
		if (!fetch(walker, frame, fields, layout->frame.size) ||
		    (frame != first && !is_suspended(walker) && !add_loop(walker, 0)) ||
		    !add_frame(walker))
			return false;
	if (is_suspended(walker))
		((struct python_copy_head *)walker->out)->flags |= PYTHON_COPY_IS_CUT;
	return add_loop(walker, 0);
}

/* What lies above the top of the data stack is left over from a call that has returned. */
static bool is_popped(const struct walker *walker, uint64_t frame)
{
	const uint8_t *stack = walker->scratch->thread + walker->layout->thread.chunk;

	return frame >= word_at(stack, 8) && frame < word_at(stack, 16);
}

/*
 * Adds the frames that one call of the loop runs, and moves `frame` on to their caller's. Returns
 * the frame that marks the call, or 0.
 */
static uint64_t walk_loop(struct walker *walker, uint64_t *frame)
{
	const struct python_layout *layout = walker->layout;
	uint8_t *fields = walker->scratch->frame;

	for (;;) {
		uint64_t address = *frame;

		if (is_popped(walker, address) ||
		    !fetch(walker, address, fields, layout->frame.size) ||
		    fields[layout->frame.owner] > OWNER_C_STACK)
			break;
		*frame = word_at(fields, layout->frame.previous);
		if (fields[layout->frame.owner] >= OWNER_LOOP)
			return layout->frame.is_entry ? 0 : address;
		if (!add_frame(walker))
			break;
		if (layout->frame.is_entry && fields[layout->frame.is_entry])
			return address;
	}
	return 0;
}

/* Such a place on the native stack is stale. One that is far away may be on another stack. */
static bool is_just_below(uint64_t address, uint64_t callee)
{
	return callee - address - 1 < 16 * KIB;
}

/* A whole chain of _PyCFrames, and from 3.15 of frames, ends within the thread's state. */
static bool is_part_of(uint64_t address, uint64_t state)
{
	return address - state < 2 * KIB;
}

struct cframe {
	uint64_t address, frame, previous;
};

static bool fetch_cframe(struct walker *walker, uint64_t address, struct cframe *cframe)
{
	uint8_t fields[24];

	if (!fetch(walker, address, fields, walker->layout->cframe.previous + 8))
		return false;
	*cframe = (struct cframe){ .address = address,
				   .frame = word_at(fields, walker->layout->cframe.frame),
				   .previous = word_at(fields, walker->layout->cframe.previous) };
	return true;
}

/* Of the frame that has been fetched. */
static bool is_generator(const struct walker *walker)
{
	return walker->scratch->frame[walker->layout->frame.owner] == OWNER_GENERATOR;
}

/*
 * In 3.11 and 3.12 each call of the loop has a _PyCFrame on the native stack, and the two chains
 * must agree. The innermost is linked before it is filled in: until then it has no frames.
 */
static bool walk_cframes(struct walker *walker, uint64_t address, uint64_t state)
{
	struct cframe inner, outer;

	if (!fetch_cframe(walker, address, &inner))
		return false;
	for (; inner.previous; inner = outer) {
		uint64_t frame = inner.frame, entry;
		size_t len = walker->len;

		if ((is_just_below(inner.previous, inner.address) &&
		     !is_part_of(inner.previous, state)) ||
		    !fetch_cframe(walker, inner.previous, &outer))
			return false;
		/* A greenlet starts with one that is empty. */
		if (!frame && inner.address != address)
			continue;
		/* In 3.11 a generator is marked as an entry, also if it only passes an exception
		 * on. */
		do
			entry = walk_loop(walker, &frame);
		while (entry && frame != outer.frame && is_generator(walker));
		if (walker->is_full)
			return false;
		if (!entry || frame != outer.frame) {
			take_back(walker, len);
			if (inner.address != address)
				return false;
		}
		if (!add_loop(walker, inner.address))
			return false;
	}
	return is_part_of(inner.address, state);
}

static bool walk_marked(struct walker *walker, uint64_t frame, uint64_t state)
{
	for (uint64_t inner = 0, entry; frame; inner = entry) {
		size_t len = walker->len;

		entry = walk_loop(walker, &frame);
		if (entry && !frame && is_part_of(entry, state))
			return len == walker->len;
		if (!entry || is_just_below(entry, inner ?: walker->sp) || !add_loop(walker, entry))
			return false;
	}
	return true;
}

/* Of the state that has been fetched. */
static void walk_state(struct walker *walker, uint64_t state)
{
	const struct python_layout *layout = walker->layout;
	uint64_t first = word_at(walker->scratch->thread, layout->thread.frame);
	size_t len = walker->len;

	if (layout->minor < 11 ? walk_objects(walker, first) :
	    layout->minor < 13 ? walk_cframes(walker, first, state) :
				 walk_marked(walker, first, state))
		return;
	/* There is no telling which link was the wrong one. */
	if (!walker->is_full)
		take_back(walker, len);
	((struct python_copy_head *)walker->out)->flags |= PYTHON_COPY_IS_CUT;
}

/* Where glibc and musl keep the thread's id. Unlike Python's own, it is right after a fork. */
static bool pthread_has_tid(struct walker *walker, uint64_t pthread, uint32_t tid)
{
#if defined(__aarch64__)
	static const uint16_t offsets[] = { 208, 32 };
#else
	static const uint16_t offsets[] = { 720, 48 };
#endif
	uint32_t found;

	for (size_t i = 0; i < ARRAY_SIZE(offsets); i++)
		if (fetch(walker, pthread + offsets[i], &found, sizeof(found)) && found == tid)
			return true;
	return false;
}

static bool fetch_state(struct walker *walker, uint64_t state, uint64_t interpreter)
{
	uint8_t *fields = walker->scratch->thread;

	return fetch(walker, state, fields, walker->layout->thread.size) &&
	       word_at(fields, walker->layout->thread.interpreter) == interpreter;
}

static bool is_state_of(struct walker *walker, const struct python_thread *thread)
{
	const struct python_layout *layout = walker->layout;
	const uint8_t *fields = walker->scratch->thread;
	uint64_t pthread = word_at(fields, layout->thread.pthread);

	if (thread->pthread)
		return pthread == thread->pthread;
	return (layout->thread.tid && word_at(fields, layout->thread.tid) == thread->tid) ||
	       pthread_has_tid(walker, pthread, thread->tid);
}

static bool has_frames(const struct walker *walker)
{
	return walker->len > sizeof(struct python_copy_head) ||
	       ((const struct python_copy_head *)walker->out)->flags;
}

/* A thread may have a state in several interpreters. The newest is first, and is the callee. */
static void search_states(struct walker *walker, struct python_thread *thread, uint64_t interpreter)
{
	const struct python_layout *layout = walker->layout;

	thread->state = 0;
	while (interpreter) {
		uint64_t state = fetch_word(walker, interpreter + layout->interpreter.threads);

		while (fetch_state(walker, state, interpreter)) {
			size_t len = walker->len;

			if (is_state_of(walker, thread)) {
				if (!has_frames(walker))
					thread->state = state;
				walk_state(walker, state);
				if (((struct python_copy_head *)walker->out)->flags)
					return;
				if (walker->len > len)
					break;
			}
			state = word_at(walker->scratch->thread, layout->thread.next);
		}
		interpreter = fetch_word(walker, interpreter + layout->interpreter.next);
	}
}

size_t python_walk(const struct python *python, struct python_thread *thread,
		   struct memory_reader *memory, void *out, size_t room)
{
	const struct python_layout *layout = &python->layout;
	struct python_copy_head *head = out;
	struct walker walker = {
		.python = python, .layout = layout, .memory = memory, .out = out, .sp = thread->sp
	};
	uint64_t newest = fetch_word(&walker, python->runtime + layout->runtime.interpreters);

	if (!newest || room < sizeof(*head))
		return 0;
	*head = (struct python_copy_head){ .minor = layout->minor };
	if (room < sizeof(struct scratch) + 8) {
		head->flags = PYTHON_COPY_IS_CUT;
		return sizeof(*head);
	}
	walker.room = (MIN(room, PYTHON_COPY_SIZE) - sizeof(struct scratch)) / 8 * 8;
	walker.scratch = (struct scratch *)(walker.out + walker.room);
	take_back(&walker, sizeof(*head));
	if (fetch_state(&walker, thread->state, newest) && is_state_of(&walker, thread) &&
	    !fetch_word(&walker, newest + layout->interpreter.next))
		walk_state(&walker, thread->state);
	/* A state that gives no frames may have been freed, and the thread be using another. */
	if (walker.len == sizeof(*head) && !walker.is_full) {
		head->flags = 0;
		search_states(&walker, thread, newest);
	}
	return has_frames(&walker) ? walker.len : 0;
}

bool python_is_gil(const struct python *python, const struct python_thread *thread,
		   struct memory_reader *memory, uint64_t futex_address)
{
	const struct python_layout *layout = &python->layout;
	struct walker walker = { .memory = memory };
	uint64_t gil = python->runtime + layout->runtime.gil;

	if (!layout->runtime.gil)
		gil = fetch_word(&walker,
				 fetch_word(&walker, thread->state + layout->thread.interpreter) +
					 layout->interpreter.gil);
	return gil && futex_address - gil < layout->gil_size;
}

void python_copy_mark_gil_wait(void *copy)
{
	((struct python_copy_head *)copy)->flags |= PYTHON_COPY_WAITS_FOR_GIL;
}
