#include "base/caller.h"

#include <errno.h>
#include <grp.h>
#include <pthread.h>
#include <pwd.h>
#include <sys/fsuid.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#define MOST_GROUPS 1024

#ifdef SYS_setgroups32
#define SYS_SETGROUPS SYS_setgroups32
#else
#define SYS_SETGROUPS SYS_setgroups
#endif

struct groups {
	gid_t at[MOST_GROUPS];
	int len;
};

/* These are facts about the process, found once. */
static pthread_once_t once = PTHREAD_ONCE_INIT;
static struct caller caller;
static struct groups callers_groups, own_groups;

static _Thread_local bool is_entered;

/* 0 if the variable does not hold an id. */
static uint32_t id_in(const char *variable)
{
	const char *text = getenv(variable) ?: "";
	char *end;
	unsigned long long id = strtoull(text, &end, 10);

	return *end || id >= UINT32_MAX ? 0 : id;
}

static bool adopt_home(const char *path)
{
	struct stat status;

	if (!path || stat(path, &status) != 0 || status.st_uid != caller.uid)
		return false;
	caller.home = path_printf("%s", path);
	return true;
}

static void find_caller(void)
{
	const char *name = getenv("DOAS_USER");
	const struct passwd *user;
	uid_t uid = id_in("SUDO_UID") ?: id_in("PKEXEC_UID");

	if (geteuid() != 0 || (!uid && !name))
		return;
	user = uid ? getpwuid(uid) : getpwnam(name);
	caller.uid = user ? user->pw_uid : uid;
	caller.gid = id_in("SUDO_GID") ?: user ? user->pw_gid : uid;
	if (!adopt_home(getenv("HOME")) && !adopt_home(getenv("SUDO_HOME")) && user)
		adopt_home(user->pw_dir);
	callers_groups.len = MOST_GROUPS;
	if (!user ||
	    getgrouplist(user->pw_name, caller.gid, callers_groups.at, &callers_groups.len) < 0)
		callers_groups.len = 0;
	/* In a user namespace that does not map the caller, nothing can be given to that user. */
	setfsuid(caller.uid);
	if ((uid_t)setfsuid(0) != caller.uid)
		caller.uid = 0;
}

static void find_caller_once(void)
{
	int was_dumpable = prctl(PR_GET_DUMPABLE);

	own_groups.len = MAX(getgroups(MOST_GROUPS, own_groups.at), 0);
	find_caller();
	prctl(PR_SET_DUMPABLE, was_dumpable);
}

const struct caller *caller_get(void)
{
	pthread_once(&once, find_caller_once);
	return caller.uid ? &caller : NULL;
}

static void assume(uid_t uid, gid_t gid, const struct groups *groups)
{
	int saved = errno;

	/* libc's setgroups() would change every thread. */
	syscall(SYS_SETGROUPS, groups->len, groups->at);
	setfsgid(gid);
	setfsuid(uid);
	/* The kernel has cleared this, which would keep us from attaching to a child of ours. */
	prctl(PR_SET_DUMPABLE, 1);
	errno = saved;
}

bool caller_enter(bool wanted)
{
	if (!wanted || is_entered || !caller_get())
		return false;
	assume(caller.uid, caller.gid, &callers_groups);
	is_entered = true;
	return true;
}

void caller_leave(const bool *has_entered)
{
	if (!*has_entered)
		return;
	assume(0, getegid(), &own_groups);
	is_entered = false;
}

bool caller_is_entered(void)
{
	return is_entered;
}

bool caller_may_read(int fd)
{
	AS_CALLER_IF(true);
	AUTO_CLOSE int again = is_entered ? open_regular(path_of_fd(fd).text) : -1;

	return !is_entered || again >= 0;
}

static bool may_create_in(const struct stat *directory)
{
	bool is_member = directory->st_gid == caller.gid;

	for (int i = 0; i < callers_groups.len; i++)
		is_member |= directory->st_gid == callers_groups.at[i];
	return directory->st_mode & (is_member ? S_IWGRP : S_IWOTH);
}

bool caller_has_hand_in(const char *path)
{
	bool is_missing = false;
	struct path part, here;

	if (!caller_get() || !path || (*path != '/' && !getcwd(here.text, sizeof(here.text))))
		return false;
	part = *path == '/' ? path_printf("%s", path) : path_printf("%s/%s", here.text, path);
	for (;; part = path_directory(part.text)) {
		struct stat link, status;
		bool exists = stat(part.text, &status) == 0;

		if ((lstat(part.text, &link) == 0 && link.st_uid == caller.uid) ||
		    (exists &&
		     (status.st_uid == caller.uid || (is_missing && may_create_in(&status)))))
			return true;
		if (strlen(part.text) <= 1)
			return false;
		is_missing = !exists;
	}
}

int open_regular_as(const struct stat *whose, int root, const char *path)
{
	static const struct groups none;
	int fd;

	if (geteuid() != 0 || is_entered)
		return open_regular_in(root, path);
	pthread_once(&once, find_caller_once);
	/* A file that root gave away often keeps root's group, which its new owner is not in. */
	assume(whose->st_uid, whose->st_gid ?: whose->st_uid, &none);
	fd = open_regular_in(root, path);
	assume(0, getegid(), &own_groups);
	return fd;
}
