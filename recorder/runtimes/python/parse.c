#include "recorder/runtimes/python/parse.h"

#include "agent/python/walk.h"

#define ALIGNMENT 4
#define TEXT_MARK UINT32_MAX

static struct python_text take_text(struct cursor *in)
{
	struct python_item item;

	cursor_copy(in, &item, sizeof(item));
	if (item.width != 1 && item.width != 2 && item.width != 4)
		cursor_spoil(in);
	return (struct python_text){ .characters = cursor_take(in, (size_t)item.width * item.value),
				     .width = item.width };
}

static uint32_t item_at(const struct python_stack *stack, size_t offset)
{
	return offset % ALIGNMENT || offset / ALIGNMENT >= stack->items.len ?
		       0 :
		       stack->items.at[offset / ALIGNMENT];
}

static struct python_text text_at(const struct python_stack *stack, struct cursor copy,
				  size_t offset, struct cursor *in)
{
	if (offset && item_at(stack, offset) != TEXT_MARK)
		cursor_spoil(in);
	if (!offset || in->overran)
		return (struct python_text){};
	cursor_take(&copy, offset);
	return take_text(&copy);
}

static bool parse_frame(struct python_stack *stack, struct cursor copy, struct cursor *in)
{
	struct python_frame frame = { .like = stack->frames.len };
	struct python_frame_item item;

	cursor_copy(in, &item, sizeof(item));
	frame.name = text_at(stack, copy, item.name, in);
	frame.file = text_at(stack, copy, item.file, in);
	frame.first_line = item.first_line;
	frame.line = item.line;
	return vec_push(&stack->frames, frame);
}

static bool parse_item(struct python_stack *stack, struct cursor copy, struct cursor *in)
{
	uint32_t *mark = &stack->items.at[(copy.left - in->left) / ALIGNMENT], like;
	struct python_loop loop = { .end = stack->frames.len };
	struct python_item item;

	if (*in->at == PYTHON_ITEM_TEXT) {
		cursor_take(in, -take_text(in).characters.left % ALIGNMENT);
		*mark = TEXT_MARK;
		return true;
	}
	if (*in->at == PYTHON_ITEM_FRAME) {
		*mark = stack->frames.len + 1;
		return parse_frame(stack, copy, in);
	}
	cursor_copy(in, &item, sizeof(item));
	if (item.kind == PYTHON_ITEM_LOOP_AT)
		loop.address = cursor_native_u64(in);
	if (item.kind == PYTHON_ITEM_LOOP_AT || item.kind == PYTHON_ITEM_LOOP)
		return vec_push(&stack->loops, loop);
	like = item_at(stack, item.value);
	if (item.kind == PYTHON_ITEM_REPEAT && like && like <= stack->frames.len)
		return vec_push(&stack->frames, stack->frames.at[like - 1]);
	cursor_spoil(in);
	return true;
}

bool python_stack_parse(struct python_stack *stack, struct cursor copy)
{
	struct python_copy_head head;
	struct cursor in = copy;

	stack->frames.len = stack->loops.len = stack->items.len = 0;
	if (copy.left > PYTHON_COPY_SIZE)
		cursor_spoil(&in);
	if (!vec_extend(&stack->items, in.left / ALIGNMENT + 1))
		return false;
	cursor_copy(&in, &head, sizeof(head));
	while (in.left)
		if (!parse_item(stack, copy, &in))
			return false;
	stack->minor = head.minor;
	stack->is_cut = head.flags & PYTHON_COPY_IS_CUT;
	stack->waits_for_gil = head.flags & PYTHON_COPY_WAITS_FOR_GIL;
	if (in.overran || (!stack->is_cut && (!stack->loops.len ||
					      vec_last(&stack->loops)->end != stack->frames.len))) {
		stack->frames.len = stack->loops.len = 0;
		stack->is_cut = true;
		stack->waits_for_gil = false;
	}
	return !stack->is_cut ||
	       vec_push(&stack->loops, (struct python_loop){ .end = stack->frames.len });
}

void python_stack_free(struct python_stack *stack)
{
	vec_free(&stack->frames);
	vec_free(&stack->loops);
	vec_free(&stack->items);
}

static void put_character(struct buffer *out, uint32_t code)
{
	static const uint8_t leads[] = { 0, 0xc0, 0xe0, 0xf0 };
	size_t more = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
	uint8_t bytes[4];

	/* Python's "surrogateescape". */
	if (code >= 0xdc80 && code <= 0xdcff)
		more = 0;
	for (size_t i = more; i; i--, code >>= 6)
		bytes[i] = 0x80 | (code & 0x3f);
	bytes[0] = leads[more] | code;
	buffer_bytes(out, bytes, more + 1);
}

void python_text_put(struct buffer *out, struct python_text text)
{
	while (text.characters.left) {
		uint32_t code = cursor_little_endian(&text.characters, text.width);

		put_character(out, code && code <= 0x10ffff ? code : 0xfffd);
	}
	buffer_bytes(out, "", 1);
}
