#include "base/output.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>

#include "base/caller.h"
#include "base/file_lock.h"
#include "base/path_walk.h"

#define STREAM_FLAGS (O_WRONLY | O_CLOEXEC | O_NOCTTY)
#define MOST_TRIES 100

/* Whatever is opened is what was looked at, however the name is swapped meanwhile. */
static bool open_stream(struct output *output, int parent, const char *name, int handle,
			const struct stat *status, const char **why)
{
	if (S_ISFIFO(status->st_mode) && is_planted(parent, status)) {
		*why = " (it is another user's FIFO)";
		errno = EPERM;
		return false;
	}
	output->draft.fd = open(path_of_fd(handle).text, STREAM_FLAGS);
	if (output->draft.fd < 0 && errno == ENOENT) /* no /proc */
		output->draft.fd = openat(parent, name, STREAM_FLAGS | O_NOFOLLOW);
	return output->draft.fd >= 0;
}

/* The directory is held open, so that no link that is laid later can lead elsewhere. */
static bool open_path(struct output *output, const char *path, const char **why)
{
	AUTO_CLOSE int parent = open_parent(path, &output->name);
	const char *name = output->name.text;
	AUTO_CLOSE int handle = -1;
	struct stat status;

	if (parent < 0 && errno == EPERM)
		*why = " (tr does not follow another user's symbolic link)";
	if (parent < 0)
		return false;
	handle = openat(parent, name, O_PATH | O_NOFOLLOW | O_CLOEXEC);
	if (handle < 0 || fstat(handle, &status) != 0 || S_ISREG(status.st_mode))
		return draft_open_in(&output->draft, take_fd(&parent));
	if (!S_ISLNK(status.st_mode) || !is_in_proc(parent))
		return open_stream(output, parent, name, handle, &status, why);
	/* A descriptor, such as /dev/stdout. */
	output->draft.fd = openat(parent, name, STREAM_FLAGS);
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
	*output = (struct output){ .draft = DRAFT_INIT };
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

void output_sync_earlier(const struct output *output)
{
	AS_CALLER_IF(output->draft.is_callers);
	AUTO_CLOSE int earlier = -1;

	/* A fault of that file must not cost the new one too. */
	if (output->draft.is_pending &&
	    file_lock_at(output->draft.parent, output->name.text, false, &earlier) &&
	    earlier >= 0) {
		file_unlock(earlier);
		(void)file_sync(earlier);
	}
}

static bool has_earlier(const struct output *output)
{
	struct stat status;

	return fstatat(output->draft.parent, output->name.text, &status, AT_SYMLINK_NOFOLLOW) == 0;
}

static bool fail_busy(const struct output *output, const char *suffix, struct error *err)
{
	error_set(err, "another process is still writing %s%s", output->path.text, suffix);
	errno = EBUSY;
	return false;
}

static bool move_earlier(const struct output *output, struct error *err)
{
	struct path old = path_printf("%s.old", output->name.text);
	int parent = output->draft.parent;
	AUTO_CLOSE int lock = -1;

	if (!file_lock_at(parent, old.text, false, &lock) && errno == EBUSY)
		return fail_busy(output, ".old", err);
	return renameat(parent, output->name.text, parent, old.text) == 0 || errno == ENOENT ||
	       fail_errno(err, "cannot move %s to %s.old", output->path.text, output->path.text);
}

/* EEXIST if another process took the name meanwhile. */
static bool take_name(struct output *output, enum output_policy policy, struct error *err)
{
	bool is_taken = has_earlier(output), keeps_old = policy != OUTPUT_REPLACE;
	struct draft *draft = &output->draft;
	AUTO_CLOSE int lock = -1;

	if (is_taken && policy == OUTPUT_KEEP_OLD)
		output_sync_earlier(output);
	/* The earlier files stay as they are until nothing more is needed of the disk. */
	if ((is_taken && policy != OUTPUT_GROWING && !file_sync(draft->fd)) ||
	    !draft_prepare(draft))
		return fail_errno(err, "cannot write %s", output->path.text);
	if (is_taken && !file_lock_at(draft->parent, output->name.text, keeps_old, &lock)) {
		if (errno == EBUSY)
			return fail_busy(output, "", err);
		is_taken = false;
	}
	if (is_taken && keeps_old && !move_earlier(output, err))
		return false;
	output->has_displaced |= is_taken;
	return draft_publish_at(draft, draft->parent, output->name.text, is_taken && !keeps_old) ||
	       fail_errno(err, "cannot write %s", output->path.text);
}

bool output_publish(struct output *output, enum output_policy policy, struct error *err)
{
	AS_CALLER_IF(output->draft.is_callers);

	for (int tries = 1; output->draft.is_pending && !take_name(output, policy, err); tries++)
		if (errno != EEXIST || tries == MOST_TRIES)
			return false;
	return true;
}

bool output_publish_aside(struct output *output, struct error *err)
{
	struct draft *draft = &output->draft;
	struct path suffix = path_printf(".pid%d", getpid()), name;

	/* Processes in containers have the same ids. */
	for (unsigned number = 2;; number++) {
		name = path_printf("%s%s", output->name.text, suffix.text);
		if (draft_publish_at(draft, draft->parent, name.text, false))
			break;
		if (errno != EEXIST)
			return fail_errno(err, "cannot write %s%s", output->path.text, suffix.text);
		suffix = path_printf(".pid%d.%u", getpid(), number);
	}
	output->name = name;
	output->path = path_printf("%s%s", output->path.text, suffix.text);
	/* The path was that of a link. */
	if (!file_is_at(draft->fd, AT_FDCWD, output->path.text))
		output->path = path_printf("%s/%s", path_real(draft->parent).text, name.text);
	return true;
}
