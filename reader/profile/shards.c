#include "reader/profile/shards.h"

#include <fcntl.h>

#include "base/parallel.h"
#include "format/index.h"
#include "reader/profile/interner.h"

/* Each has tables of its own, which must be merged, so a small one gains nothing. */
#define SMALLEST_SHARD (256 * KIB)
#define MOST_SHARDS 16

struct shard {
	struct profile profile;
	bool is_loaded;
};

struct sharding {
	const struct profile *model;
	struct segments segments;
	uint64_t size;
	struct time_span span;
	VEC(bool) unwanted; /* by segment */
	/* The last has no samples, but all the rest, and becomes the whole. */
	VEC(struct shard) shards;
};

static void sharding_free(struct sharding *sharding)
{
	vec_each (shard, &sharding->shards)
		profile_free(&shard->profile);
	vec_free(&sharding->shards);
	vec_free(&sharding->unwanted);
	segments_free(&sharding->segments);
}

static bool find_stretches(void *context, const struct record *record, struct error *err)
{
	(void)err;
	*(bool *)context |= record->type == RECORD_EVENT && (record->event.flags & EVENT_WAITING);
	return true;
}

/* Every segment restates the events, so the last knows them all. */
static bool has_stretches(const struct sharding *sharding)
{
	struct excerpt last = { .bytes = { .start = vec_last(&sharding->segments)->offset },
				.skipped_types = ~(1U << CHUNK_METADATA) };
	bool found = false;
	struct decoded decoded;
	struct error ignored;

	return !decode_excerpt(sharding->model->trace.input.fd, &last,
			       &(struct visitor){ .context = &found, .record = find_stretches },
			       &decoded, &ignored) ||
	       found;
}

/* The nearest is wanted in any case, so that a range with no samples is not a trace with none. */
static bool choose_segments(struct sharding *sharding, size_t *count)
{
	struct range times = filter_times(&sharding->model->options->filter, sharding->span.first);

	*count = 0;
	if (!vec_extend(&sharding->unwanted, sharding->segments.len))
		return false;
	/* A stretch is written at its end, which may be any time later. */
	if (times.end <= sharding->span.last && has_stretches(sharding))
		times.end = UINT64_MAX;
	for (size_t i = 0; i < sharding->segments.len; i++) {
		struct time_span span = sharding->segments.at[i].span;
		bool is_early = span.last < times.start && i + 1 < sharding->segments.len;

		sharding->unwanted.at[i] = is_early || (span.first >= times.end && *count);
		*count += !sharding->unwanted.at[i];
	}
	return true;
}

static uint64_t wanted_size(const struct sharding *sharding, size_t segment)
{
	const struct segment_entry *at = &sharding->segments.at[segment];

	if (sharding->unwanted.at[segment])
		return 0;
	return (segment + 1 < sharding->segments.len ? at[1].offset : sharding->size) - at->offset;
}

static bool add_shard(struct sharding *sharding, struct range bytes, uint32_t skipped_types)
{
	static const struct listener nobody;
	size_t count = sharding->unwanted.len;
	struct trace *trace;

	if (!vec_push(&sharding->shards,
		      (struct shard){ .profile = { .options = sharding->model->options } }))
		return false;
	trace = &vec_last(&sharding->shards)->profile.trace;
	trace_init(trace, &nobody);
	trace->input =
		(struct input){ .name = "",
				.trace_name = "",
				.fd = fcntl(sharding->model->trace.input.fd, F_DUPFD_CLOEXEC, 0) };
	trace->span.first = sharding->span.first;
	trace->excerpt = (struct excerpt){ .bytes = bytes,
					   .skipped_types = skipped_types,
					   .unwanted = arena_copy(&trace->strings.arena,
								  sharding->unwanted.at, count),
					   .segments = count };
	return trace->input.fd >= 0 && trace->excerpt.unwanted;
}

static bool divide(struct sharding *sharding, size_t wanted)
{
	const uint32_t all_but_samples = ~(1U << CHUNK_METADATA | 1U << CHUNK_SAMPLES);
	uint64_t total = 0, so_far = 0;
	struct range bytes = { .start = FILE_HEADER_SIZE };
	size_t count;

	for (size_t i = 0; i < sharding->segments.len; i++)
		total += wanted_size(sharding, i);
	count = MIN(MIN(parallel_width(), MOST_SHARDS), MIN(wanted, total / SMALLEST_SHARD + 1));
	if (count == 1 && wanted == sharding->segments.len)
		return false;
	for (size_t i = 0; i < sharding->segments.len; so_far += wanted_size(sharding, i++)) {
		size_t next = sharding->shards.len + 1;

		if (!so_far || next == count || sharding->unwanted.at[i] ||
		    so_far + wanted_size(sharding, i) / 2 < total * next / count)
			continue;
		bytes.end = sharding->segments.at[i].offset;
		if (!add_shard(sharding, bytes, all_but_samples))
			return false;
		bytes = (struct range){ .start = bytes.end };
	}
	return add_shard(sharding, bytes, all_but_samples) &&
	       add_shard(sharding, (struct range){ .start = FILE_HEADER_SIZE },
			 1U << CHUNK_SAMPLES);
}

static void load_shard(void *context, size_t index)
{
	struct shard *shard = &((struct sharding *)context)->shards.at[index];
	struct error ignored;

	shard->is_loaded = profile_read(&shard->profile, &ignored) && !shard->profile.trace.damaged;
}

static bool add_up(struct profile *whole, const struct profile *part)
{
	if (part->trace.events.len > whole->trace.events.len)
		return false;
	vec_each (event, &part->trace.events) {
		struct trace_event *sum = &whole->trace.events.at[event - part->trace.events.at];

		cost_add(&sum->cost, event->cost);
		for (size_t end = 0; end < STACK_END_COUNT; end++)
			sum->ends[end] += event->ends[end];
	}
	return intern_profile(whole, part);
}

/* The whole takes the profile's place, with its input. */
static void adopt(struct profile *profile, struct profile *whole, bool is_partial)
{
	struct profile empty = *profile;

	empty.trace.input = whole->trace.input;
	whole->trace.input = profile->trace.input;
	whole->trace.listener = profile->trace.listener;
	whole->trace.excerpt.skipped_types = 0;
	whole->trace.is_partly_read = is_partial;
	*profile = *whole;
	*whole = empty;
}

bool profile_load_in_shards(struct profile *profile)
{
	AUTO(sharding_free) struct sharding sharding = { .model = profile };
	int fd = profile->trace.input.fd;
	struct profile *whole;
	size_t wanted;

	if (!index_read(fd, &sharding.segments) || sharding.segments.len < 2)
		return false;
	sharding.size = lseek(fd, 0, SEEK_END);
	vec_each (segment, &sharding.segments)
		time_span_join(&sharding.span, segment->span);
	if (!choose_segments(&sharding, &wanted) || !divide(&sharding, wanted))
		return false;
	parallel_for(sharding.shards.len, load_shard, &sharding);
	whole = &vec_last(&sharding.shards)->profile;
	vec_each (shard, &sharding.shards)
		if (!shard->is_loaded ||
		    (&shard->profile != whole && !add_up(whole, &shard->profile)))
			return false;
	if (!whole->trace.decoded.finished ||
	    whole->trace.decoded.segments != sharding.segments.len)
		return false;
	adopt(profile, whole, wanted < sharding.segments.len);
	return true;
}
