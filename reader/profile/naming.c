#include "reader/profile/naming.h"

#include "base/parallel.h"
#include "base/parking.h"
#include "reader/profile/binaries.h"
#include "reader/profile/causes.h"
#include "reader/profile/plumbing.h"

/* What is known of one binary. It touches nothing of another's, so each can have a thread. */
struct binary_symbols {
	struct binary *binary;
	struct symbolizer *symbolizer;
	size_t sorted; /* of the symbols in the trace */
	struct pool strings;
	VEC(struct inline_frame) frames; /* with no sites or functions */
	struct indices starts;		 /* in `frames`, for each of the binary's sites */
	struct map known;		 /* by offset, to such a start plus 1 */
	bool failed;
};

struct naming_work {
	const struct profile *profile;
	enum name_detail detail;
	VEC(struct binary_symbols *) binaries;
};

static bool add_frames(struct binary_symbols *symbols, const struct profile *profile,
		       const struct place *places, size_t depth)
{
	if (!vec_push(&symbols->starts, symbols->frames.len))
		return false;
	for (size_t i = 0; i < (profile->options->no_inline || !depth ? 1 : depth); i++) {
		struct inline_frame frame = { .place = depth ? places[i] : PLACE_UNKNOWN,
					      .is_inlined = i > 0 };

		if (!place_keep(&frame.place, &symbols->strings) ||
		    !vec_push(&symbols->frames, frame))
			return false;
	}
	return true;
}

/* The first release left a part of node 26's marks for tiers in its traces, as in "JS:o+fib". */
static const char *without_tier(const struct place *place, struct arena *arena)
{
	const char *name = place->function + strlen("JS:");

	if (*name == '\'')
		name++;
	else if (starts_with(name, "o+") || starts_with(name, "o*"))
		name += 2;
	else
		return place->function;
	return *name ? arena_printf(arena, "JS:%s", name) :
		       arena_printf(arena, "JS:(anonymous %s)", place->unit);
}

/* Nothing of this is cached, since a live trace may yet bring more symbols. */
static bool name_from_trace(struct binary_symbols *symbols, const struct profile *profile)
{
	AUTO(arena_free) struct arena scratch = {};
	struct binary *binary = symbols->binary;

	if (symbols->sorted != binary->symbols.len)
		vec_sort(&binary->symbols, range_compare);
	symbols->sorted = binary->symbols.len;
	symbols->frames.len = 0;
	vec_each (index, &binary->sites) {
		const struct symbol *symbol =
			ranges_find(&binary->symbols, profile->sites.at[*index].offset);
		const struct place *places = symbol ? symbol->places : NULL;
		size_t depth = symbol ? symbol->depth : 0;
		struct place script;

		if (depth == 1 && *places->unit && starts_with(places->function, "JS:")) {
			script = *places;
			script.function = without_tier(places, &scratch);
			if (!script.function)
				return false;
			places = &script;
		}
		if (!add_frames(symbols, profile, places, depth))
			return false;
	}
	return true;
}

static bool look_up(struct binary_symbols *symbols, const struct naming_work *work, uint64_t offset,
		    struct places *places)
{
	const struct profile *profile = work->profile;
	struct resolution *resolution = &symbols->binary->resolution;
	size_t known = map_get(&symbols->known, offset, 0);
	uint64_t address;
	struct error err; /* the symbolizer fails only for lack of memory */

	if (known)
		return vec_push(&symbols->starts, known - 1);
	if (!symbols->symbolizer) {
		struct dso_files files = resolution_files(resolution);

		symbols->symbolizer =
			symbolizer_open(&files, work->detail, profile->trace.listener, &err);
	}
	places->len = 0;
	return symbols->symbolizer &&
	       (!loads_address(resolution->loads, offset, &address) ||
		symbolizer_lookup(symbols->symbolizer, address, places, &err)) &&
	       add_frames(symbols, profile, places->at, places->len) &&
	       (!profile->trace.input.is_live ||
		map_put(&symbols->known, offset, 0, *vec_last(&symbols->starts) + 1));
}

static void close_symbolizer(struct binary_symbols *symbols)
{
	symbolizer_close(symbols->symbolizer);
	symbols->symbolizer = NULL;
}

static bool name_from_files(struct binary_symbols *symbols, const struct naming_work *work)
{
	struct dso_files files = resolution_files(&symbols->binary->resolution);
	AUTO_VEC struct places places = {};
	bool done = true;

	vec_each (index, &symbols->binary->sites)
		done = done &&
		       look_up(symbols, work, work->profile->sites.at[*index].offset, &places);
	/* A symbolizer takes descriptors, which are scarce if files had to be parked. */
	if (!work->profile->trace.input.is_live || is_parked(files.binary) ||
	    is_parked(files.debug))
		close_symbolizer(symbols);
	return done;
}

static int compare_offsets(const void *left, const void *right, void *context)
{
	const struct site *sites = context;

	return COMPARE(sites[*(const uint32_t *)left].offset,
		       sites[*(const uint32_t *)right].offset);
}

static void name_binary(void *context, size_t index)
{
	const struct naming_work *work = context;
	struct binary_symbols *symbols = work->binaries.at[index];

	symbols->starts.len = 0;
	vec_sort_with(&symbols->binary->sites, compare_offsets, work->profile->sites.at);
	symbols->failed = resolution_path(&symbols->binary->resolution) ?
				  !name_from_files(symbols, work) :
				  !name_from_trace(symbols, work->profile);
}

/* The slowest start first, so that the others fill the time beside them. */
static int compare_effort(const void *left, const void *right)
{
	const struct binary *a = (*(struct binary_symbols *const *)left)->binary;
	const struct binary *b = (*(struct binary_symbols *const *)right)->binary;

	return COMPARE(b->resolution.has_dwarf, a->resolution.has_dwarf) ?:
		       COMPARE(b->sites.len, a->sites.len)		 ?:
		       COMPARE(a->record.id, b->record.id);
}

static bool adopt_frames(struct profile *profile, const struct binary_symbols *symbols)
{
	for (size_t i = 0; i < symbols->starts.len; i++) {
		uint32_t index = symbols->binary->sites.at[i], next = symbols->starts.at[i];
		struct site *site = &profile->sites.at[index];

		site->first_frame = profile->frames.len;
		do {
			struct inline_frame frame = symbols->frames.at[next++];

			frame.site = index;
			if (!place_keep(&frame.place, &profile->trace.strings) ||
			    !vec_push(&profile->frames, frame))
				return false;
		} while (next < symbols->frames.len && symbols->frames.at[next].is_inlined);
		site->frame_count = profile->frames.len - site->first_frame;
	}
	return true;
}

static bool list_sampled(struct symbol_cache *cache, struct naming_work *work)
{
	vec_each (each, &work->profile->trace.binaries) {
		struct binary *binary = *each;
		struct binary_symbols *symbols;

		if (!binary->sites.len)
			continue;
		symbols = arena_intern(&cache->arena, &cache->binaries, binary->record.id, 0,
				       sizeof(*symbols));
		if (!symbols || !vec_push(&work->binaries, symbols))
			return false;
		symbols->binary = binary;
	}
	vec_sort(&work->binaries, compare_effort);
	return true;
}

bool symbol_cache_name(struct symbol_cache *cache, struct profile *profile, enum naming naming,
		       struct error *err)
{
	struct naming_work work = { .profile = profile, .detail = NAME_INLINES };
	bool done = list_sampled(cache, &work);

	if (naming == NAMING_QUICK || (naming == NAMING_FUNCTIONS && profile->options->no_inline))
		work.detail = NAME_FUNCTIONS;
	/* libdw keeps memory for each thread that has ever used a file, and these stay open. */
	if (profile->trace.input.is_live)
		for (size_t i = 0; done && i < work.binaries.len; i++)
			name_binary(&work, i);
	else if (done)
		parallel_for(work.binaries.len, name_binary, &work);
	profile->frames.len = 0;
	vec_each (symbols, &work.binaries)
		done = done && !(*symbols)->failed && adopt_frames(profile, *symbols);
	vec_free(&work.binaries);
	if (!done || !plumbing_fold(profile) || !function_index_assign(&cache->functions, profile))
		return fail_memory(err);
	return causes_name(profile, err);
}

void symbol_cache_free(struct symbol_cache *cache)
{
	map_each (entry, &cache->binaries) {
		struct binary_symbols *symbols = entry->value.pointer;

		close_symbolizer(symbols);
		pool_free(&symbols->strings);
		vec_free(&symbols->frames);
		vec_free(&symbols->starts);
		map_free(&symbols->known);
	}
	map_free(&cache->binaries);
	arena_free(&cache->arena);
	function_index_free(&cache->functions);
}

bool profile_name(struct profile *profile, enum naming naming, struct error *err)
{
	AUTO(symbol_cache_free) struct symbol_cache cache = {};

	if (!profile_resolve(profile, BINARIES_SAMPLED, err) ||
	    !symbol_cache_name(&cache, profile, naming, err))
		return false;
	profile_warn_of_binaries(profile);
	return true;
}
