#include "base/draft.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>

#include "base/caller.h"

#define PREFIX ".tr-draft."

bool draft_open(struct draft *draft, const char *directory)
{
	int parent = open(directory, O_PATH | O_DIRECTORY | O_CLOEXEC);

	*draft = (struct draft)DRAFT_INIT;
	return parent >= 0 && draft_open_in(draft, parent);
}

bool draft_open_in(struct draft *draft, int parent)
{
	*draft = (struct draft){ .fd = openat(parent, ".", O_TMPFILE | O_RDWR | O_CLOEXEC, 0600),
				 .has_parent = true,
				 .parent = parent };
	draft->temporary = path_printf(PREFIX "%d.%" PRIx64, gettid(), clock_ns(CLOCK_REALTIME));
	/* A file with no name can be given one only through /proc. */
	if (draft->fd < 0 || access(path_of_fd(draft->fd).text, F_OK) != 0) {
		close_fd(&draft->fd);
		draft->fd = openat(parent, draft->temporary.text,
				   O_CREAT | O_EXCL | O_RDWR | O_CLOEXEC, 0600);
		draft->is_named = draft->fd >= 0;
	}
	draft->is_callers = caller_is_entered();
	draft->is_pending = draft->fd >= 0;
	return draft->is_pending;
}

bool draft_is_written(const struct draft *draft)
{
	int copy = fcntl(draft->fd, F_DUPFD_CLOEXEC, 0);

	return copy < 0 || close(copy) == 0 || errno == EINTR;
}

bool draft_prepare(struct draft *draft)
{
	AS_CALLER_IF(draft->is_callers);

	/* Only a rename replaces a file, and only a name can be renamed. */
	draft->is_named =
		draft->is_named || linkat(AT_FDCWD, path_of_fd(draft->fd).text, draft->parent,
					  draft->temporary.text, AT_SYMLINK_FOLLOW) == 0;
	return draft->is_named && draft_is_written(draft);
}

static int rename_unless_taken(int from, const char *old, int to, const char *new)
{
	if (renameat2(from, old, to, new, RENAME_NOREPLACE) == 0)
		return 0;
	/* NFS does not know the flag, gVisor takes a name that is gone for taken, and FAT has no
	 * links. */
	if (linkat(from, old, to, new, 0) == 0)
		return unlinkat(from, old, 0);
	return errno == EEXIST ? -1 : renameat(from, old, to, new);
}

bool draft_publish_at(struct draft *draft, int directory, const char *path, bool replaces)
{
	AS_CALLER_IF(draft->is_callers);

	if (!draft_prepare(draft) ||
	    (replaces ? renameat : rename_unless_taken)(draft->parent, draft->temporary.text,
							directory, path) != 0)
		return false;
	draft->is_pending = false;
	return true;
}

bool draft_publish(struct draft *draft, const char *path)
{
	return (access(path, F_OK) != 0 || file_sync(draft->fd)) &&
	       draft_publish_at(draft, AT_FDCWD, path, true);
}

void draft_close(struct draft *draft)
{
	AS_CALLER_IF(draft->is_callers);
	int saved = errno;

	if (draft->is_pending && draft->is_named)
		unlinkat(draft->parent, draft->temporary.text, 0);
	if (draft->has_parent)
		close_fd(&draft->parent);
	draft->is_pending = draft->has_parent = draft->is_callers = false;
	close_fd(&draft->fd);
	errno = saved;
}

bool draft_is_name(const char *name)
{
	return starts_with(name, PREFIX);
}
