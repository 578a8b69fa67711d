#include "reader/profile/parallel_load.h"

#include <fcntl.h>

#include "base/parallel.h"
#include "format/index.h"
#include "reader/profile/interner.h"

/* Each has tables of its own, which must be merged, so a small one gains nothing. */
#define SMALLEST_PART (256 * KIB)
#define MOST_PARTS 16

struct load_part {
	struct profile profile;
	bool is_loaded;
};

struct parallel_load {
	const struct profile *model;
	struct segments segments;
	uint64_t size;
	uint64_t event_flags; /* of them all */
	struct time_span span;
	VEC(bool) unwanted; /* by segment */
	/* The last has no samples, but all the rest, and becomes the whole. */
	VEC(struct load_part) parts;
};

static void parallel_load_free(struct parallel_load *load)
{
	vec_each (part, &load->parts)
		profile_free(&part->profile);
	vec_free(&load->parts);
	vec_free(&load->unwanted);
	vec_free(&load->segments);
}

static bool add_flags(void *context, const struct record *record, struct error *err)
{
	(void)err;
	*(uint64_t *)context |= record->type == RECORD_EVENT ? record->event.flags : 0;
	return true;
}

/* Every segment restates the events, so the last knows them all. */
static bool find_event_flags(struct parallel_load *load)
{
	struct excerpt last = { .bytes = { .start = vec_last(&load->segments)->offset },
				.skipped_types = ~(1U << CHUNK_METADATA) };
	struct decoded decoded;
	struct error ignored;

	return decode_excerpt(
		load->model->trace.input.fd, &last,
		&(struct visitor){ .context = &load->event_flags, .record = add_flags }, &decoded,
		&ignored);
}

/* The nearest is wanted in any case, so that a range with no samples is not a trace with none. */
static bool choose_segments(struct parallel_load *load, size_t *count)
{
	struct range times = filter_times(&load->model->options->filter, load->span.first);

	*count = 0;
	if (!vec_extend(&load->unwanted, load->segments.len))
		return false;
	/* An interval is written at its end, which may be any time later. */
	if (times.end <= load->span.last && (load->event_flags & EVENT_WAITING))
		times.end = UINT64_MAX;
	for (size_t i = 0; i < load->segments.len; i++) {
		struct time_span span = load->segments.at[i].span;
		bool is_early = span.last < times.start && i + 1 < load->segments.len;

		load->unwanted.at[i] = is_early || (span.first >= times.end && *count);
		*count += !load->unwanted.at[i];
	}
	return true;
}

static uint64_t wanted_size(const struct parallel_load *load, size_t segment)
{
	const struct segment_entry *at = &load->segments.at[segment];

	if (load->unwanted.at[segment])
		return 0;
	return (segment + 1 < load->segments.len ? at[1].offset : load->size) - at->offset;
}

static bool add_part(struct parallel_load *load, struct range bytes, uint32_t skipped_types)
{
	size_t count = load->unwanted.len;
	struct trace *trace;

	if (!vec_push(&load->parts,
		      (struct load_part){ .profile = { .options = load->model->options,
						       .spans = load->model->spans } }))
		return false;
	trace = &vec_last(&load->parts)->profile.trace;
	trace_init(trace, &silent_listener);
	trace->input =
		(struct input){ .name = "",
				.trace_name = "",
				.fd = fcntl(load->model->trace.input.fd, F_DUPFD_CLOEXEC, 0) };
	trace->span.first = load->span.first;
	trace->excerpt = (struct excerpt){ .bytes = bytes,
					   .skipped_types = skipped_types,
					   .unwanted = arena_copy(&trace->strings.arena,
								  load->unwanted.at, count),
					   .segments = count };
	return trace->input.fd >= 0 && trace->excerpt.unwanted;
}

static bool divide(struct parallel_load *load, size_t wanted)
{
	const uint32_t all_but_samples = ~(1U << CHUNK_METADATA | 1U << CHUNK_SAMPLES);
	uint64_t total = 0, so_far = 0;
	struct range bytes = { .start = FILE_HEADER_SIZE };
	size_t count;

	for (size_t i = 0; i < load->segments.len; i++)
		total += wanted_size(load, i);
	count = MIN(MIN(parallel_width(), MOST_PARTS), MIN(wanted, total / SMALLEST_PART + 1));
	if (count == 1 && wanted == load->segments.len)
		return false;
	for (size_t i = 0; i < load->segments.len; so_far += wanted_size(load, i++)) {
		size_t next = load->parts.len + 1;

		if (!so_far || next == count || load->unwanted.at[i] ||
		    so_far + wanted_size(load, i) / 2 < total * next / count)
			continue;
		bytes.end = load->segments.at[i].offset;
		if (!add_part(load, bytes, all_but_samples))
			return false;
		bytes = (struct range){ .start = bytes.end };
	}
	return add_part(load, bytes, all_but_samples) &&
	       add_part(load, (struct range){ .start = FILE_HEADER_SIZE }, 1U << CHUNK_SAMPLES);
}

static void load_part(void *context, size_t index)
{
	struct load_part *part = &((struct parallel_load *)context)->parts.at[index];
	struct error ignored;

	part->is_loaded = profile_read(&part->profile, &ignored) && !part->profile.trace.damaged &&
			  !part->profile.trace.heap_events[HEAP_EVENT_ALLOC];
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

bool profile_load_in_parallel(struct profile *profile)
{
	AUTO(parallel_load_free) struct parallel_load load = { .model = profile };
	int fd = profile->trace.input.fd;
	struct profile *whole;
	size_t wanted;

	if (!index_read(fd, &load.segments) || load.segments.len < 2)
		return false;
	/* What is live depends on all that came before. */
	if (!find_event_flags(&load) || (load.event_flags & EVENT_HEAP))
		return false;
	load.size = lseek(fd, 0, SEEK_END);
	vec_each (segment, &load.segments)
		time_span_join(&load.span, segment->span);
	if (!choose_segments(&load, &wanted) || !divide(&load, wanted))
		return false;
	parallel_for(load.parts.len, load_part, &load);
	whole = &vec_last(&load.parts)->profile;
	vec_each (part, &load.parts)
		if (!part->is_loaded || (&part->profile != whole && !add_up(whole, &part->profile)))
			return false;
	if (!whole->trace.decoded.finished || whole->trace.decoded.segments != load.segments.len)
		return false;
	adopt(profile, whole, wanted < load.segments.len);
	return true;
}
