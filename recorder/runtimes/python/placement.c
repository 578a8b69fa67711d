/*
 * From 3.11 each loop gives an address in its native frame, which settles it. Older versions give
 * none, and frame pointers give no stack pointers: there the two stacks are paired by counting.
 */
#include "recorder/runtimes/python/placement.h"

/* Of the things that are learned about one interpreter. */
#define MOST_LEARNED 4096

/* 0 if it is not known. */
static uint64_t frame_size(const struct walked_frames *native, size_t index)
{
	const struct walked_frame *frame = &native->at[index];

	return index + 1 < native->len && frame->sp && frame[1].sp > frame->sp ?
		       frame[1].sp - frame->sp :
		       0;
}

static bool is_hot_loop(const struct interpreter *interpreter, const struct walked_frame *frame)
{
	return frame->owner == interpreter->object &&
	       range_holds(interpreter->loop, frame->offset - !frame->exact);
}

/* Its cold part has no symbol in a stripped file, but has the loop's callers and frame size. */
bool placement_is_loop(const struct interpreter *interpreter, const struct walked_frames *native,
		       size_t index)
{
	const struct walked_frame *frame = &native->at[index];
	uint64_t size = frame_size(native, index);

	return is_hot_loop(interpreter, frame) ||
	       (frame->owner == interpreter->object && size &&
		map_get(&interpreter->loop_callers, frame[1].offset, size));
}

/* Without memory it is only not learned. */
static void learn(struct map *map, uint64_t a, uint64_t b)
{
	if (map->len < MOST_LEARNED)
		map_put(map, a, b, 1);
}

static size_t count_loops(struct interpreter *interpreter, const struct walked_frames *native)
{
	size_t count = 0;

	for (size_t i = native->len; i--;) {
		if (i && frame_size(native, i) && is_hot_loop(interpreter, &native->at[i]))
			learn(&interpreter->loop_callers, native->at[i + 1].offset,
			      frame_size(native, i));
		count += placement_is_loop(interpreter, native, i);
	}
	return count;
}

static size_t next_loop(const struct interpreter *interpreter, const struct walked_frames *native,
			size_t from)
{
	while (from < native->len && !placement_is_loop(interpreter, native, from))
		from++;
	return MIN(from, native->len);
}

/*
 * The two may differ at the inner end: a loop that is being entered or left has no Python frame,
 * and frame pointers skip the caller of a leaf that has not set its own. Any other loops that are
 * left over are those that started a greenlet.
 */
static void place_by_count(struct interpreter *interpreter, const struct python_stack *stack,
			   const struct walked_frames *native, bool is_whole, uint32_t *places)
{
	size_t count = count_loops(interpreter, native), wanted = stack->loops.len;
	size_t at = next_loop(interpreter, native, 0), placed = 0;

	if (is_whole && !stack->is_cut) {
		if (count == wanted + 1 && at <= 1) {
			learn(&interpreter->idle_sites, native->at[at].offset, 0);
			at = next_loop(interpreter, native, at + 1);
		}
		for (; placed + count < wanted; placed++)
			places[placed] = MIN(count == wanted - 1 ? 1 : native->len - 1, at);
	} else if (count && map_get(&interpreter->idle_sites, native->at[at].offset, 0)) {
		at = next_loop(interpreter, native, at + 1);
	}
	for (; placed < wanted; placed++, at = next_loop(interpreter, native, at + 1))
		places[placed] = at;
}

/* Unwinding the code of CPython's JIT may skip the loop that called it, and take in its frame. */
static bool may_hold_loop(const struct interpreter *interpreter, const struct walked_frame *frame)
{
	const struct object *object = frame->owner;

	return object == interpreter->object || (object && object->record.kind == OBJECT_ANONYMOUS);
}

/* The number of frames, if none from `from` on is known to hold it. */
static size_t find_holder(const struct interpreter *interpreter, const struct walked_frames *native,
			  size_t from, uint64_t address)
{
	while (from < native->len && (!may_hold_loop(interpreter, &native->at[from]) ||
				      address - native->at[from].sp >= frame_size(native, from)))
		from++;
	return MIN(from, native->len);
}

static void place_by_address(const struct interpreter *interpreter,
			     const struct python_stack *stack, const struct walked_frames *native,
			     bool is_whole, uint32_t *places)
{
	size_t from = 0;

	vec_each (loop, &stack->loops) {
		size_t at = find_holder(interpreter, native, from, loop->address);

		/* It is the last frame before a cut, or is beyond the copy of the stack. */
		if (at == native->len) {
			at = next_loop(interpreter, native, from);
			while (loop->address && at < native->len && frame_size(native, at))
				at = next_loop(interpreter, native, at + 1);
		}
		/* A whole stack has no beyond. This is a loop in doubt, or one of a coroutine
		 * library. */
		if (at == native->len && is_whole) {
			*places++ = MIN(from, at);
			continue;
		}
		*places++ = at;
		from = at + 1;
	}
}

bool placement_find(struct interpreter *interpreter, const struct python_stack *stack,
		    const struct walked_frames *native, bool is_whole, struct indices *places)
{
	places->len = 0;
	if (!stack->loops.len || !vec_extend(places, stack->loops.len))
		return !stack->loops.len;
	if (stack->loops.at[0].address && native->len && native->at[0].sp)
		place_by_address(interpreter, stack, native, is_whole, places->at);
	else
		place_by_count(interpreter, stack, native, is_whole, places->at);
	return true;
}
