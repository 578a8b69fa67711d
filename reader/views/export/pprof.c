/* pprof's profile.proto, gzipped. A message's fields may come in any order, and lists in pieces. */
#include <libdeflate.h>

#include "base/memstream.h"
#include "reader/profile/estimates.h"
#include "reader/profile/gaps.h"
#include "reader/profile/keys.h"
#include "reader/views/export/export.h"

#define GZIP_LEVEL 6
#define PAGE_MASK UINT64_C(0xfff)

/* clang-format off */
enum { PROFILE_SAMPLE_TYPE = 1, PROFILE_SAMPLE, PROFILE_MAPPING, PROFILE_LOCATION, PROFILE_FUNCTION,
       PROFILE_STRING, PROFILE_TIME = 9, PROFILE_DURATION, PROFILE_PERIOD_TYPE, PROFILE_PERIOD,
       PROFILE_COMMENT, PROFILE_DEFAULT_TYPE };
enum { VALUE_TYPE = 1, VALUE_UNIT };
enum { SAMPLE_LOCATIONS = 1, SAMPLE_VALUES, SAMPLE_LABEL };
enum { LABEL_KEY = 1, LABEL_STRING, LABEL_NUMBER };
enum { MAPPING_ID = 1, MAPPING_START, MAPPING_LIMIT, MAPPING_OFFSET, MAPPING_FILE, MAPPING_BUILD_ID,
       MAPPING_HAS_FUNCTIONS, MAPPING_HAS_FILES, MAPPING_HAS_LINES, MAPPING_HAS_INLINES };
enum { LOCATION_ID = 1, LOCATION_MAPPING, LOCATION_ADDRESS, LOCATION_LINE };
enum { LINE_FUNCTION = 1, LINE_NUMBER };
enum { FUNCTION_ID = 1, FUNCTION_NAME, FUNCTION_SYSTEM_NAME, FUNCTION_FILE };
/* clang-format on */

/* One of the values that each sample has. */
struct pprof_column {
	const struct trace_event *event;
	const char *name;
	bool is_count; /* of samples or allocations, and not their weight */
};

struct pprof {
	const struct export_job *job;
	struct buffer out, message, part;
	struct memstream printable;
	struct pool strings;
	struct map string_numbers, functions; /* each to a number plus 1 */
	VEC(struct pprof_column) columns;
	struct pprof_column first; /* the one that pprof shows by default */
};

static void pprof_free(struct pprof *pprof)
{
	buffer_free(&pprof->out);
	buffer_free(&pprof->message);
	buffer_free(&pprof->part);
	memstream_free(&pprof->printable);
	pool_free(&pprof->strings);
	map_free(&pprof->string_numbers);
	map_free(&pprof->functions);
	vec_free(&pprof->columns);
}

static void put_number(struct buffer *to, unsigned field, uint64_t value)
{
	buffer_uint(to, field << 3);
	buffer_uint(to, value);
}

/* Leaves `from` empty. */
static void put_nested(struct buffer *to, unsigned field, struct buffer *from)
{
	buffer_uint(to, field << 3 | 2);
	buffer_nest(to, from);
	from->len = 0;
}

/* The format's strings must be UTF-8, and pprof prints them as they are. */
static void put_text(struct pprof *pprof, const char *text)
{
	text = memstream_printable(&pprof->printable, text);
	pprof->out.failed |= !text;
	buffer_uint(&pprof->out, PROFILE_STRING << 3 | 2);
	buffer_string(&pprof->out, text);
}

static uint64_t string_number(struct pprof *pprof, const char *text)
{
	uintptr_t key = (uintptr_t)pool_string(&pprof->strings, text);
	uint64_t number = map_get(&pprof->string_numbers, key, 0);

	if (number)
		return number - 1;
	number = pprof->string_numbers.len;
	put_text(pprof, text);
	pprof->out.failed |= !key || !map_put(&pprof->string_numbers, key, 0, number + 1);
	return number;
}

static void put_string(struct pprof *pprof, struct buffer *to, unsigned field, const char *text)
{
	put_number(to, field, string_number(pprof, text));
}

static const char *column_unit(const struct pprof_column *column)
{
	if (column->is_count)
		return "count";
	if (event_is_heap(column->event))
		return "bytes";
	return column->event->record.unit == UNIT_NS ? "nanoseconds" : "count";
}

static uint64_t column_value(const struct pprof_column *column, struct cost cost)
{
	if (!column->is_count)
		return cost.weight;
	return event_is_heap(column->event) ? cost_calls(cost) : cost.samples;
}

static void put_type(struct pprof *pprof, unsigned field, const char *name, const char *unit)
{
	put_string(pprof, &pprof->message, VALUE_TYPE, name);
	put_string(pprof, &pprof->message, VALUE_UNIT, unit);
	put_nested(&pprof->out, field, &pprof->message);
}

static void put_comment(void *context, const char *text)
{
	struct pprof *pprof = context;

	put_string(pprof, &pprof->out, PROFILE_COMMENT, text);
}

static void put_head(struct pprof *pprof)
{
	const struct pprof_column *first = &pprof->first;
	const struct trace *trace = &pprof->job->profile->trace;

	string_number(pprof, "");
	vec_each (column, &pprof->columns)
		put_type(pprof, PROFILE_SAMPLE_TYPE, column->name, column_unit(column));
	put_string(pprof, &pprof->out, PROFILE_DEFAULT_TYPE, first->name);
	put_type(pprof, PROFILE_PERIOD_TYPE, event_is_heap(first->event) ? "space" : first->name,
		 column_unit(first));
	put_number(&pprof->out, PROFILE_PERIOD, first->event->record.period);
	if (trace->clock.realtime_ns)
		put_number(&pprof->out, PROFILE_TIME, trace_realtime(trace, trace->span.first));
	put_number(&pprof->out, PROFILE_DURATION, trace_duration(trace));
	profile_tell_gaps(pprof->job->profile, pprof->job->gaps_of,
			  &(struct listener){ .warning = put_comment, .context = pprof });
}

static uint64_t function_id(struct pprof *pprof, const struct inline_frame *frame)
{
	const char *file = frame->place.file, *linked = frame->place.function;
	uint64_t file_number = string_number(pprof, file);
	uint64_t id = map_get(&pprof->functions, frame->function->index, file_number);
	AUTO(buffer_free) struct buffer message = {};

	if (id)
		return id;
	id = pprof->functions.len + 1;
	put_number(&message, FUNCTION_ID, id);
	put_string(pprof, &message, FUNCTION_NAME, frame->function->label);
	/* Where both names are equal, pprof takes <locals> for a template's arguments, and drops
	 * it. */
	if (!dso_is_script(frame->function->dso))
		put_string(pprof, &message, FUNCTION_SYSTEM_NAME, linked);
	put_number(&message, FUNCTION_FILE, file_number);
	put_nested(&pprof->out, PROFILE_FUNCTION, &message);
	pprof->out.failed |= !map_put(&pprof->functions, frame->function->index, file_number, id);
	return id;
}

/* The inline frames are outermost first, and pprof's lines innermost first. */
static void put_lines(struct pprof *pprof, const struct inline_frame *frames, size_t count)
{
	while (count--) {
		put_number(&pprof->part, LINE_FUNCTION, function_id(pprof, &frames[count]));
		put_number(&pprof->part, LINE_NUMBER, frames[count].place.line);
		put_nested(&pprof->message, LOCATION_LINE, &pprof->part);
	}
	put_nested(&pprof->out, PROFILE_LOCATION, &pprof->message);
}

static void put_location(struct pprof *pprof, uint32_t index, uint64_t mapping)
{
	const struct profile *profile = pprof->job->profile;
	const struct site *site = &profile->sites.at[index];

	put_number(&pprof->message, LOCATION_ID, index + 1);
	put_number(&pprof->message, LOCATION_MAPPING, mapping);
	put_number(&pprof->message, LOCATION_ADDRESS, site_address(site));
	put_lines(pprof, &profile->frames.at[site->first_frame], site->frame_count);
}

/*
 * Addresses are the binary's own. Every mapping claims to have all its names, or pprof would take
 * those that we refused from whatever is at the path now.
 */
static void put_binary(struct pprof *pprof, const struct binary *binary, uint64_t id)
{
	const struct profile *profile = pprof->job->profile;
	struct range range = { .start = UINT64_MAX };
	uint64_t offset = 0;

	vec_each (index, &binary->sites) {
		const struct site *site = &profile->sites.at[*index];
		uint64_t address = site_address(site);

		if (address < range.start)
			offset = site->offset;
		range = (struct range){ .start = MIN(range.start, address),
					.end = MAX(range.end, address + 1) };
		put_location(pprof, *index, id);
		if (site->outer_part)
			put_location(pprof, site->outer_part, id);
	}
	put_number(&pprof->message, MAPPING_ID, id);
	put_number(&pprof->message, MAPPING_START, range.start & ~PAGE_MASK);
	put_number(&pprof->message, MAPPING_LIMIT, range.end);
	put_number(&pprof->message, MAPPING_OFFSET, offset & ~PAGE_MASK);
	put_string(pprof, &pprof->message, MAPPING_FILE, binary->record.path);
	put_string(pprof, &pprof->message, MAPPING_BUILD_ID,
		   cookie_hex(&binary->record.identity.cookies.build_id).text);
	for (unsigned field = MAPPING_HAS_FUNCTIONS; field <= MAPPING_HAS_INLINES; field++)
		put_number(&pprof->message, field, 1);
	put_nested(&pprof->out, PROFILE_MAPPING, &pprof->message);
}

static void put_label(struct pprof *pprof, const char *key, const char *text, uint64_t number)
{
	put_string(pprof, &pprof->part, LABEL_KEY, key);
	if (text)
		put_string(pprof, &pprof->part, LABEL_STRING, text);
	else
		put_number(&pprof->part, LABEL_NUMBER, number);
	put_nested(&pprof->message, SAMPLE_LABEL, &pprof->part);
}

static void put_sample(struct pprof *pprof, const struct bucket *bucket, uint64_t cut_id)
{
	const struct profile *profile = pprof->job->profile;
	const struct context *context = &profile->contexts.at[bucket->context];
	bool is_wanted = false;

	vec_each (column, &pprof->columns)
		is_wanted |= bucket_is_of(profile, bucket, column->event);
	if (!is_wanted)
		return;
	for (uint32_t node = bucket->node; node != NO_NODE; node = profile->nodes.at[node].parent)
		buffer_uint(&pprof->part, profile->nodes.at[node].site + 1);
	if (bucket_is_cut(profile, bucket))
		buffer_uint(&pprof->part, cut_id);
	put_nested(&pprof->message, SAMPLE_LOCATIONS, &pprof->part);
	vec_each (column, &pprof->columns)
		buffer_uint(&pprof->part, bucket_is_of(profile, bucket, column->event) ?
						  column_value(column, bucket->cost) :
						  0);
	put_nested(&pprof->message, SAMPLE_VALUES, &pprof->part);
	put_label(pprof, "comm", context->thread.comm, 0);
	if (*context->thread.command)
		put_label(pprof, "command", context->thread.command, 0);
	if (context->waker)
		put_label(pprof, "waker", context_key_text(profile, SORT_WAKER, context), 0);
	if (context->lock)
		put_label(pprof, "lock", context_key_text(profile, SORT_LOCK, context), 0);
	put_label(pprof, "pid", NULL, context->thread.pid);
	put_label(pprof, "tid", NULL, context->thread.tid);
	if (context_sampler(context))
		put_label(pprof, "sampler", sampler_name(context_sampler(context)), 0);
	if (*context->host)
		put_label(pprof, "host", context->host, 0);
	put_nested(&pprof->out, PROFILE_SAMPLE, &pprof->message);
}

static bool add_column(struct pprof *pprof, const struct trace_event *event, const char *name,
		       bool is_count)
{
	return vec_push(
		&pprof->columns,
		(struct pprof_column){ .event = event, .name = name, .is_count = is_count });
}

/* Stores know CPU time as "cpu". */
static bool add_event(struct pprof *pprof, const struct trace_event *event)
{
	return add_column(pprof, event,
			  streq(event->record.name, "cpu-clock") ? "cpu" : event->record.name,
			  false);
}

static bool add_events(struct pprof *pprof)
{
	const struct export_job *job = pprof->job;
	const struct trace *trace = &job->profile->trace;

	if (event_is_heap(job->event))
		return true;
	if (!add_column(pprof, job->event, "samples", true) || !add_event(pprof, job->event))
		return false;
	pprof->first = *vec_last(&pprof->columns);
	if (job->is_event_chosen)
		return true;
	vec_each (event, &trace->events)
		if (event != job->event && event->cost.samples && !event_is_heap(event) &&
		    !add_event(pprof, event))
			return false;
	return !event_has_intervals(&trace->wall) || add_event(pprof, &trace->wall);
}

/*
 * As in Go's heap profiles, all types are there whichever was asked for, and what is in use comes
 * first. But a program that freed everything should not open as one that has no heap.
 */
static bool add_heap(struct pprof *pprof)
{
	static const struct {
		enum heap_event event;
		const char *objects, *space;
	} types[] = {
		{ .event = HEAP_EVENT_ALLOC, .objects = "alloc_objects", .space = "alloc_space" },
		{ .event = HEAP_EVENT_LEAK, .objects = "inuse_objects", .space = "inuse_space" },
		{ .event = HEAP_EVENT_PEAK, .objects = "peak_objects", .space = "peak_space" },
	};
	const struct export_job *job = pprof->job;
	const struct trace *trace = &job->profile->trace;
	const struct trace_event *leak = trace_heap_event(trace, HEAP_EVENT_LEAK);
	enum heap_event first = job->event->heap;

	if (!job->has_heap)
		return true;
	if (!job->is_event_chosen)
		first = leak && leak->cost.weight ? HEAP_EVENT_LEAK : HEAP_EVENT_ALLOC;
	for (size_t i = 0; i < ARRAY_SIZE(types); i++) {
		const struct trace_event *event = trace_heap_event(trace, types[i].event);

		if (!event)
			continue;
		if (!add_column(pprof, event, types[i].objects, true) ||
		    !add_column(pprof, event, types[i].space, false))
			return false;
		if (event->heap == first || !pprof->first.event)
			pprof->first = *vec_last(&pprof->columns);
	}
	return true;
}

static bool write_gzip(const struct buffer *data, FILE *out)
{
	struct libdeflate_compressor *gzip = libdeflate_alloc_compressor(GZIP_LEVEL);
	size_t room = gzip ? libdeflate_gzip_compress_bound(gzip, data->len) : 0;
	AUTO_FREE void *packed = room ? malloc(room) : NULL;

	if (packed)
		fwrite(packed, 1, libdeflate_gzip_compress(gzip, data->at, data->len, packed, room),
		       out);
	libdeflate_free_compressor(gzip);
	return packed;
}

bool export_pprof(const struct export_job *job, struct error *err)
{
	AUTO(pprof_free) struct pprof pprof = { .job = job };
	const struct profile *profile = job->profile;
	uint64_t cut_id = profile->sites.len + 1, mappings = 0;

	if (!add_events(&pprof) || !add_heap(&pprof))
		return fail_memory(err);
	put_head(&pprof);
	vec_each (binary, &profile->trace.binaries)
		if ((*binary)->sites.len)
			put_binary(&pprof, *binary, ++mappings);
	put_number(&pprof.message, LOCATION_ID, cut_id);
	put_lines(&pprof, &profile->cut, 1);
	vec_each (bucket, &profile->buckets)
		put_sample(&pprof, bucket, cut_id);
	return (!pprof.out.failed && write_gzip(&pprof.out, job->out)) || fail_memory(err);
}
