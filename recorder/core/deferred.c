#include "recorder/core/deferred.h"

#include "recorder/sources/marks/nesting.h"

static bool add(struct cues *cues, struct cue cue)
{
	cues->is_unsorted |= cues->list.len && vec_last(&cues->list)->time > cue.time;
	return vec_push(&cues->list, cue);
}

bool cues_add_switch(struct cues *cues, uint64_t time, bool is_on)
{
	return add(cues, (struct cue){ .time = time, .is_on = is_on });
}

bool cues_add_capture(struct cues *cues, const struct capture *capture, bool needs_on)
{
	struct capture *copy = malloc(sizeof(*copy) + capture->user.stack_size);

	if (!copy)
		return false;
	*copy = *capture;
	if (capture->user.stack_size)
		copy->user.stack = memcpy(copy + 1, capture->user.stack, capture->user.stack_size);
	if (add(cues, (struct cue){ .time = capture->time, .capture = copy, .needs_on = needs_on }))
		return true;
	free(copy);
	return false;
}

bool cues_add_mark(struct cues *cues, uint64_t time, const struct held_mark *mark, bool needs_on)
{
	size_t comm_size = strlen(mark->thread.comm) + 1, types_size = strlen(mark->types) + 1;
	struct held_mark *copy = malloc(sizeof(*copy) + comm_size + types_size + mark->body.left);
	char *behind;

	if (!copy)
		return false;
	*copy = *mark;
	behind = (char *)(copy + 1);
	copy->thread.comm = memcpy(behind, mark->thread.comm, comm_size);
	copy->types = memcpy(behind + comm_size, mark->types, types_size);
	if (mark->body.left)
		copy->body.at =
			memcpy(behind + comm_size + types_size, mark->body.at, mark->body.left);
	if (add(cues, (struct cue){ .time = time, .mark = copy, .needs_on = needs_on }))
		return true;
	free(copy);
	return false;
}

static int compare_cues(const void *left, const void *right)
{
	return COMPARE(((const struct cue *)left)->time, ((const struct cue *)right)->time);
}

bool cues_take(struct cues *cues, uint64_t time, struct cue *cue)
{
	if (cues->is_unsorted || cues->taken > cues->list.len / 2) {
		vec_drop_front(&cues->list, cues->taken);
		cues->taken = 0;
	}
	if (cues->is_unsorted)
		vec_sort(&cues->list, compare_cues);
	cues->is_unsorted = false;
	if (cues->taken == cues->list.len || cues->list.at[cues->taken].time > time)
		return false;
	*cue = cues->list.at[cues->taken++];
	return true;
}

bool cues_follow_span(struct cues *cues, const struct held_mark *mark, bool *is_kept)
{
	uintptr_t packed = map_get(&cues->open_spans, mark->thread.tid, mark->span);
	struct open_name name = { .depth = packed >> 1, .has_doubts = packed & 1 };

	if (*is_kept)
		*is_kept = open_name_admit(&name, mark->is_end);
	else
		open_name_break(&name);
	packed = (uintptr_t)name.depth << 1 | name.has_doubts;
	if (packed)
		return map_put(&cues->open_spans, mark->thread.tid, mark->span, packed);
	map_remove(&cues->open_spans, mark->thread.tid, mark->span);
	return true;
}

void cues_free(struct cues *cues)
{
	for (size_t i = cues->taken; i < cues->list.len; i++) {
		free(cues->list.at[i].capture);
		free(cues->list.at[i].mark);
	}
	vec_free(&cues->list);
	map_free(&cues->open_spans);
}
