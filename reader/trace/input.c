#include "reader/trace/input.h"

#include <errno.h>
#include <fcntl.h>

#include "base/io.h"
#include "format/chunk.h"

static bool is_perf_head(const uint8_t *head, size_t size)
{
	static const char magic[] = "PERFILE2", swapped[] = "2ELIFREP";

	return size >= strlen(magic) &&
	       (!memcmp(head, magic, strlen(magic)) || !memcmp(head, swapped, strlen(swapped)));
}

bool input_is_perf_data(int fd)
{
	AUTO_CLOSE int inner = open_regular(path_printf("%s/data", path_of_fd(fd).text).text);
	uint8_t head[sizeof(uint64_t)];

	return read_at(inner < 0 ? fd : inner, head, sizeof(head), 0) &&
	       is_perf_head(head, sizeof(head));
}

/* A foreign stream is refused by its first bytes, so that one without end cannot fill the disk. */
static bool take_pipe(struct input *input, bool may_be_live, const struct read_options *options,
		      struct error *err)
{
	ssize_t got = read_full(input->fd, input->head, sizeof(input->head));
	AUTO_CLOSE int from = -1;
	unsigned version;

	if (got < 0)
		return fail_errno(err, "cannot read");
	if (!bundle_is_head(input->head, got) &&
	    !(options->convert && is_perf_head(input->head, got))) {
		if (!file_header_get(cursor_over(input->head, got), &version, err))
			return false;
		input->is_live = may_be_live && !filter_needs_spans(&options->filter);
	}
	if (input->is_live)
		return true;
	from = take_fd(&input->fd);
	input->fd = open_scratch();
	if (input->fd < 0 || !write_all(input->fd, input->head, got) ||
	    !copy_stream(from, input->fd))
		return fail_errno(err, "cannot copy it to a temporary file");
	return true;
}

/* A path that exists is taken as it is, colons and all. */
static int open_path(const char *path, int flags, const char **member)
{
	const char *colon = strrchr(path, ':');
	int fd = streq(path, "-") ? fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0) : open(path, flags);

	if (fd >= 0 || errno != ENOENT || !colon)
		return fd;
	*member = colon + 1;
	return open(path_printf("%.*s", (int)(colon - path), path).text, flags);
}

/* With --threads, perf leaves a directory of data, data.0, data.1 and so on. */
static bool is_perf_data_in(int directory, const char *path)
{
	AUTO_CLOSE int fd = open(path, O_PATH | O_CLOEXEC);
	struct path real = path_real(fd);
	const char *name = path_base(real.text);

	return (streq(name, "data") || starts_with(name, "data.")) &&
	       file_is_at(directory, AT_FDCWD, path_directory(real.text).text);
}

bool input_is_output(const char *path, const char *output)
{
	const char *member;
	AUTO_CLOSE int fd = open_path(path, O_PATH | O_CLOEXEC, &member);
	struct stat status;

	if (fd < 0 || fstat(fd, &status) != 0)
		return false;
	return S_ISDIR(status.st_mode) ?
		       is_perf_data_in(fd, output) :
		       S_ISREG(status.st_mode) && file_is_at(fd, AT_FDCWD, output);
}

static bool choose_trace(struct input *input, const char *member, struct error *err)
{
	AUTO(buffer_free) struct buffer names = {};
	const struct bundled_trace *chosen = NULL;

	vec_each (trace, &input->bundle.traces) {
		buffer_printf(&names, "%s%s", names.len ? ", " : "", trace->name);
		if (!chosen && (!member || streq(trace->name, member)))
			chosen = trace;
	}
	if (!input->bundle.traces.len)
		return fail(err, "the bundle has no trace that is whole");
	if (!chosen)
		return fail(err, "the bundle has no such trace, only %s", buffer_text(&names));
	input->has_more_traces = !member && input->bundle.traces.len > 1;
	close_fd(&input->fd);
	input->trace_name = chosen->name;
	input->fd = fcntl(chosen->fd, F_DUPFD_CLOEXEC, 0);
	return input->fd >= 0 || fail_errno(err, "cannot read");
}

static bool open_file(struct input *input, const char *path, bool may_be_live,
		      const struct read_options *options, const struct listener *listener,
		      struct error *err)
{
	uint8_t head[BUNDLE_HEAD_SIZE];
	const char *member = NULL;
	struct stat status;
	ssize_t got;

	input->fd = open_path(path, O_RDONLY | O_CLOEXEC | O_NOCTTY, &member);
	if (input->fd < 0 || fstat(input->fd, &status) != 0)
		return fail(err, "%s", strerror(errno));
	if (isatty(input->fd))
		return fail(err, "it is a terminal, not a trace");
	if (!S_ISREG(status.st_mode) && !S_ISDIR(status.st_mode) &&
	    !take_pipe(input, may_be_live, options, err))
		return false;
	if (options->convert && !member && input_is_perf_data(input->fd))
		return options->convert(input, &options->resolve, listener, err);
	if (S_ISDIR(status.st_mode))
		return fail(err, "it is a directory, not a trace");
	got = pread(input->fd, head, sizeof(head), 0);
	input->is_bundle = got > 0 && bundle_is_head(head, got);
	if (!input->is_bundle)
		return !member || fail(err, "what is before the colon is not a bundle");
	return bundle_unpack(&input->bundle, input->fd, input->name, listener, err) &&
	       choose_trace(input, member, err);
}

bool input_open(struct input *input, const char *path, bool may_be_live,
		const struct read_options *options, const struct listener *listener,
		struct error *err)
{
	*input = streq(path, "-") ?
			 (struct input){ .name = "standard input",
					 .trace_name = "tr.dat",
					 .fd = -1 } :
			 (struct input){ .name = path, .trace_name = path_base(path), .fd = -1 };
	return open_file(input, path, may_be_live, options, listener, err) ||
	       fail_within(err, "%s", input->name);
}

void input_close(struct input *input)
{
	if (!input->name)
		return;
	close_fd(&input->fd);
	bundle_free(&input->bundle);
	vec_each (bundle, &input->emptied)
		bundle_free(bundle);
	vec_free(&input->emptied);
}
