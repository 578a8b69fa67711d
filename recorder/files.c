#include "recorder/files.h"

#include <stdio.h>

#include "base/units.h"

/* However often a marker is hit, it should not bury us in files. */
#define ASKED_SWITCH_GAP_NS NS_PER_SECOND

/* The names sort by time, and never meet those of an earlier recording. */
static struct path dated_path(struct files *files)
{
	uint64_t ms = MAX(clock_ns(CLOCK_REALTIME) / NS_PER_MS, files->last_date_ms + 1);
	time_t seconds = (time_t)(ms / 1000);
	char date[32] = "";
	struct tm parts;

	files->last_date_ms = ms;
	if (gmtime_r(&seconds, &parts))
		strftime(date, sizeof(date), "%Y%m%d-%H%M%S", &parts);
	return path_printf("%s.%s.%03u", files->path, date, (unsigned)(ms % 1000));
}

static bool publish_dated(struct files *files, struct output *output, struct error *err)
{
	uint64_t most = files->options->max_files;
	char *path = strdup(output->path.text);

	if (!path || !vec_push(&files->dated, path)) {
		free(path);
		return fail_memory(err);
	}
	if (!output_publish(output, OUTPUT_KEEP_OLD, err))
		return false;
	if (most && files->dated.len > most) {
		unlink(*files->dated.at);
		free(*files->dated.at);
		vec_drop_front(&files->dated, 1);
	}
	return true;
}

int files_open(struct files *files, struct error *err)
{
	const struct file_options *options = files->options;
	struct stat status;

	files->started_at = monotonic_ns();
	if (files_can_switch(options) &&
	    (streq(files->path, "-") ||
	     (stat(files->path, &status) == 0 && !S_ISREG(status.st_mode)))) {
		error_set(err, "'%s' is not a file, so there cannot be several", files->path);
		return -1;
	}
	if (!output_open(&files->output, options->rotates ? dated_path(files).text : files->path,
			 err))
		return -1;
	files->flight.length_ns = options->flight_ns;
	return options->flight_ns ? flight_add_piece(&files->flight, files->started_at,
						     (struct tally){ 0 }, err) :
				    files->output.draft.fd;
}

void files_close(struct files *files)
{
	draft_close(&files->output.draft);
	flight_free(&files->flight);
	vec_each (path, &files->dated)
		free(*path);
	vec_free(&files->dated);
}

bool files_publish(struct files *files, struct pipeline *pipeline, struct error *err)
{
	/* A disk that is full must show before an earlier trace is moved. */
	if (files->output.draft.is_pending && !pipeline_flush(pipeline, err))
		return false;
	if (files->options->rotates)
		return publish_dated(files, &files->output, err);
	return files->options->flight_ns || output_publish(&files->output, OUTPUT_KEEP_OLD, err);
}

static bool is_written(const struct files *files, struct error *err)
{
	return draft_is_written(&files->output.draft) || fail_errno(err, "cannot write the trace");
}

static bool rotate(struct files *files, struct pipeline *pipeline, uint64_t now, struct error *err)
{
	struct output next;
	struct stat status;

	if (!output_open(&next, dated_path(files).text, err) ||
	    !pipeline_cut(pipeline, next.draft.fd, CUT_BETWEEN_RUNS, err) ||
	    !is_written(files, err)) {
		draft_close(&next.draft);
		return false;
	}
	if (fstat(files->output.draft.fd, &status) == 0)
		files->finished_bytes += status.st_size;
	draft_close(&files->output.draft);
	files->output = next;
	files->started_at = now;
	return publish_dated(files, &files->output, err);
}

/* A failure costs this file, and not the recording. */
static void write_snapshot(struct files *files, struct pipeline *pipeline, uint64_t now)
{
	struct tally tally = pipeline_tally(pipeline);
	struct output output;
	struct error err;

	if (output_open(&output, dated_path(files).text, &err) &&
	    flight_write(&files->flight, output.draft.fd, now, &tally, &err) &&
	    publish_dated(files, &output, &err))
		tell_note(files->listener, "the last %s are in %s",
			  say_duration((double)(now - files->flight.pieces.at->start)).text,
			  output.path.text);
	else
		tell_warning(files->listener, "%s", err.text);
	draft_close(&output.draft);
}

bool files_tend(struct files *files, struct pipeline *pipeline, bool is_asked, struct error *err)
{
	const struct file_options *options = files->options;
	uint64_t now = monotonic_ns();
	bool is_due, is_large = false;

	files->is_switch_wanted |= is_asked | pipeline_take_switch_request(pipeline);
	is_due = files->is_switch_wanted && (is_asked || !files->switched_at ||
					     now - files->switched_at >= ASKED_SWITCH_GAP_NS);
	if (is_due) {
		files->is_switch_wanted = false;
		files->switched_at = now;
	}
	if (options->flight_ns) {
		if (!flight_tend(&files->flight, pipeline, now, is_due, err))
			return false;
		if (is_due)
			write_snapshot(files, pipeline, now);
	}
	if (!options->rotates)
		return true;
	if (options->switch_size && !pipeline_nears(pipeline, options->switch_size, &is_large, err))
		return false;
	is_due |= is_large || (options->switch_ns && now - files->started_at >= options->switch_ns);
	return !is_due || rotate(files, pipeline, now, err);
}

bool files_are_whole(const struct files *files)
{
	return !files->finished_bytes && !files->flight.has_forgotten;
}

bool files_finish(struct files *files, struct pipeline *pipeline, struct tally *tally,
		  struct error *err)
{
	if (!pipeline_finish(pipeline, err) || !is_written(files, err))
		return false;
	*tally = pipeline_tally(pipeline);
	tally->bytes += files->finished_bytes;
	if (files->options->rotates)
		tally->files = files->dated.len;
	return !files->options->flight_ns ||
	       (flight_write(&files->flight, files->output.draft.fd, 0, tally, err) &&
		output_publish(&files->output, OUTPUT_KEEP_OLD, err));
}
