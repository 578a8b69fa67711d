#include "recorder/output/files.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>

#include "base/file_lock.h"
#include "base/units.h"
#include "dso/store/provenance.h"

/* However often a marker is hit, it should not bury us in files. */
#define ASKED_SWITCH_GAP_NS NS_PER_SECOND

/* The names sort by time, and never meet those of an earlier recording. */
static struct path dated_path(struct output_files *files)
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

static bool open_held(struct output *output, const char *path, struct error *err)
{
	struct stat status;

	if (!output_open(output, path, err))
		return false;
	if (fstat(output->draft.fd, &status) == 0 && S_ISREG(status.st_mode))
		file_lock(output->draft.fd);
	return true;
}

/* The command has run or is running, so its trace must go somewhere. */
static bool publish(const struct output_files *files, struct output *output,
		    enum output_policy policy, struct error *err)
{
	struct error cause;

	if (output_publish(output, policy, err))
		return true;
	if (errno != EBUSY)
		return false;
	cause = *err;
	if (!output_publish_aside(output, err))
		return false;
	tell_warning(files->listener, "%s, so this trace is %s", cause.text, output->path.text);
	return true;
}

static void *remove_when_synced(void *argument)
{
	const struct removal *removal = argument;

	(void)file_sync(removal->successor);
	unlink(removal->path);
	return NULL;
}

static void removal_end(struct removal *removal)
{
	close_fd(&removal->successor);
	free(removal->path);
	removal->path = NULL;
}

static void removal_await(struct removal *removal)
{
	if (!removal->path)
		return;
	pthread_join(removal->thread, NULL);
	removal_end(removal);
}

/* `finished` is the newest file that is whole. */
static void remove_surplus(struct output_files *files, int finished)
{
	struct removal *removal = &files->removal;
	uint64_t most = files->options->max_files;

	if (!most || files->dated.len <= most)
		return;
	removal_await(removal);
	removal->path = *files->dated.at;
	removal->successor = fcntl(finished, F_DUPFD_CLOEXEC, 0);
	vec_drop_front(&files->dated, 1);
	if (pthread_create(&removal->thread, NULL, remove_when_synced, removal) == 0)
		return;
	remove_when_synced(removal);
	removal_end(removal);
}

static bool publish_dated(struct output_files *files, struct output *output, struct error *err)
{
	char *path;

	if (!publish(files, output, OUTPUT_GROWING, err))
		return false;
	path = strdup(output->path.text);
	if (path && vec_push(&files->dated, path))
		return true;
	free(path);
	return fail_memory(err);
}

int files_open(struct output_files *files, struct error *err)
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
	if (!open_held(&files->output, options->rotates ? dated_path(files).text : files->path,
		       err))
		return -1;
	/* Once the command runs, a wait for the disk would cost samples. */
	output_sync_earlier(&files->output);
	files->flight.length_ns = options->flight_ns;
	return options->flight_ns ? flight_add_piece(&files->flight, files->started_at,
						     (struct record_totals){}, err) :
				    files->output.draft.fd;
}

/* Whether the trace is about to have that size. It may flush to find out. */
static bool nears(struct sink *sink, uint64_t size, bool *is_near, struct error *err)
{
	/* For the names and hashes that are still to come, and the end of the trace. */
	uint64_t reserve = MIN(KIB + size / 64, 64 * KIB);

	*is_near = writer_size(sink->writer) + writer_waiting(sink->writer) + reserve >= size;
	if (*is_near && !sink_flush(sink, true, err))
		return false;
	*is_near &= writer_size(sink->writer) + 2 * reserve >= size;
	return true;
}

static bool check_limit(void *output, struct error *err)
{
	struct output_files *files = output;

	return nears(files->sink, files->options->max_size, &files->sink->is_full, err);
}

void files_attach(struct output_files *files, struct sink *sink)
{
	files->sink = sink;
	sink->output = files;
	sink->on_growth = files->options->max_size ? check_limit : NULL;
}

void files_close(struct output_files *files)
{
	removal_await(&files->removal);
	if (files->has_handle)
		close_fd(&files->handle);
	draft_close(&files->output.draft);
	flight_free(&files->flight);
	vec_each (path, &files->dated)
		free(*path);
	vec_free(&files->dated);
}

bool files_publish(struct output_files *files, struct error *err)
{
	struct output *output = &files->output;
	struct draft *draft = &output->draft;

	if (!draft->is_pending)
		return true;
	/* A disk that is full must show before an earlier trace is moved. */
	if (!sink_flush(files->sink, false, err))
		return false;
	if (files->options->rotates)
		return publish_dated(files, output, err);
	if (files->options->flight_ns)
		return true;
	if (!draft_prepare(draft))
		return fail_errno(err, "cannot write %s", files->path);
	files->handle = openat(draft->parent, draft->temporary.text, O_PATH | O_CLOEXEC);
	files->has_handle = true;
	return publish(files, output, OUTPUT_GROWING, err);
}

/* The lock would outlive our descriptor in a helper process, or in the shell that opened it. */
static bool complete(const struct output *output, struct error *err)
{
	if (!draft_is_written(&output->draft) ||
	    (output->has_displaced && !file_sync(output->draft.fd)))
		return fail_errno(err, "cannot write the trace");
	trace_mark_as_local(output->draft.fd);
	file_unlock(output->draft.fd);
	return true;
}

/* The run ends with the trace, and begins again in the next. */
static bool continue_in(struct sink *sink, int fd, struct error *err)
{
	struct record end = { .type = RECORD_RUN_END, .time = sink->time, .run = sink->run };
	struct record start = { .type = RECORD_RUN_START, .time = sink->time, .run = sink->run };

	return sink_record(sink, &end, err) && sink_finish(sink, true, err) &&
	       sink_restart(sink, fd, err) && sink_record(sink, &start, err) &&
	       writer_flush(sink->writer, err);
}

bool files_rotate(struct output_files *files, struct error *err)
{
	uint64_t now = monotonic_ns();
	struct output next;
	struct stat status;
	bool done;

	if (!open_held(&next, dated_path(files).text, err) ||
	    !continue_in(files->sink, next.draft.fd, err) || !complete(&files->output, err)) {
		draft_close(&next.draft);
		return false;
	}
	if (fstat(files->output.draft.fd, &status) == 0)
		files->finished_bytes += status.st_size;
	done = publish_dated(files, &next, err);
	remove_surplus(files, files->output.draft.fd);
	draft_close(&files->output.draft);
	files->output = next;
	files->started_at = now;
	return done;
}

/* A failure costs this file, and not the recording. */
static void write_snapshot(struct output_files *files, uint64_t now)
{
	struct record_totals totals = files->sink->totals;
	struct output output;
	struct error err;

	if (output_open(&output, dated_path(files).text, &err) &&
	    flight_write(&files->flight, output.draft.fd, now, &totals, &err) &&
	    publish_dated(files, &output, &err) && complete(&output, &err))
		tell_note(files->listener, "the last %s are in %s",
			  say_duration((double)(now - files->flight.pieces.at->start)).text,
			  output.path.text);
	else
		tell_warning(files->listener, "%s", err.text);
	remove_surplus(files, output.draft.fd);
	draft_close(&output.draft);
}

bool files_tend(struct output_files *files, bool is_asked, bool *must_rotate, struct error *err)
{
	const struct file_options *options = files->options;
	uint64_t now = monotonic_ns();
	bool is_due, is_large = false;

	files->is_switch_wanted |= is_asked | files->sink->wants_new_file;
	files->sink->wants_new_file = false;
	is_due = files->is_switch_wanted && (is_asked || !files->switched_at ||
					     now - files->switched_at >= ASKED_SWITCH_GAP_NS);
	if (is_due) {
		files->is_switch_wanted = false;
		files->switched_at = now;
	}
	if (options->flight_ns) {
		if (!flight_tend(&files->flight, files->sink, now, is_due, err))
			return false;
		if (is_due)
			write_snapshot(files, now);
	}
	/* A file must have room for more than the live blocks that it starts with. */
	if (options->switch_size &&
	    !nears(files->sink, MAX(options->switch_size, 2 * files->sink->restated_size),
		   &is_large, err))
		return false;
	is_due |= is_large || (options->switch_ns && now - files->started_at >= options->switch_ns);
	*must_rotate = options->rotates && is_due;
	return true;
}

bool files_are_whole(const struct output_files *files)
{
	return !files->finished_bytes && !files->flight.has_forgotten;
}

/* A command that cleans its directory takes the trace with it, but we have that open still. */
static bool write_again(struct output_files *files, struct error *err)
{
	struct output copy;
	int fd = files->output.draft.fd;
	bool done = open_held(&copy, files->path, err) &&
		    ((lseek(fd, 0, SEEK_SET) == 0 && copy_stream(fd, copy.draft.fd)) ||
		     fail_errno(err, "cannot write it again")) &&
		    publish(files, &copy, OUTPUT_KEEP_OLD, err);

	draft_close(&files->output.draft);
	files->output = copy;
	if (!done)
		return fail_within(err, "it was removed during the recording");
	tell_warning(files->listener, "%s was removed during the recording, and is written again",
		     files->path);
	return true;
}

static bool follow_trace(struct output_files *files, struct error *err)
{
	struct output *output = &files->output;
	struct path moved;

	if (!files->has_handle || file_is_at(output->draft.fd, AT_FDCWD, output->path.text))
		return true;
	moved = path_real(files->handle);
	if (!moved.text[0])
		return write_again(files, err);
	tell_warning(files->listener, "%s was moved during the recording, and is now %s",
		     output->path.text, moved.text);
	output->path = moved;
	return true;
}

bool files_finish(struct output_files *files, struct record_totals *totals, struct error *err)
{
	struct output *output = &files->output;

	if (!sink_finish(files->sink, true, err))
		return false;
	*totals = files->sink->totals;
	totals->bytes += files->finished_bytes;
	if (files->options->flight_ns &&
	    (!flight_write(&files->flight, output->draft.fd, 0, totals, err) ||
	     !publish(files, output, OUTPUT_KEEP_OLD, err)))
		return false;
	if (!follow_trace(files, err) || !complete(output, err))
		return false;
	if (files->options->rotates)
		totals->files = files->dated.len;
	else if (output->path.text[0])
		totals->path = output->path.text;
	return true;
}
