#include "dso/store/provenance.h"

#include <sys/xattr.h>

#include "base/caller.h"
#include "dso/elf/hash.h"
#include "dso/elf/stamp.h"

#define ATTRIBUTE "user.tr.recorded"

uid_t owner_of_file(int fd)
{
	struct stat status;

	return fstat(fd, &status) == 0 ? status.st_uid : OWNER_UNKNOWN;
}

bool owner_is_trusted(uid_t owner)
{
	return owner == 0 || owner == geteuid() || (caller_get() && owner == caller_get()->uid);
}

uid_t owner_of_both(uid_t a, uid_t b)
{
	if (a == b || owner_is_trusted(b))
		return a;
	return owner_is_trusted(a) ? b : OWNER_UNKNOWN;
}

bool owner_may_name(uid_t owner, int fd)
{
	return owner != OWNER_UNKNOWN && (owner_is_trusted(owner) || owner == owner_of_file(fd));
}

/* It outlasts a rename and a remount, but neither a copy nor a write. */
static struct cookie mark_of(int fd)
{
	struct stamp stamp;

	if (!stamp_take(fd, &stamp))
		return (struct cookie){};
	stamp.device = stamp.links = 0;
	stamp.ctime_ns = 0;
	return hash_bytes(&stamp, sizeof(stamp));
}

void trace_mark_as_local(int fd)
{
	struct cookie mark = mark_of(fd);

	(void)fsetxattr(fd, ATTRIBUTE, mark.bytes, mark.len, 0);
}

bool trace_is_local(int fd)
{
	struct cookie found, expected = mark_of(fd);
	ssize_t len = fgetxattr(fd, ATTRIBUTE, found.bytes, sizeof(found.bytes));

	found.len = MAX(len, 0);
	return cookie_equal(&expected, &found) && owner_is_trusted(owner_of_file(fd));
}
