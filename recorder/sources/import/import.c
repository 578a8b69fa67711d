/*
 * perf writes each CPU's buffer in turn, so its records are out of order, by an amount that the
 * file does not vouch for. A first pass notes the earliest time in each batch of records. The
 * second then knows what can no longer be overtaken, and holds only the rest.
 */
#include "recorder/sources/import/import.h"

#include <errno.h>
#include <fcntl.h>

#include "base/units.h"
#include "recorder/sources/import/converter.h"
#include "recorder/sources/import/definitions.h"

#define BATCH_RECORDS 64
#define PROGRESS_NS (200 * NS_PER_MS)

/* 'perf record --threads' leaves a file for each of its threads, beside the one with the header. */
struct perf_data_file {
	int fd;
	struct range data;
	struct perf_stream stream;
	VEC(uint64_t) horizons; /* the earliest time in each batch, then also in all later ones */
	uint64_t count;		/* of the records that this pass has placed in time */
	uint64_t time;		/* of the last of them */
};

struct importer {
	const struct import_job *job;
	VEC(struct perf_data_file) files;
	struct perf_header header;
	struct pipeline *pipeline;
	struct converter converter;
	struct time_span span;
	uint64_t size, told_at;
	bool has_aux_data;
};

typedef bool record_visitor(struct importer *importer, struct perf_data_file *file,
			    struct perf_record record, struct error *err);

static void importer_free(struct importer *importer)
{
	tell_progress_done(importer->job->listener);
	pipeline_free(importer->pipeline);
	converter_close(&importer->converter);
	perf_header_free(&importer->header);
	vec_each (file, &importer->files) {
		perf_stream_free(&file->stream);
		vec_free(&file->horizons);
		close_fd(&file->fd);
	}
	vec_free(&importer->files);
}

/* With errno set on failure. */
static bool add_file(struct importer *importer, const char *name)
{
	AUTO_CLOSE int fd =
		*name ? open_regular(
				path_printf("%s/%s", path_of_fd(importer->job->from).text, name)
					.text) :
			fcntl(importer->job->from, F_DUPFD_CLOEXEC, 0);
	struct stat status;

	if (fd < 0 || fstat(fd, &status) != 0 ||
	    !vec_push(&importer->files,
		      (struct perf_data_file){ .fd = fd,
					       .data = { .start = 0, .end = status.st_size } }))
		return false;
	take_fd(&fd);
	importer->size += status.st_size;
	return true;
}

static bool open_files(struct importer *importer, struct error *err)
{
	struct stat status;
	bool is_directory = fstat(importer->job->from, &status) == 0 && S_ISDIR(status.st_mode);

	if (!add_file(importer, is_directory ? "data" : ""))
		return fail_errno(err, "cannot read");
	while (is_directory &&
	       add_file(importer, path_printf("data.%zu", importer->files.len - 1).text))
		continue;
	if (is_directory && errno != ENOENT)
		return fail_errno(err, "cannot read data.%zu", importer->files.len - 1);
	if (!perf_header_read(&importer->header, importer->files.at[0].fd, err))
		return false;
	importer->files.at[0].data = importer->header.data;
	return true;
}

static void start_pass(struct importer *importer)
{
	vec_each (file, &importer->files) {
		perf_stream_free(&file->stream);
		file->stream = (struct perf_stream){ .fd = file->fd,
						     .is_swapped = importer->header.is_swapped,
						     .unread = file->data };
		file->count = file->time = 0;
	}
}

static void show_progress(struct importer *importer, const char *verb)
{
	uint64_t now = monotonic_ns(), done = 0;

	if (now - importer->told_at < PROGRESS_NS)
		return;
	importer->told_at = now;
	vec_each (file, &importer->files)
		done += file->stream.offset;
	tell_progress(importer->job->listener, "%s %s: %s of %s", verb, importer->job->name,
		      say_size(done).text, say_size(importer->size).text);
}

static bool read_batch(struct importer *importer, struct perf_data_file *file,
		       record_visitor *visit, struct error *err)
{
	for (uint64_t end = file->count + BATCH_RECORDS; file->count < end;) {
		struct perf_record record;

		if (!perf_stream_next(&file->stream, &record, err))
			return false;
		if (file->stream.has_ended)
			return true;
		if (!visit(importer, file, record, err))
			return false;
	}
	return true;
}

/*
 * A record with no time stays behind the one before it. False for one that perf synthesized, with
 * the time 0, to say how things stood at the start: that may be anywhere in the file.
 */
static bool place_in_time(struct perf_data_file *file, struct timed_record *timed)
{
	if (timed->has_time && !timed->time && timed->record.type != PERF_RECORD_SAMPLE)
		return false;
	timed->time = file->time = timed->time ?: file->time;
	file->count++;
	return true;
}

static bool scan_record(struct importer *importer, struct perf_data_file *file,
			struct perf_record record, struct error *err)
{
	struct converter *converter = &importer->converter;
	size_t batch = importer->files.len == 1 ? file->horizons.len : 0;
	struct timed_record timed;

	importer->has_aux_data |= record.type == PERF_OWN_AUX_DATA;
	if (!converter_wants(record.type))
		return perf_header_add(&importer->header, record) || fail_memory(err);
	if (!decode_record(&importer->header, record, &timed))
		return true;
	if (!converter_scan(converter, &timed) ||
	    !deferred_scan(&converter->deferred, &importer->header, &timed, batch,
			   converter->decoded))
		return fail_memory(err);
	if (decode_is_off_cpu_sum(&timed))
		return true;
	if (!place_in_time(file, &timed))
		return converter_hold(&importer->converter, &timed, err);
	*vec_last(&file->horizons) = MIN(*vec_last(&file->horizons), timed.time);
	if (timed.time)
		time_span_join(&importer->span,
			       (struct time_span){ .first = timed.time, .last = timed.time });
	return true;
}

static bool scan(struct importer *importer, struct error *err)
{
	start_pass(importer);
	vec_each (file, &importer->files) {
		while (!file->stream.has_ended) {
			if (!vec_push(&file->horizons, UINT64_MAX))
				return fail_memory(err);
			if (!read_batch(importer, file, scan_record, err))
				return false;
			show_progress(importer, "scanning");
		}
		for (uint64_t *at = vec_last(&file->horizons); at > file->horizons.at; at--)
			at[-1] = MIN(at[-1], at[0]);
	}
	deferred_end_scan(&importer->converter.deferred);
	importer->converter.start = importer->span.first ?: 1;
	importer->converter.watches_cpus = true;
	vec_each (event, &importer->header.events)
		importer->converter.watches_cpus &= !(*event)->attr.enable_on_exec;
	if (!importer->header.events.len)
		return fail(err, "it ends before it describes any event");
	return !importer->header.is_directory || importer->files.len > 1 || importer->span.first ||
	       fail(err, "its samples are in the files beside it; name their directory");
}

static bool hold_record(struct importer *importer, struct perf_data_file *file,
			struct perf_record record, struct error *err)
{
	struct timed_record timed;

	if (!converter_wants(record.type))
		return true;
	if (!decode_record(&importer->header, record, &timed)) {
		importer->converter.malformed++;
		return true;
	}
	if (!deferred_keep(&importer->converter.deferred, &timed))
		return fail_memory(err);
	return decode_is_off_cpu_sum(&timed) || !place_in_time(file, &timed) ||
	       converter_hold(&importer->converter, &timed, err);
}

/* No record that is yet to be read from the file is earlier. */
static uint64_t horizon_of(const struct perf_data_file *file)
{
	return file->horizons.at[MIN(file->count / BATCH_RECORDS, file->horizons.len - 1)];
}

static bool replay(struct importer *importer, struct error *err)
{
	start_pass(importer);
	for (;;) {
		struct perf_data_file *next = NULL;

		vec_each (file, &importer->files)
			if (!file->stream.has_ended &&
			    (!next || horizon_of(file) < horizon_of(next)))
				next = file;
		if (!next)
			return converter_release(&importer->converter, UINT64_MAX, err);
		if (!converter_release(&importer->converter, horizon_of(next), err) ||
		    !read_batch(importer, next, hold_record, err))
			return false;
		show_progress(importer, "converting");
	}
}

/* Empty if the recording is all there. */
static struct path describe_end(const struct importer *importer)
{
	if (importer->header.is_unclosed)
		return path_printf(
			"perf did not close this recording (it was killed, or still runs), "
			"so its end and its list of build-ids are missing");
	if (importer->header.is_cut_short)
		return path_printf(
			"perf.data is cut short, and was read as far as it goes; its list "
			"of build-ids may be missing");
	vec_each (file, &importer->files)
		if (file->stream.flaw)
			return path_printf("perf.data was read only up to byte %s, as %s",
					   say_count(file->stream.offset).text, file->stream.flaw);
	return (struct path){ .text = "" };
}

static bool finish(struct importer *importer, struct error *err)
{
	struct record end = { .type = RECORD_RUN_END,
			      .time = MAX(importer->span.last, importer->converter.start) };
	struct pipeline *pipeline = importer->pipeline;
	struct path flaw = describe_end(importer);

	if (!converter_finish(&importer->converter, end.time, err) ||
	    !converter_write_caveats(&importer->converter, err) ||
	    (importer->has_aux_data &&
	     !pipeline_caveat(pipeline, "",
			      "the hardware trace in perf.data is not decoded; 'perf inject "
			      "--itrace' turns it into samples",
			      err)))
		return false;
	if (flaw.text[0])
		return pipeline_caveat(pipeline, "", flaw.text, err) &&
		       sink_flush(&pipeline->sink, true, err);
	return pipeline_record(pipeline, &end, err) && sink_finish(&pipeline->sink, true, err);
}

bool import_perf_data(struct import_job *job, struct error *err)
{
	AUTO(importer_free) struct importer importer = { .job = job };
	struct record start = { .type = RECORD_RUN_START };

	importer.told_at = monotonic_ns();
	if (!open_files(&importer, err))
		return false;
	importer.pipeline = pipeline_new(job->to);
	if (!importer.pipeline)
		return fail_memory(err);
	if (!converter_open(&importer.converter, &importer.header, importer.pipeline, job, err) ||
	    !scan(&importer, err))
		return false;
	start.time = importer.converter.start;
	if (!definitions_write(&importer.header, importer.pipeline, err) ||
	    !pipeline_record(importer.pipeline, &start, err) || !replay(&importer, err) ||
	    !finish(&importer, err))
		return false;
	job->size = importer.size;
	job->malformed = importer.converter.malformed;
	return true;
}
