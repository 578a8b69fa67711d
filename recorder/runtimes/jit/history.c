#include "recorder/runtimes/jit/history.h"

#include <search.h>

#define MOST_DEAD 32768
#define MOST_BYTES (128 * MIB)
/* What the tree and malloc add to each. */
#define OVERHEAD 48

static int compare_overlap(const void *left, const void *right)
{
	const struct range *a = left, *b = right;

	return a->end <= b->start ? -1 : b->end <= a->start;
}

static struct jit_code *find_live(const struct jit_history *history, struct range range)
{
	struct jit_code **node = tfind(&range, &history->live, compare_overlap);

	return node ? *node : NULL;
}

static size_t size_of(const struct jit_code *code)
{
	return OVERHEAD + sizeof(*code) + strlen(code->name) + code->lines.left + code->bytes.left;
}

static struct cursor put_bytes(char **to, struct cursor from)
{
	struct cursor copy = cursor_over(*to, from.left);

	cursor_copy(&from, *to, copy.left);
	*to += copy.left;
	return copy;
}

static struct jit_code *copy_code(const struct jit_code *model, struct cursor name)
{
	struct jit_code *code =
		malloc(sizeof(*code) + name.left + 1 + model->lines.left + model->bytes.left);
	char *to;

	if (!code)
		return NULL;
	*code = *model;
	to = code->name;
	put_bytes(&to, name);
	*to++ = '\0';
	code->lines = put_bytes(&to, model->lines);
	code->bytes = put_bytes(&to, model->bytes);
	code->dead_by = UINT64_MAX;
	return code;
}

void history_forget(struct jit_history *history, uint64_t time)
{
	size_t kept = 0;

	vec_each (code, &history->dead) {
		if ((*code)->dead_by > time) {
			history->dead.at[kept++] = *code;
			continue;
		}
		history->forgotten_until = MAX(history->forgotten_until, (*code)->dead_by);
		history->size -= size_of(*code);
		free(*code);
	}
	history->dead.len = kept;
}

void history_clear(struct jit_history *history, uint64_t time)
{
	history_forget(history, UINT64_MAX);
	vec_free(&history->dead);
	tdestroy(history->live, free);
	*history = (struct jit_history){ .forgotten_until = MAX(history->forgotten_until, time) };
}

static bool bury(struct jit_history *history, struct jit_code *code, uint64_t time)
{
	if (history->dead.len == MOST_DEAD)
		history_forget(history, history->dead.at[MOST_DEAD / 2]->dead_by);
	if (!vec_push(&history->dead, code))
		return false;
	tdelete(code, &history->live, compare_overlap);
	code->dead_by = time;
	history->last_death = MAX(history->last_death, time);
	return true;
}

/* Takes over the code, which is NULL if there was no memory for it. */
static bool insert(struct jit_history *history, struct jit_code *code)
{
	bool done = code;

	if (done && history->size > MOST_BYTES)
		history_clear(history, code->born.last);
	for (struct jit_code *old; done && (old = find_live(history, code->range));)
		done = bury(history, old, code->born.last);
	if (done && tsearch(code, &history->live, compare_overlap)) {
		history->size += size_of(code);
		return true;
	}
	free(code);
	return false;
}

bool history_add(struct jit_history *history, const struct jit_code *model, struct cursor name)
{
	return insert(history, copy_code(model, name));
}

bool history_move(struct jit_history *history, uint64_t from, struct range to,
		  struct jit_period when)
{
	struct jit_code *old = find_live(history, (struct range){ .start = from, .end = from + 1 });
	struct jit_code model = { .range = to, .born = when };
	const char *name = "";

	/* Code that was never announced still takes the place of what was there. */
	if (old && old->range.start == from) {
		model.lines = old->lines;
		model.lines_origin = old->lines_origin;
		name = old->name;
		if (!bury(history, old, when.last))
			return false;
	}
	return history_add(history, &model, cursor_over(name, strlen(name)));
}

const struct jit_code *history_latest(const struct jit_history *history, uint64_t address)
{
	return find_live(history, (struct range){ .start = address, .end = address + 1 });
}

const struct jit_code *history_find(const struct jit_history *history, uint64_t address,
				    struct jit_period when, bool *is_contested)
{
	const struct jit_code *found = history_latest(history, address);

	*is_contested = false;
	if (found && found->born.last <= when.first)
		return found;
	if (found && found->born.first > when.last)
		found = NULL;
	for (size_t i = 0; when.first < history->last_death && i < history->dead.len; i++) {
		const struct jit_code *code = history->dead.at[i];

		if (!range_holds(code->range, address) || code->dead_by <= when.first ||
		    code->born.first > when.last)
			continue;
		*is_contested |= found && !streq(found->name, code->name);
		if (!found || code->born.last < found->born.last)
			found = code;
	}
	if (when.first < history->forgotten_until &&
	    !(found && found->born.last <= when.first && found->dead_by > history->forgotten_until))
		*is_contested = true;
	return *is_contested ? NULL : found;
}
