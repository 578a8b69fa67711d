#include "format/callees.h"

#define MOST_FAR ((1U << 25) - 1)

void callees_free(struct callees *model)
{
	vec_free(&model->frames);
	vec_free(&model->far);
	map_free(&model->numbers);
	arena_free(&model->arena);
}

bool callees_reset(struct callees *model)
{
	callees_free(model);
	return vec_extend(&model->frames, NO_CALLER + 1);
}

static uint32_t *far_of(const struct callees *model, const struct callee_list *list)
{
	return model->far.at[list->far - 1].at;
}

static uint32_t item_at(const struct callees *model, const struct callee_list *list, size_t index)
{
	return index < CALLEES_NEAR ? list->near[index] : far_of(model, list)[index - CALLEES_NEAR];
}

static uint32_t number_of(const struct callees *model, const struct frame *frame)
{
	return map_get(&model->numbers, frame->offset, frame_tag(frame));
}

void callees_prefetch(const struct callees *model, const struct frame *frames, size_t count)
{
	for (size_t i = 0; i < count; i++)
		map_prefetch(&model->numbers, frames[i].offset, frame_tag(&frames[i]));
	for (size_t i = 0; i < count; i++) {
		const struct known_frame *known = &model->frames.at[number_of(model, &frames[i])];

		__builtin_prefetch(known);
		__builtin_prefetch(&known->callees[1]);
	}
}

size_t callees_rank(const struct callees *model, uint32_t caller, bool leaf,
		    const struct frame *frame)
{
	const struct callee_list *list = &model->frames.at[caller].callees[leaf];
	uint32_t number = number_of(model, frame);

	for (size_t i = 0; number && i < list->len; i++)
		if (item_at(model, list, i) == number)
			return i + 1;
	return 0;
}

/* Puts `number` first, in place of the item at `index`. */
static inline uint32_t put_first(struct callees *model, struct callee_list *list, size_t index,
				 uint32_t number)
{
	if (index >= CALLEES_NEAR) {
		uint32_t *far = far_of(model, list);

		memmove(far + 1, far, (index - CALLEES_NEAR) * sizeof(*far));
		far[0] = list->near[CALLEES_NEAR - 1];
	}
	/* A loop of fixed length has no branch to mispredict. */
	for (size_t i = CALLEES_NEAR - 1; i; i--)
		list->near[i] = list->near[i - (i <= index)];
	return list->near[0] = number;
}

uint32_t callees_promote(struct callees *model, uint32_t caller, bool leaf, uint64_t rank)
{
	struct callee_list *list = &model->frames.at[caller].callees[leaf];

	return rank - 1 < list->len ?
		       put_first(model, list, rank - 1, item_at(model, list, rank - 1)) :
		       0;
}

uint64_t callees_base(const struct callees *model, uint32_t caller, bool leaf, uint32_t object)
{
	const struct known_frame *known = &model->frames.at[caller];
	const struct callee_list *same = &known->callees[leaf], *other = &known->callees[!leaf];

	/* An earlier callee is likely in the same function; failing that, the caller is near. */
	if (same->len && model->frames.at[same->near[0]].frame.object == object)
		return model->frames.at[same->near[0]].frame.offset;
	if (other->len && model->frames.at[other->near[0]].frame.object == object)
		return model->frames.at[other->near[0]].frame.offset;
	return known->frame.object == object ? known->frame.offset : 0;
}

static uint32_t number_frame(struct callees *model, const struct frame *frame)
{
	uint32_t number = number_of(model, frame);

	if (number)
		return number;
	number = model->frames.len;
	if (!vec_push(&model->frames, (struct known_frame){ .frame = *frame }) ||
	    !map_put(&model->numbers, frame->offset, frame_tag(frame), number))
		return 0;
	return number;
}

static bool lengthen(struct callees *model, struct callee_list *list)
{
	struct far_callees *far, grown;

	if (list->len == CALLEES_NEAR) {
		if (model->far.len == MOST_FAR || !vec_push(&model->far, (struct far_callees){}))
			return false;
		list->far = model->far.len;
	}
	far = list->far ? &model->far.at[list->far - 1] : NULL;
	if (far && list->len == CALLEES_NEAR + far->cap) {
		grown.cap = MAX(4 * far->cap, 8);
		grown.at = arena_alloc(&model->arena, grown.cap * sizeof(*grown.at));
		if (!grown.at)
			return false;
		if (far->cap)
			memcpy(grown.at, far->at, far->cap * sizeof(*grown.at));
		*far = grown;
	}
	list->len++;
	return true;
}

uint32_t callees_add(struct callees *model, uint32_t caller, bool leaf, const struct frame *frame)
{
	uint32_t number = number_frame(model, frame);
	struct callee_list *list = &model->frames.at[caller].callees[leaf];

	if (!number || (list->len < CALLEES_MAX && !lengthen(model, list)))
		return 0;
	return put_first(model, list, list->len - 1, number);
}
