/* pprof's profile.proto, gzipped. A message's fields may come in any order, and lists in pieces. */
#include <libdeflate.h>

#include "base/memstream.h"
#include "reader/profile/gaps.h"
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

struct pprof {
	const struct export_job *job;
	struct buffer out, message, part;
	struct memstream printable;
	struct pool strings;
	struct map string_numbers, functions; /* each to a number plus 1 */
	VEC(const struct trace_event *) events;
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
	vec_free(&pprof->events);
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

/* Stores know CPU time by this name. */
static const char *type_name(const struct trace_event *event)
{
	return streq(event->record.name, "cpu-clock") ? "cpu" : event->record.name;
}

static void put_type(struct pprof *pprof, unsigned field, const char *name, bool is_time)
{
	put_string(pprof, &pprof->message, VALUE_TYPE, name);
	put_string(pprof, &pprof->message, VALUE_UNIT, is_time ? "nanoseconds" : "count");
	put_nested(&pprof->out, field, &pprof->message);
}

static void put_comment(void *context, const char *text)
{
	struct pprof *pprof = context;

	put_string(pprof, &pprof->out, PROFILE_COMMENT, text);
}

static void put_head(struct pprof *pprof)
{
	const struct trace_event *first = pprof->job->event;
	const struct trace *trace = &pprof->job->profile->trace;

	string_number(pprof, "");
	put_type(pprof, PROFILE_SAMPLE_TYPE, "samples", false);
	vec_each (event, &pprof->events)
		put_type(pprof, PROFILE_SAMPLE_TYPE, type_name(*event),
			 (*event)->record.unit == UNIT_NS);
	put_string(pprof, &pprof->out, PROFILE_DEFAULT_TYPE, type_name(first));
	put_type(pprof, PROFILE_PERIOD_TYPE, type_name(first), first->record.unit == UNIT_NS);
	put_number(&pprof->out, PROFILE_PERIOD, first->record.period);
	if (trace->clock.realtime_ns)
		put_number(&pprof->out, PROFILE_TIME, trace_realtime(trace, trace->span.first));
	put_number(&pprof->out, PROFILE_DURATION, trace_duration(trace));
	profile_tell_gaps(pprof->job->profile, first,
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
		put_number(&pprof->message, LOCATION_ID, *index + 1);
		put_number(&pprof->message, LOCATION_MAPPING, id);
		put_number(&pprof->message, LOCATION_ADDRESS, address);
		put_lines(pprof, &profile->frames.at[site->first_frame], site->frame_count);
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

	vec_each (event, &pprof->events)
		is_wanted |= bucket_is_of(profile, bucket, *event);
	if (!is_wanted)
		return;
	for (uint32_t node = bucket->node; node != NO_NODE; node = profile->nodes.at[node].parent)
		buffer_uint(&pprof->part, profile->nodes.at[node].site + 1);
	if (bucket_is_cut(profile, bucket))
		buffer_uint(&pprof->part, cut_id);
	put_nested(&pprof->message, SAMPLE_LOCATIONS, &pprof->part);
	buffer_uint(&pprof->part,
		    bucket_is_of(profile, bucket, pprof->job->event) ? bucket->cost.samples : 0);
	vec_each (event, &pprof->events)
		buffer_uint(&pprof->part,
			    bucket_is_of(profile, bucket, *event) ? bucket->cost.weight : 0);
	put_nested(&pprof->message, SAMPLE_VALUES, &pprof->part);
	put_label(pprof, "comm", context->thread.comm, 0);
	put_label(pprof, "pid", NULL, context->thread.pid);
	put_label(pprof, "tid", NULL, context->thread.tid);
	if (context_sampler(context))
		put_label(pprof, "sampler", sampler_name(context_sampler(context)), 0);
	if (*context->host)
		put_label(pprof, "host", context->host, 0);
	put_nested(&pprof->out, PROFILE_SAMPLE, &pprof->message);
}

static bool choose_events(struct pprof *pprof)
{
	const struct export_job *job = pprof->job;
	const struct trace *trace = &job->profile->trace;

	if (!vec_push(&pprof->events, job->event))
		return false;
	if (job->is_event_chosen)
		return true;
	vec_each (event, &trace->events)
		if (event != job->event && event->cost.samples && !vec_push(&pprof->events, event))
			return false;
	return !event_has_intervals(&trace->wall) || vec_push(&pprof->events, &trace->wall);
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

	if (!choose_events(&pprof))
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
