#include "base/output.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>

#include "base/caller.h"
#include "base/holder.h"

#define STREAM_FLAGS (O_WRONLY | O_CLOEXEC | O_NOCTTY)

/* Whatever is opened is what was looked at, however the name is swapped meanwhile. */
static bool open_stream(struct output *output, int holder, const char *name, int handle,
			const struct stat *status, const char **why)
{
	if (S_ISFIFO(status->st_mode) && is_planted(holder, status)) {
		*why = " (it is another user's FIFO)";
		errno = EPERM;
		return false;
	}
	output->draft.fd = open(path_of_fd(handle).text, STREAM_FLAGS);
	if (output->draft.fd < 0 && errno == ENOENT) /* no /proc */
		output->draft.fd = openat(holder, name, STREAM_FLAGS | O_NOFOLLOW);
	return output->draft.fd >= 0;
}

/* The directory is held open, so that no link that is laid later can lead elsewhere. */
static bool open_path(struct output *output, const char *path, const char **why)
{
	AUTO_CLOSE int holder = open_holder(path, &output->name);
	const char *name = output->name.text;
	AUTO_CLOSE int handle = -1;
	struct stat status;

	if (holder < 0 && errno == EPERM)
		*why = " (tr does not follow another user's symbolic link)";
	if (holder < 0)
		return false;
	handle = openat(holder, name, O_PATH | O_NOFOLLOW | O_CLOEXEC);
	if (handle < 0 || fstat(handle, &status) != 0 || S_ISREG(status.st_mode))
		return draft_open_in(&output->draft, take_fd(&holder));
	if (!S_ISLNK(status.st_mode) || !is_in_proc(holder))
		return open_stream(output, holder, name, handle, &status, why);
	/* A descriptor, such as /dev/stdout. */
	output->draft.fd = openat(holder, name, STREAM_FLAGS);
	return output->draft.fd >= 0;
}

/* The caller's rights serve behind a user's link, and where NFS refuses root. */
static bool open_for_caller(struct output *output, const char *path, const char **why)
{
	AS_CALLER_IF(true);

	draft_close(&output->draft);
	return open_path(output, path, why);
}

static bool open_named(struct output *output, const char *path, struct error *err)
{
	const struct caller *caller = caller_get();
	const char *why = "";

	if (!open_path(output, path, &why) && !(caller && open_for_caller(output, path, &why))) {
		draft_close(&output->draft);
		return fail_errno(err, "cannot write %s%s", path, why);
	}
	/* Some file systems have no owners. */
	if (caller && output->draft.is_pending)
		(void)!fchown(output->draft.fd, caller->uid, caller->gid);
	output->path = path_printf("%s", path);
	return true;
}

bool output_open(struct output *output, const char *path, struct error *err)
{
	*output = (struct output){ DRAFT_INIT };
	if (!*path)
		return fail(err, "the name of the output file is empty");
	if (!streq(path, "-")) {
		if (!open_named(output, path, err))
			return false;
	} else if ((output->draft.fd = fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0)) < 0) {
		return fail_errno(err, "cannot write to standard output");
	}
	return !isatty(output->draft.fd) ||
	       fail(err, "this output is not for a terminal; pipe it, or name a file with -o");
}

bool output_publish(struct output *output, enum output_policy policy, struct error *err)
{
	AS_CALLER_IF(output->draft.is_callers);
	const char *path = output->path.text, *name = output->name.text;
	struct draft *draft = &output->draft;

	if (!draft->is_pending)
		return true;
	/* The earlier files stay as they are until nothing more is needed of the disk. */
	if (!draft_prepare(draft))
		return fail_errno(err, "cannot write %s", path);
	if (policy == OUTPUT_KEEP_OLD &&
	    renameat(draft->holder, name, draft->holder, path_printf("%s.old", name).text) != 0 &&
	    errno != ENOENT)
		return fail_errno(err, "cannot move %s to %s.old", path, path);
	return draft_publish_at(draft, draft->holder, name) ||
	       fail_errno(err, "cannot write %s", path);
}
