#include "dso/resolve/debuginfod.h"

#include <elfutils/debuginfod.h>
#include <errno.h>

#include "base/caller.h"
#include "base/library.h"
#include "base/units.h"

/* The library's own default is 90 s, which is a long time to wait for a report. */
#define STALL_NS (10 * NS_PER_SECOND)

#define FUNCTIONS(each)                                                                            \
	each(debuginfod_begin) each(debuginfod_end) each(debuginfod_find_debuginfo)                \
		each(debuginfod_find_executable) each(debuginfod_set_progressfn)

struct libdebuginfod {
	FUNCTIONS(LIBRARY_MEMBER)
};

struct download {
	const struct listener *listener;
	const char *label;
	long done;
	uint64_t moved_at;
	bool stalled;
};

/* The callback could get this from the client only through a library that it cannot reach. */
static _Thread_local struct download download;

static int on_progress(debuginfod_client *client, long done, long total)
{
	uint64_t now = monotonic_ns();

	(void)client;
	/* Until a server answers, `done` is not bytes, but counts the client's own rounds. */
	if (done > download.done + 1) {
		download.moved_at = now;
		if (total > 0)
			tell_progress(download.listener, "downloading %s: %s of %s", download.label,
				      say_size(done).text, say_size(total).text);
	}
	download.done = done;
	download.stalled = !getenv("DEBUGINFOD_TIMEOUT") && now - download.moved_at > STALL_NS;
	return download.stalled;
}

bool debuginfod_is_configured(void)
{
	const char *urls = getenv("DEBUGINFOD_URLS");

	return urls && urls[strspn(urls, " ")];
}

/* As debuginfod-client-config(7) has it. */
static struct path cache_directory(void)
{
	const char *chosen = getenv("DEBUGINFOD_CACHE_PATH"), *base = getenv("XDG_CACHE_HOME");
	const char *home = getenv("HOME") ?: "";
	struct path old = path_printf("%s/.debuginfod_client_cache", home);

	if (chosen)
		return path_printf("%s", chosen);
	if (access(old.text, F_OK) == 0)
		return old;
	return base ? path_printf("%s/debuginfod_client", base) :
		      path_printf("%s/.cache/debuginfod_client", home);
}

/*
 * The library of elfutils 0.188 takes a request that we gave up for one that no server can answer,
 * and notes that in an empty file. None of its users would then ask again for ten minutes.
 */
static void forget_miss(enum fetch_kind kind, const struct cookie *build_id)
{
	struct path path =
		path_printf("%s/%s/%s", cache_directory().text, cookie_hex(build_id).text,
			    kind == FETCH_DEBUG_FILE ? "debuginfo" : "executable");
	struct stat status;

	if (lstat(path.text, &status) == 0 && S_ISREG(status.st_mode) && !status.st_size)
		unlink(path.text);
}

/* Returns a descriptor, or a negative errno. */
static int find(const struct libdebuginfod *library, enum fetch_kind kind,
		const struct cookie *build_id, char **path)
{
	/* The library's cache must not get root's entries if sudo left it in the caller's home. */
	AS_CALLER_IF(caller_has_hand_in(cache_directory().text));
	debuginfod_client *client = library->debuginfod_begin();
	int result;

	if (!client)
		return -ENOMEM;
	library->debuginfod_set_progressfn(client, on_progress);
	result = (kind == FETCH_DEBUG_FILE ? library->debuginfod_find_debuginfo :
					     library->debuginfod_find_executable)(
		client, build_id->bytes, build_id->len, path);
	library->debuginfod_end(client);
	if (result >= 0 || !download.stalled)
		return result;
	forget_miss(kind, build_id);
	return -ETIME;
}

static bool give_up(struct debuginfod *debuginfod, const struct error *err)
{
	if (!atomic_exchange(&debuginfod->gave_up, true))
		tell_warning(debuginfod->listener, "debuginfod: %s; going on without it",
			     err->text);
	return false;
}

bool debuginfod_fetch(struct debuginfod *debuginfod, enum fetch_kind kind,
		      const struct cookie *build_id, const char *label, struct path *path,
		      struct error *err)
{
	static const char *const names[] = { FUNCTIONS(LIBRARY_NAME) NULL };
	struct libdebuginfod library;
	AUTO_FREE char *found = NULL;
	int fd;

	if (debuginfod->gave_up)
		return fail(err, "not asked, after an earlier failure");
	if (!library_load("libdebuginfod.so.1", names, &library, err))
		return give_up(debuginfod, err);
	download = (struct download){ .listener = debuginfod->listener,
				      .label = label,
				      .moved_at = monotonic_ns() };
	tell_progress(debuginfod->listener, "asking debuginfod for %s", label);
	fd = find(&library, kind, build_id, &found);
	tell_progress_done(debuginfod->listener);
	if (fd >= 0) {
		close(fd);
		*path = path_printf("%s", found);
		return true;
	}
	if (fd == -ENOENT || fd == -EFBIG)
		return fail(err,
			    fd == -EFBIG ? "it is over DEBUGINFOD_MAXSIZE" : "no server has it");
	error_set(err, "%s",
		  fd == -ETIME ? "no answer in time (DEBUGINFOD_TIMEOUT sets how long to wait)" :
				 strerror(-fd));
	return give_up(debuginfod, err);
}
