/*
 * A trace, through each command that reads one. The input is a byte that chooses the command, a
 * byte of its options, and a part for each chunk. Sizes, numbers and checksums are filled in here,
 * and are wrong only where the input asks for that.
 */
#include <zstd.h>

#include "reader/views/archive/archive.h"
#include "reader/views/check/check.h"
#include "reader/views/diff/diff.h"
#include "reader/views/export/export.h"
#include "reader/views/info/info.h"
#include "reader/views/report/report.h"
#include "reader/views/script/script.h"
#include "tests/fuzz/fuzz.h"
#include "tests/unit/dump.h"
#include "tests/unit/examples.h"

enum twist {
	TWIST_NONE,
	TWIST_COMPRESSED,
	TWIST_CODEC, /* the payload is the claimed codec and size, then the stored bytes */
	TWIST_SEQUENCE,
	TWIST_SEGMENT,
	TWIST_CHECKSUM,
	TWIST_CUT,
	TWIST_NO_HEADER,
};

static void put_chunk(struct buffer *trace, struct cursor in, struct chunk_header *header)
{
	AUTO(buffer_free) struct buffer packed = {};
	enum twist twist = cursor_u8(&in);

	header->type = cursor_u8(&in);
	header->flags = cursor_u8(&in);
	header->span.first = cursor_uint(&in);
	header->span.last = header->span.first + cursor_uint(&in);
	header->codec = twist == TWIST_CODEC ? cursor_u8(&in) : twist == TWIST_COMPRESSED;
	header->size = twist == TWIST_CODEC ? cursor_uint(&in) : in.left;
	header->sequence += twist == TWIST_SEQUENCE;
	header->segment += (header->sequence && (header->flags & CHUNK_STARTS_SEGMENT)) +
			   (twist == TWIST_SEGMENT);
	if (twist == TWIST_COMPRESSED) {
		size_t room = ZSTD_compressBound(in.left);

		INSIST(buffer_room(&packed, room));
		in = cursor_over(packed.at, ZSTD_compress(packed.at, room, in.at, in.left, 1));
	}
	header->stored_size = in.left;
	header->payload_checksum = chunk_checksum(in.at, in.left) + (twist == TWIST_CHECKSUM);
	if (twist != TWIST_NO_HEADER)
		chunk_header_put(trace, header);
	buffer_bytes(trace, in.at, twist == TWIST_CUT ? in.left / 2 : in.left);
	header->sequence++;
}

static int open_trace(struct cursor in)
{
	AUTO(buffer_free) struct buffer trace = {};
	struct chunk_header header = {};

	file_header_put(&trace);
	while (in.left)
		put_chunk(&trace, fuzz_part(&in), &header);
	return forge_open(trace.at, trace.len);
}

struct job {
	int fd;
	const char *path;
	unsigned options;
	struct read_options reading;
	struct screen screen;
	struct profile profile;
	struct error err;
};

static unsigned choose(struct job *job, unsigned count)
{
	unsigned choice = job->options % count;

	job->options /= count;
	return choice;
}

static bool load(struct job *job)
{
	return profile_load(&job->profile, job->path, &job->reading, &fuzz_listener, &job->err);
}

/* The default, unless the trace has a heap. */
static const char *choose_heap_event(struct job *job)
{
	const struct trace *trace = &job->profile.trace;
	const struct trace_event *event =
		trace_heap_event(trace, trace->decoded.size % HEAP_EVENT_COUNT);

	return event ? event->record.name : NULL;
}

static bool run_dump(struct job *job)
{
	dump_trace(job->fd, fuzz_out);
	return true;
}

/* With times, a trace that has an index is loaded in shards, however small it is. */
static bool run_info(struct job *job)
{
	if (choose(job, 2))
		INSIST(filter_parse_time(&job->reading.filter, "0,1s", &job->err));
	return load(job) && info_write(&job->profile, choose(job, 2), &job->screen, &job->err);
}

static bool run_report(struct job *job)
{
	static const char *const keys[] = { "dso,symbol", "srcline", "comm,pid,tid,cpu",
					    "host,state,symbol", "waker,lock,command" };
	struct report_options options = { .format = choose(job, REPORT_FOLDED + 1) };

	if (options.format == REPORT_TEXT || options.format == REPORT_FOLDED)
		options.tree = choose(job, TREE_CALLEE + 1);
	INSIST(sort_keys_parse(&options.keys, keys[choose(job, ARRAY_SIZE(keys))], &job->err));
	options.by_total = choose(job, 2);
	options.event = choose(job, 2) ? "wall" : NULL;
	if (!load(job))
		return false;
	options.event = choose_heap_event(job) ?: options.event;
	return report_write(&job->profile, &options, &job->screen, &job->err);
}

static bool run_script(struct job *job)
{
	struct script_options options = { .as_jsonl = choose(job, 2) };

	options.with_frames = choose(job, 2);
	options.show_mappings = options.show_tasks = options.show_losses = !choose(job, 2);
	if (choose(job, 2))
		INSIST(filter_parse_time(&job->reading.filter, "1us,1s", &job->err));
	if (!load(job))
		return false;
	options.event = choose_heap_event(job);
	return script_write(&job->profile, &options, &job->screen, &job->err);
}

static bool run_export(struct job *job)
{
	struct export_options options = { .format = choose(job, EXPORT_SPEEDSCOPE + 1) };

	if (!load(job))
		return false;
	options.event = choose_heap_event(job);
	return export_write(&job->profile, &options, fuzz_out, &job->err);
}

static int open_other(struct job *job)
{
	AUTO(buffer_free)
	struct buffer other = choose(job, 2) ? example_marks() : example_full(COMPRESS_NONE);

	return forge_open(other.at, other.len);
}

/* What a merge has written must be readable. */
static bool run_merge(struct job *job)
{
	AUTO_CLOSE int other = open_other(job);
	struct path other_path = path_of_fd(other), output = path_printf("%s/out", fuzz_folder());
	const char *paths[] = { job->path, other_path.text };
	struct archive_options options = { .traces = { .at = paths, .len = 2 },
					   .output = output.text,
					   .allow_missing = true };
	struct archive_summary summary;

	options.is_merge = true;
	if (!archive_write(&options, &job->reading, &fuzz_listener, &summary, &job->err))
		return false;
	INSIST(profile_load(&job->profile, output.text, &job->reading, &fuzz_listener, &job->err));
	return info_write(&job->profile, false, &job->screen, &job->err);
}

static bool run_diff(struct job *job)
{
	AUTO_CLOSE int other = open_other(job);
	struct path other_path = path_of_fd(other);
	const char *old = other_path.text;
	struct diff_options options = { .traces = { { .at = &old, .len = 1 },
						    { .at = &job->path, .len = 1 } },
					.fail_over = 5 };
	bool fails_gate;

	options.format = choose(job, DIFF_MARKDOWN + 1);
	options.sort =
		(enum sort_key[]){ SORT_SYMBOL, SORT_DSO, SORT_COMM, SORT_SRCLINE }[choose(job, 4)];
	options.per = choose(job, PER_SHARE + 1);
	return diff_write(&options, &job->reading, &fuzz_listener, &job->screen, &fails_gate,
			  &job->err);
}

/* What a repair has written must be sound. */
static bool run_check(struct job *job)
{
	struct path output = path_printf("%s/repaired", fuzz_folder());
	bool is_sound;

	unlink(output.text);
	if (!check_file(job->path, &(struct read_options){}, output.text, fuzz_out, &fuzz_listener,
			&is_sound, &job->err))
		return false;
	INSIST(check_file(output.text, &(struct read_options){}, NULL, fuzz_out, &fuzz_listener,
			  &is_sound, &job->err));
	INSIST(is_sound);
	return true;
}

static bool (*const commands[])(struct job *job) = {
	run_dump, run_info, run_report, run_script, run_export, run_merge, run_diff, run_check,
};

static void run(struct cursor in)
{
	size_t command = cursor_u8(&in) % ARRAY_SIZE(commands);
	unsigned options = cursor_u8(&in);
	AUTO_CLOSE int fd = open_trace(in);
	struct path path = path_of_fd(fd);
	struct job job = {
		.fd = fd, .path = path.text, .options = options, .screen.out = fuzz_out
	};

	INSIST(commands[command](&job) || *job.err.text);
	profile_free(&job.profile);
}

static void sow_trace(struct seeds *seeds, struct buffer trace)
{
	for (size_t command = 0; command < ARRAY_SIZE(commands); command++) {
		struct buffer seed = {};

		buffer_bytes(&seed, (uint8_t[]){ command, seeds->len / ARRAY_SIZE(commands) }, 2);
		for (size_t at = FILE_HEADER_SIZE; at < trace.len;) {
			struct chunk_header header = forge_header(&trace, at);

			at += CHUNK_HEADER_SIZE;
			buffer_bytes(&seed, (uint8_t[]){ TWIST_NONE, header.type, header.flags },
				     3);
			buffer_uint(&seed, header.span.first);
			buffer_uint(&seed, header.span.last - header.span.first);
			buffer_bytes(&seed, trace.at + at, header.stored_size);
			put_literal(&seed, PART);
			at += header.stored_size;
		}
		seed_take(seeds, &seed);
	}
	buffer_free(&trace);
}

static void sow(struct seeds *seeds)
{
	sow_trace(seeds, example_small());
	sow_trace(seeds, example_marks_small());
	sow_trace(seeds, example_full(COMPRESS_NONE));
	sow_trace(seeds, example_marks());
	sow_trace(seeds, example_merged());
	sow_trace(seeds, example_heap());
	sow_trace(seeds, example_waits());
	sow_trace(seeds, example_two_segments(COMPRESS_NONE));
}

FUZZ_TARGET("container", 1500)
