#include "reader/profile/aggregate.h"

#include "reader/profile/wall.h"

/* The row that a group of inline frames last had, which spares most lookups. */
struct recent {
	uint32_t context_group, row; /* the row plus 1 */
};

struct gatherer {
	struct rows *rows;
	const struct grouping *grouping;
	struct map by_groups;
	struct arena arena;
	struct recent *recent;
};

static struct row *find_row(struct gatherer *gatherer, const struct inline_frame *frame,
			    uint32_t context)
{
	const struct grouping *grouping = gatherer->grouping;
	uint32_t group = grouping_of_frame(grouping, frame), who = grouping->of_context.at[context];
	struct recent *recent = &gatherer->recent[group];
	struct rows *rows = gatherer->rows;

	if (!recent->row || recent->context_group != who)
		*recent = (struct recent){ .context_group = who,
					   .row = map_get(&gatherer->by_groups, group, who) };
	if (!recent->row) {
		if (!vec_push(
			    rows,
			    (struct row){ .frame = frame,
					  .context = &grouping->profile->contexts.at[context] }) ||
		    !map_put(&gatherer->by_groups, group, who, rows->len))
			return NULL;
		recent->row = rows->len;
	}
	return &rows->at[recent->row - 1];
}

static void gatherer_free(struct gatherer *gatherer)
{
	map_free(&gatherer->by_groups);
	arena_free(&gatherer->arena);
}

bool rows_gather(struct rows *rows, const struct grouping *grouping,
		 const struct trace_event *event, const bool *selected)
{
	const struct profile *profile = grouping->profile;
	AUTO(frame_list_free) struct frame_list stack = {};
	AUTO(gatherer_free) struct gatherer gatherer = { .rows = rows, .grouping = grouping };

	gatherer.recent =
		arena_alloc(&gatherer.arena, grouping->frame_groups * sizeof(*gatherer.recent));
	if (!gatherer.recent)
		return false;
	for (size_t number = 1; number <= profile->buckets.len; number++) {
		const struct bucket *bucket = &profile->buckets.at[number - 1];
		size_t self;

		if (!bucket_is_of(profile, bucket, event))
			continue;
		if (!profile_expand(profile, bucket, &stack))
			return false;
		self = bucket_self_depth(profile, bucket, &stack);
		for (size_t i = 0; i < stack.len; i++) {
			struct row *row;

			if (!selected[stack.at[i]->function->index])
				continue;
			row = find_row(&gatherer, stack.at[i], bucket->context);
			if (!row)
				return false;
			aggregate_add(&row->cost, number, bucket->cost, i == self);
		}
	}
	return true;
}

/* Ties fall the same way wherever the trace is read. */
static int compare_rows(const void *left, const void *right, void *context)
{
	const struct row *a = left, *b = right;
	const struct function *f = a->frame->function, *g = b->frame->function;
	int total = COMPARE(b->cost.total.weight, a->cost.total.weight);

	return (*(const bool *)context ? total : 0)			   ?:
		       COMPARE(b->cost.self.weight, a->cost.self.weight)   ?:
		       total						   ?:
		       strcmp(f->name, g->name)				   ?:
		       strcmp(f->dso->name, g->dso->name)		   ?:
		       strcmp(f->detail, g->detail)			   ?:
		       COMPARE(a->frame->place.line, b->frame->place.line) ?:
		       COMPARE(a->context, b->context);
}

void rows_sort(struct rows *rows, bool by_total)
{
	vec_sort_with(rows, compare_rows, &by_total);
}
