/* Writes a trace again with the names of its sampled addresses built in. */
#include "reader/profile/binaries.h"
#include "reader/trace/rewrite.h"
#include "reader/views/archive/contents.h"

struct symbol_embedder {
	const struct profile *profile;
	struct map sites;	  /* by object and offset, to the index plus 1 */
	struct indices stated_in; /* by site: the last segment that named it */
	struct indices pending;	  /* sites to be named before the next flush */
	VEC(struct place) places;
};

static void embedder_free(struct symbol_embedder *embedder)
{
	map_free(&embedder->sites);
	vec_free(&embedder->stated_in);
	vec_free(&embedder->pending);
	vec_free(&embedder->places);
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

static bool note_sites(void *context, const struct sample *sample, uint32_t segment,
		       struct error *err)
{
	struct symbol_embedder *embedder = context;

	for (size_t i = 0; i < sample->depth; i++) {
		const struct frame *frame = &sample->frames[i];
		uint32_t site = map_get(&embedder->sites, frame->object, frame_site(frame));

		if (!site-- || embedder->stated_in.at[site] == segment)
			continue;
		embedder->stated_in.at[site] = segment;
		if (!vec_push(&embedder->pending, site))
			return fail_memory(err);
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

bool profile_write_embedded(const struct profile *profile, int fd, struct error *err)
{
	AUTO(embedder_free) struct symbol_embedder embedder = { .profile = profile };
	struct rewrite_hooks hooks = { .context = &embedder,
				       .object = amend_object,
				       .sample = note_sites,
				       .symbols = write_pending };

	if (!vec_extend(&embedder.stated_in, profile->sites.len))
		return fail_memory(err);
	for (size_t i = 0; i < profile->sites.len; i++)
		if (!map_put(&embedder.sites, profile->sites.at[i].binary->record.id,
			     profile->sites.at[i].offset, i + 1))
			return fail_memory(err);
	return trace_rewrite(&profile->trace, fd, &hooks, err);
}
