/* Writes a trace again with the names of its sampled addresses built in. */
#include "reader/profile/binaries.h"
#include "reader/profile/interner.h"
#include "reader/profile/libraries.h"
#include "reader/trace/rewrite.h"
#include "reader/views/archive/contents.h"

struct symbol_embedder {
	struct profile *profile;
	struct map sites;	  /* by object and offset, to the index plus 1 */
	struct indices stated_in; /* by site: the last segment that named it */
	struct indices pending;	  /* sites to be named before the next flush */
	VEC(struct place) places;
	VEC(bool) names_waker, names_lock; /* by their indices */
	struct waker_record waker;	   /* of the last sample, as the lock is */
	struct lock_record lock;
};

static void embedder_free(struct symbol_embedder *embedder)
{
	map_free(&embedder->sites);
	vec_free(&embedder->stated_in);
	vec_free(&embedder->pending);
	vec_free(&embedder->places);
	vec_free(&embedder->names_waker);
	vec_free(&embedder->names_lock);
}

static bool write_symbol(struct symbol_embedder *embedder, struct writer *writer,
			 const struct site *site, struct error *err)
{
	const struct inline_frame *frames = &embedder->profile->frames.at[site->first_frame];
	struct symbol symbol = { .range = range_of(site->offset, 1),
				 .object = site->binary->record.id };

	if ((!*frames->place.function && !frames->place.entry && !frames->place.line) ||
	    site->offset == UINT64_MAX)
		return true;
	embedder->places.len = 0;
	for (size_t i = 0; i < site->frame_count; i++)
		if (!vec_push(&embedder->places, frames[i].place))
			return fail_memory(err);
	symbol.places = embedder->places.at;
	symbol.depth = embedder->places.len;
	return writer_symbol(writer, &symbol, err);
}

static int compare_sites(const void *left, const void *right, void *context)
{
	const struct site *a = (struct site *)context + *(const uint32_t *)left;
	const struct site *b = (struct site *)context + *(const uint32_t *)right;

	return COMPARE(a->binary->record.id, b->binary->record.id) ?: COMPARE(a->offset, b->offset);
}

/* In order of address, neighbours share their names and compress well. */
static bool write_pending(void *context, struct writer *writer, struct error *err)
{
	struct symbol_embedder *embedder = context;

	vec_sort_with(&embedder->pending, compare_sites, embedder->profile->sites.at);
	vec_each (index, &embedder->pending)
		if (!write_symbol(embedder, writer, &embedder->profile->sites.at[*index], err))
			return false;
	embedder->pending.len = 0;
	return true;
}

static bool note_sites(struct symbol_embedder *embedder, const struct frame *frames, size_t depth,
		       uint32_t segment)
{
	for (size_t i = 0; i < depth; i++) {
		uint32_t site = map_get(&embedder->sites, frames[i].object, frame_site(&frames[i]));

		if (!site-- || embedder->stated_in.at[site] == segment)
			continue;
		embedder->stated_in.at[site] = segment;
		if (!vec_push(&embedder->pending, site))
			return false;
	}
	return true;
}

/* Nothing is folded here, so a name from such a stack would be one of the interpreter's. */
static bool has_script(const struct frame_list *stack)
{
	vec_each (frame, stack)
		if (dso_is_script((*frame)->function->dso))
			return true;
	return false;
}

/* Finds the wakers and locks whose names may have taken a binary, and not only their stacks. */
static bool judge_causes(struct symbol_embedder *embedder)
{
	const struct profile *profile = embedder->profile;
	AUTO_VEC struct frame_list stack = {};

	vec_each (waker, &profile->wakers) {
		size_t own;

		if (!profile_expand_node(profile, waker->node, &stack))
			return false;
		own = stack_own_depth(&stack);
		if (!vec_push(&embedder->names_waker,
			      (waker->kind == WAKER_THREAD || waker->kind == WAKER_HOLDER) &&
				      own < stack.len &&
				      stack.at[own]->function->name != waker->name &&
				      !has_script(&stack)))
			return false;
	}
	vec_each (lock, &profile->locks)
		if (!profile_expand_node(profile, lock->node, &stack) ||
		    !vec_push(&embedder->names_lock, lock->binary && !has_script(&stack)))
			return false;
	return true;
}

static bool amend_sample(void *context, struct sample *sample, uint32_t segment, struct error *err)
{
	struct symbol_embedder *embedder = context;
	struct profile *profile = embedder->profile;
	uint32_t waker, lock;

	if (!note_sites(embedder, sample->frames, sample->depth, segment) ||
	    (sample->waker && !note_sites(embedder, sample->waker->stack.frames,
					  sample->waker->stack.depth, segment)) ||
	    (sample->lock && !note_sites(embedder, sample->lock->stack.frames,
					 sample->lock->stack.depth, segment)) ||
	    !intern_causes(profile, sample, &waker, &lock))
		return fail_memory(err);
	if (sample->waker && waker <= embedder->names_waker.len &&
	    embedder->names_waker.at[waker - 1]) {
		embedder->waker = *sample->waker;
		embedder->waker.function = profile->wakers.at[waker - 1].name;
		sample->waker = &embedder->waker;
	}
	if (sample->lock && lock <= embedder->names_lock.len && embedder->names_lock.at[lock - 1]) {
		embedder->lock = *sample->lock;
		embedder->lock.name = profile->locks.at[lock - 1].name;
		sample->lock = &embedder->lock;
	}
	return true;
}

static void amend_object(void *context, const struct binary *binary, struct object_record *record)
{
	(void)context;
	/* One that is in no stack needs no file either. */
	if (binary_is_file(binary) && (!binary->sites.len || !binary_is_missing(binary)))
		record->flags |= OBJECT_EMBEDDED;
	if (binary_has_unproven_names(binary))
		record->flags |= OBJECT_UNPROVEN_NAMES;
	if (binary->resolution.loads.len)
		record->loads = binary->resolution.loads;
}

bool profile_write_embedded(struct profile *profile, int fd, struct error *err)
{
	AUTO(embedder_free) struct symbol_embedder embedder = { .profile = profile };
	struct rewrite_hooks hooks = { .context = &embedder,
				       .object = amend_object,
				       .sample = amend_sample,
				       .symbols = write_pending };

	if (!vec_extend(&embedder.stated_in, profile->sites.len) || !judge_causes(&embedder))
		return fail_memory(err);
	for (size_t i = 0; i < profile->sites.len; i++)
		if (!map_put(&embedder.sites, profile->sites.at[i].binary->record.id,
			     profile->sites.at[i].offset, i + 1))
			return fail_memory(err);
	return trace_rewrite(&profile->trace, fd, &hooks, err);
}
