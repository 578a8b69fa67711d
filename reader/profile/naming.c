#include "reader/profile/naming.h"

#include "base/parallel.h"
#include "reader/profile/binaries.h"
#include "reader/profile/functions.h"

/* The naming of one binary. It touches nothing of another's, so each can have a thread. */
struct job {
	struct binary *binary;
	struct pool strings;
	VEC(struct inline_frame) frames; /* they have no functions yet */
	bool failed;
	struct error err;
};

struct jobs {
	struct profile *profile;
	enum name_detail detail;
	struct job *at;
	size_t len, cap;
};

static bool add_frames(struct job *job, const struct profile *profile, uint32_t site,
		       const struct place *places, size_t depth)
{
	static const struct place unknown = { .function = "", .unit = "", .file = "" };

	if (!depth) {
		places = &unknown;
		depth = 1;
	}
	for (size_t i = 0; i < (profile->options->no_inline ? 1 : depth); i++) {
		struct inline_frame frame = { .place = places[i],
					      .site = site,
					      .is_inlined = i > 0 };

		if (!place_keep(&frame.place, &job->strings) || !vec_push(&job->frames, frame))
			return fail_memory(&job->err);
	}
	return true;
}

/* The first release left a part of node 26's marks for tiers in its traces, as in "JS:o+fib". */
static const char *without_tier(struct job *job, const struct place *place)
{
	const char *name = place->function + strlen("JS:");

	if (*name == '\'')
		name++;
	else if (starts_with(name, "o+") || starts_with(name, "o*"))
		name += 2;
	else
		return place->function;
	return *name ? arena_printf(&job->strings.arena, "JS:%s", name) :
		       arena_printf(&job->strings.arena, "JS:(anonymous %s)", place->unit);
}

static bool name_from_trace(struct job *job, const struct profile *profile)
{
	vec_each (index, &job->binary->sites) {
		const struct symbol *symbol =
			ranges_find(&job->binary->symbols, profile->sites.at[*index].offset);
		const struct place *places = symbol ? symbol->places : NULL;
		size_t depth = symbol ? symbol->depth : 0;
		struct place script;

		if (depth == 1 && *places->unit && starts_with(places->function, "JS:")) {
			script = *places;
			script.function = without_tier(job, places);
			if (!script.function)
				return fail_memory(&job->err);
			places = &script;
		}
		if (!add_frames(job, profile, *index, places, depth))
			return false;
	}
	return true;
}

static bool name_from_files(struct job *job, const struct profile *profile,
			    struct symbolizer *symbolizer)
{
	struct places places = {};
	bool done = true;

	vec_each (index, &job->binary->sites) {
		uint64_t address;

		places.len = 0;
		if (done && loads_address(job->binary->resolution.loads,
					  profile->sites.at[*index].offset, &address))
			done = symbolizer_lookup(symbolizer, address, &places, &job->err);
		done = done && add_frames(job, profile, *index, places.at, places.len);
	}
	vec_free(&places);
	return done;
}

static int compare_offsets(const void *left, const void *right, void *context)
{
	const struct site *sites = context;

	return COMPARE(sites[*(const uint32_t *)left].offset,
		       sites[*(const uint32_t *)right].offset);
}

static void run_job(void *context, size_t index)
{
	const struct jobs *jobs = context;
	const struct profile *profile = jobs->profile;
	struct job *job = &jobs->at[index];
	struct resolution *resolution = &job->binary->resolution;
	struct symbolizer *symbolizer = NULL;

	vec_sort(&job->binary->symbols, range_compare);
	vec_sort_with(&job->binary->sites, compare_offsets, profile->sites.at);
	if (resolution_path(resolution)) {
		struct dso_files files = resolution_files(resolution);

		symbolizer =
			symbolizer_open(&files, jobs->detail, profile->trace.listener, &job->err);
		if (!symbolizer)
			tell_warning(profile->trace.listener, "%s: %s; its frames stay addresses",
				     resolution_path(resolution), job->err.text);
	}
	job->failed = symbolizer ? !name_from_files(job, profile, symbolizer) :
				   !name_from_trace(job, profile);
	if (symbolizer)
		symbolizer_close(symbolizer);
}

/* The slowest start first, so that the others fill the time beside them. */
static int compare_effort(const void *left, const void *right)
{
	const struct binary *a = ((const struct job *)left)->binary;
	const struct binary *b = ((const struct job *)right)->binary;

	return COMPARE(b->resolution.has_dwarf, a->resolution.has_dwarf) ?:
		       COMPARE(b->sites.len, a->sites.len)		 ?:
		       COMPARE(a->record.id, b->record.id);
}

static bool adopt_frames(struct profile *profile, const struct job *job)
{
	vec_each (frame, &job->frames) {
		struct site *site = &profile->sites.at[frame->site];

		if (!site->frame_count++)
			site->first_frame = profile->frames.len;
		if (!vec_push(&profile->frames, *frame) ||
		    !place_keep(&vec_last(&profile->frames)->place, &profile->trace.strings))
			return false;
	}
	return true;
}

static void jobs_free(struct jobs *jobs)
{
	vec_each (job, jobs) {
		pool_free(&job->strings);
		vec_free(&job->frames);
	}
	vec_free(jobs);
}

bool profile_name(struct profile *profile, enum naming naming, struct error *err)
{
	AUTO(jobs_free) struct jobs jobs = { .profile = profile, .detail = NAME_INLINES };

	if (naming == NAMING_QUICK || (naming == NAMING_FUNCTIONS && profile->options->no_inline))
		jobs.detail = NAME_FUNCTIONS;
	if (!profile_resolve(profile, BINARIES_SAMPLED, err))
		return false;
	profile_warn_of_binaries(profile);
	profile->frames.len = profile->functions.len = 0;
	vec_each (site, &profile->sites)
		site->frame_count = 0;
	vec_each (binary, &profile->trace.binaries)
		if ((*binary)->sites.len && !vec_push(&jobs, (struct job){ .binary = *binary }))
			return fail_memory(err);
	vec_sort(&jobs, compare_effort);
	parallel_for(jobs.len, run_job, &jobs);
	vec_each (job, &jobs) {
		if (job->failed)
			return fail(err, "%s", job->err.text);
		if (!adopt_frames(profile, job))
			return fail_memory(err);
	}
	return profile_find_functions(profile) || fail_memory(err);
}
