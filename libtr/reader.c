#include "libtr/reader.h"

#include "app/perf_data.h"
#include "reader/profile/gaps.h"
#include "reader/profile/naming.h"

static void pass_warning(void *context, const char *text)
{
	struct tr_reader *reader = context;

	if (!reader->options.warning)
		return;
	pthread_mutex_lock(&reader->warning_lock);
	reader->options.warning(reader->options.context, text);
	pthread_mutex_unlock(&reader->warning_lock);
}

static bool keep_places(struct tr_reader *reader)
{
	struct resolve_options *resolve = &reader->read_options.resolve;

	for (const char *const *each = reader->options.search; each && *each; each++) {
		const char *copy = arena_string(&reader->arena, *each);

		if (!copy || !vec_push(&resolve->search, copy))
			return false;
	}
	if (!reader->options.sysroot)
		return true;
	resolve->sysroot = arena_string(&reader->arena, reader->options.sysroot);
	return resolve->sysroot;
}

static bool make_frames(struct tr_reader *reader)
{
	struct profile *profile = &reader->profile;
	struct tr_frame *next = calloc(profile->frames.len + 1, sizeof(*next));

	reader->frames = next;
	if (!next)
		return false;
	vec_each (frame, &profile->frames) {
		const struct site *site = &profile->sites.at[frame->site];
		const struct object_record *binary = &site->binary->record;
		const char *build_id =
			pool_string(&profile->trace.strings,
				    cookie_hex(&binary->identity.cookies.build_id).text);

		if (!build_id)
			return false;
		*next++ = (struct tr_frame){
			.address = site_address(site),
			.flags = (frame->is_inlined ? TR_FRAME_INLINED : 0) |
				 (frame->function->is_unnamed ? TR_FRAME_UNNAMED : 0),
			.line = frame->place.line,
			.function = frame->function->name,
			.symbol = frame->place.function,
			.file = frame->place.file,
			.binary = binary->path,
			.build_id = build_id,
		};
	}
	return true;
}

static struct tr_summary summarize(const struct trace *trace)
{
	struct trace_totals totals = trace_totals(trace);

	return (struct tr_summary){
		.samples = totals.samples,
		.marks = totals.marks,
		.lost = totals.lost,
		.cut_stacks = totals.cut,
		.first_ns = trace->span.first,
		.last_ns = trace->span.last,
		.epoch_ns = trace->clock.realtime_ns ? trace_realtime(trace, 0) : 0,
		.complete = trace_is_complete(trace),
	};
}

static bool load(struct tr_reader *reader, const char *path,
		 const struct tr_reader_options *options, struct error *err)
{
	struct profile *profile = &reader->profile;

	pthread_mutex_init(&reader->warning_lock, NULL);
	reader->listener = (struct listener){ .warning = pass_warning, .context = reader };
	reader->read_options.convert = perf_data_convert;
	if (!path)
		return fail(err, "the path of the trace is NULL");
	if (!take_sized(&reader->options, sizeof(reader->options),
			SIZE_THROUGH(struct tr_reader_options, sysroot), options, err))
		return false;
	reader->read_options.shows_interpreter = reader->options.flags & TR_READ_INTERPRETER;
	path = arena_string(&reader->arena, path);
	if (!path || !keep_places(reader))
		return fail_memory(err);
	if (!profile_load(profile, path, &reader->read_options, &reader->listener, err) ||
	    !profile_name(profile, NAMING_LINES, err))
		return false;
	profile_tell_gaps(profile, NULL, &reader->listener);
	reader->summary = summarize(&profile->trace);
	return make_frames(reader) || fail_memory(err);
}

struct tr_reader *tr_reader_open(const char *path, const struct tr_reader_options *options,
				 struct tr_error *error)
{
	struct tr_reader *reader = calloc(1, sizeof(*reader));
	struct error err;

	if (reader ? load(reader, path, options, &err) : fail_memory(&err))
		return reader;
	give_error(error, &err);
	tr_reader_close(reader);
	return NULL;
}

void tr_reader_close(struct tr_reader *reader)
{
	if (!reader)
		return;
	profile_free(&reader->profile);
	vec_free(&reader->read_options.resolve.search);
	arena_free(&reader->arena);
	pthread_mutex_destroy(&reader->warning_lock);
	free(reader->frames);
	free(reader);
}

const struct tr_summary *tr_reader_summary(const struct tr_reader *reader)
{
	return &reader->summary;
}
