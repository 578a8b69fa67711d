#include "reader/views/check/check.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>

#include "base/io.h"
#include "base/output.h"
#include "base/text.h"
#include "base/units.h"
#include "format/index.h"
#include "reader/trace/bundle/pack.h"
#include "reader/trace/damage.h"
#include "reader/trace/rewrite.h"

/* Of the file itself; what it was made from may have had gaps. */
static bool trace_is_sound(const struct trace *trace)
{
	return trace->decoded.finished && !trace->damaged;
}

struct verifier {
	struct trace *trace;
	struct chunk_header chunk;
	bool has_stray_time; /* in that chunk */
	struct segments segments;
};

static bool find_fault(struct verifier *verifier, const char *cause, struct error *err)
{
	return damage_take(verifier->trace, &(struct damage){ .cause = cause }) || fail_memory(err);
}

/* A reader that wants only some times goes by the chunks' spans, and by the index. */
static bool check_time(struct verifier *verifier, uint64_t time, struct error *err)
{
	const struct chunk_header *chunk = &verifier->chunk;

	if (!time || verifier->has_stray_time ||
	    (time >= chunk->span.first && time <= chunk->span.last))
		return true;
	verifier->has_stray_time = true;
	return find_fault(
		verifier,
		path_printf("chunk %" PRIu32 " has a time outside its stated span", chunk->sequence)
			.text,
		err);
}

static bool take_chunk(void *context, const struct chunk_header *header, struct error *err)
{
	struct verifier *verifier = context;
	struct segment_entry opened = { .offset = verifier->trace->decoded.chunk_offset };

	verifier->chunk = *header;
	verifier->has_stray_time = false;
	if ((header->flags & CHUNK_STARTS_SEGMENT) && !vec_push(&verifier->segments, opened))
		return fail_memory(err);
	if (verifier->segments.len && header->type != CHUNK_INDEX)
		time_span_join(&vec_last(&verifier->segments)->span, header->span);
	return true;
}

/* A repair must state also those whose records were lost. */
static bool see_objects(struct trace *trace, const struct frame *frames, size_t from, size_t depth)
{
	for (size_t i = from; i < depth; i++)
		if (!trace_binary(trace, frames[i].object))
			return false;
	return true;
}

static bool take_record(void *context, const struct record *record, struct error *err)
{
	struct trace *trace = ((struct verifier *)context)->trace;

	if ((record->type == RECORD_WAKER &&
	     !see_objects(trace, record->waker.stack.frames, 0, record->waker.stack.depth)) ||
	    (record->type == RECORD_LOCK &&
	     !see_objects(trace, record->lock.stack.frames, 0, record->lock.stack.depth)) ||
	    (record->type == RECORD_LOCK && record->lock.object &&
	     !trace_binary(trace, record->lock.object)))
		return fail_memory(err);
	return check_time(context, record->time, err);
}

static bool take_sample(void *context, const struct sample *sample, struct error *err)
{
	struct trace *trace = ((struct verifier *)context)->trace;

	if (!see_objects(trace, sample->frames, sample->shared, sample->depth))
		return fail_memory(err);
	return check_time(context, sample->time, err);
}

static bool take_mark(void *context, const struct mark *mark, struct error *err)
{
	return check_time(context, mark->time, err);
}

static bool check_index(struct verifier *verifier, struct error *err)
{
	AUTO_VEC struct segments listed = {};
	const struct segments *found = &verifier->segments;

	errno = 0;
	if (index_read(verifier->trace->input.fd, &listed) && listed.len == found->len &&
	    (!found->len || memcmp(listed.at, found->at, found->len * sizeof(*found->at)) == 0))
		return true;
	if (errno == ENOMEM)
		return fail_memory(err);
	return find_fault(verifier, "the index does not agree with the chunks", err);
}

/* Finds also the faults that other commands pass over. Each is a warning, and counts as damage. */
static bool trace_verify(struct trace *trace, struct error *err)
{
	struct verifier verifier = { .trace = trace };
	struct visitor visitor = { .context = &verifier,
				   .chunk = take_chunk,
				   .record = take_record,
				   .sample = take_sample,
				   .mark = take_mark };
	bool done = trace_load(trace, &visitor, err) &&
		    (!trace_is_sound(trace) || check_index(&verifier, err));

	vec_free(&verifier.segments);
	return done;
}

/* One line: what it holds, and what is wrong with it. */
static void trace_put_verdict(const struct trace *trace, FILE *out)
{
	AUTO(buffer_free) struct buffer damage = {};
	struct trace_totals totals = trace_totals(trace);

	if (trace->damaged)
		damage_describe(trace, &damage);
	if (trace->input.malformed)
		buffer_printf(&damage, "damaged: %s",
			      say_counted(trace->input.malformed, "malformed record").text);
	if (!trace->decoded.finished)
		buffer_printf(&damage, "%sunfinished: it was cut short, or is still being written",
			      damage.len ? "; " : "");
	text_put(out, trace->input.name);
	fprintf(out, ": %s; it has %s and %s\n",
		damage.len || damage.failed ? buffer_text(&damage) : "sound",
		say_counted(totals.samples, "sample").text, say_counted(totals.marks, "mark").text);
	if (trace->has_broken_origin || trace->repaired)
		fputs("It was made from a trace with gaps, which its reports tell of.\n", out);
}

/*
 * For a file that no reader will take, because its first bytes are damaged: a copy of it in which
 * they are right. -1 if what follows them is not the first chunk of a trace.
 */
static int trace_mend_header(int fd)
{
	uint8_t head[FILE_HEADER_SIZE + CHUNK_HEADER_SIZE];
	AUTO(buffer_free) struct buffer right = {};
	AUTO_CLOSE int copy = -1;
	struct chunk_header first;

	if (!read_at(fd, head, sizeof(head), 0) || file_header_is_sealed(head) ||
	    !chunk_header_get(head + FILE_HEADER_SIZE, &first) || first.sequence)
		return -1;
	file_header_put(&right);
	copy = open_scratch();
	if (copy < 0 || right.failed || !write_all(copy, right.at, right.len) ||
	    lseek(fd, FILE_HEADER_SIZE, SEEK_SET) < 0 || !copy_stream(fd, copy))
		return -1;
	return take_fd(&copy);
}

struct file_check {
	const char *path;
	FILE *out;
	const struct listener *listener;
	struct output output; /* its descriptor is -1 unless there is to be a repair */
	struct bundle bundle;
	struct packer packer;
	uint64_t malformed; /* records of perf.data */
	bool is_sound;
};

static void file_check_free(struct file_check *check)
{
	output_close(&check->output);
	bundle_free(&check->bundle);
	packer_free(&check->packer);
}

static bool repairs(const struct file_check *check)
{
	return check->output.draft.fd >= 0;
}

static void put_fault(struct file_check *check, const char *fault)
{
	check->is_sound = false;
	text_put(check->out, check->path);
	fputs(": ", check->out);
	text_put_line(check->out, fault);
}

/* With `repaired` not -1, writes there what survives. */
static bool check_trace(struct file_check *check, int fd, const char *name, int repaired,
			struct error *err)
{
	AUTO(trace_free) struct trace trace;
	int mended = trace_mend_header(fd);

	trace_init(&trace, check->listener);
	trace.input = (struct input){ .name = name,
				      .trace_name = name,
				      .malformed = check->malformed,
				      .fd = mended >= 0 ? mended : fcntl(fd, F_DUPFD_CLOEXEC, 0) };
	if (mended >= 0) {
		tell_warning(check->listener, "%s: the file's header is damaged", name);
		trace.damaged++;
	}
	if (!trace_verify(&trace, err))
		return false;
	trace_put_verdict(&trace, check->out);
	check->is_sound &= trace_is_sound(&trace) && !check->malformed;
	if (repaired < 0)
		return true;
	if (!trace_is_sound(&trace))
		return trace_rewrite(&trace, repaired, &(struct rewrite_hooks){}, err);
	return (lseek(fd, 0, SEEK_SET) == 0 && copy_stream(fd, repaired)) ||
	       fail_errno(err, "cannot write the copy");
}

static bool repack(struct file_check *check, const struct member *member, int fd, struct error *err)
{
	vec_each (key, &member->keys)
		if (!packer_add(&check->packer, member->kind, fd, member->origin, *key, err))
			return false;
	return member->keys.len ||
	       packer_add(&check->packer, member->kind, fd, member->origin, "", err);
}

static bool check_member(struct file_check *check, const struct member *member, struct error *err)
{
	struct path name = path_printf("%s:%s", check->path, member->origin);
	AUTO_CLOSE int repaired = -1;
	struct error cause;

	if (member->state != MEMBER_WHOLE)
		put_fault(check, path_printf("%s is %s", member->origin,
					     member->state == MEMBER_ABSENT ? "missing" : "damaged")
					 .text);
	if (member->fd < 0)
		return true;
	if (member->kind != MEMBER_TRACE)
		return !repairs(check) || repack(check, member, member->fd, err);
	if (repairs(check) && !scratch_open(&repaired, err))
		return false;
	if (check_trace(check, member->fd, name.text, repaired, &cause))
		return !repairs(check) || repack(check, member, repaired, err);
	*err = cause;
	return member->state != MEMBER_WHOLE;
}

static bool check_bundle(struct file_check *check, int fd, struct error *err)
{
	struct bundle *bundle = &check->bundle;
	size_t traces = 0;

	bundle->salvages = true;
	if (!bundle_unpack(bundle, fd, check->path, &silent_listener, err)) {
		if (!bundle->is_broken || repairs(check))
			return fail_within(err, "%s", check->path);
		put_fault(check, err->text);
		return true;
	}
	if (bundle->manifest.is_damaged)
		put_fault(check, "its list of files is damaged");
	vec_each (member, &bundle->manifest.members)
		if (!check_member(check, member, err))
			return false;
	if (bundle->is_broken && check->is_sound)
		put_fault(
			check,
			"its files are whole, but the archive around them is damaged or cut short");
	if (check->is_sound) {
		text_put(check->out, check->path);
		fprintf(check->out, ": sound; its %zu file%s match their hashes\n",
			bundle->manifest.members.len, plural(bundle->manifest.members.len));
	}
	vec_each (member, &check->packer.manifest.members)
		traces += member->kind == MEMBER_TRACE;
	if (repairs(check) && !traces)
		return fail(err, "%s: nothing is left of its traces", check->path);
	return !repairs(check) ||
	       packer_write(&check->packer, check->output.draft.fd, check->listener, err);
}

/* A pipe is copied, since a repair reads it twice. */
static int open_subject(const char *path, struct error *err)
{
	AUTO_CLOSE int fd = streq(path, "-") ? fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0) :
					       open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY);
	AUTO_CLOSE int copy = -1;
	struct stat status;

	if (fd < 0 || fstat(fd, &status) != 0)
		error_set_errno(err, "%s", path);
	else if (S_ISREG(status.st_mode) || input_is_perf_data(fd))
		return take_fd(&fd);
	else if (!S_ISFIFO(status.st_mode) && !S_ISSOCK(status.st_mode))
		error_set(err, "%s: it is not a file or a pipe", path);
	else if ((copy = open_scratch()) < 0 || !copy_stream(fd, copy))
		error_set_errno(err, "%s: cannot copy it to a temporary file", path);
	else
		return take_fd(&copy);
	return -1;
}

bool check_file(const char *path, const struct read_options *options, const char *repaired,
		FILE *out, const struct listener *listener, bool *is_sound, struct error *err)
{
	AUTO(file_check_free)
	struct file_check check = { .path = path,
				    .out = out,
				    .listener = listener,
				    .output = { .draft = DRAFT_INIT },
				    .is_sound = true };
	AUTO(input_close) struct input input = { .name = path, .fd = open_subject(path, err) };
	uint8_t head[BUNDLE_HEAD_SIZE];
	ssize_t got;

	if (input.fd < 0)
		return false;
	if (repaired && input_is_output(path, repaired))
		return fail(err, "%s is the original, which a repair never touches", repaired);
	if (repaired && !output_open(&check.output, repaired, err))
		return false;
	if (options->convert && input_is_perf_data(input.fd) &&
	    !options->convert(&input, &options->resolve, listener, err))
		return fail_within(err, "%s", path);
	check.malformed = input.malformed;
	got = pread(input.fd, head, sizeof(head), 0);
	if (got >= 0 && got < FILE_HEADER_SIZE && !repaired &&
	    memcmp(head, FILE_MAGIC, MIN(got, FILE_MAGIC_SIZE)) == 0)
		put_fault(&check, "it is cut short inside its header, and holds nothing");
	else if (got > 0 && bundle_is_head(head, got) ?
			 !check_bundle(&check, input.fd, err) :
			 !check_trace(&check, input.fd, path, check.output.draft.fd, err))
		return false;
	*is_sound = check.is_sound;
	return output_publish(&check.output, OUTPUT_REPLACE, err);
}
