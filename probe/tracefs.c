#include "probe/tracefs.h"

#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <linux/magic.h>
#include <linux/mount.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/statfs.h>
#include <sys/syscall.h>
#include <sys/wait.h>

/* Then come the pid namespace, the pid, and a number for each recording of that process. */
#define GROUP_PREFIX "trtool_"
/* The kernel takes about a tenth of a second to close each of a dead recorder's events. */
#define SWEEP_PAUSE_US 50000
#define MOST_SWEEPS 12000

/* With the most calls at a time that the kernel grants. By default it is ready for about ten. */
#define KRETPROBE "r4096"

/* Indexed by probe_is_kernel(). */
static const char *const probe_files[] = { "uprobe_events", "kprobe_events" };

static int open_mounted(const char *path)
{
	AUTO_CLOSE int fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	struct statfs status;

	return fd >= 0 && fstatfs(fd, &status) == 0 && status.f_type == TRACEFS_MAGIC ?
		       take_fd(&fd) :
		       -1;
}

/* The mount is attached nowhere, and goes with the descriptor. */
static int mount_detached(void)
{
	AUTO_CLOSE int context = (int)syscall(SYS_fsopen, "tracefs", FSOPEN_CLOEXEC);

	if (context < 0 || syscall(SYS_fsconfig, context, FSCONFIG_CMD_CREATE, NULL, NULL, 0) != 0)
		return -1;
	return (int)syscall(SYS_fsmount, context, FSMOUNT_CLOEXEC, 0);
}

struct path tracefs_path(const struct tracefs *tracefs, const char *name)
{
	return path_printf("%s/%s", path_of_fd(tracefs->fd).text, name);
}

static struct path own_prefix(void)
{
	struct stat status = {};

	stat("/proc/self/ns/pid", &status);
	return path_printf(GROUP_PREFIX "%llu_", (unsigned long long)status.st_ino);
}

bool tracefs_open(struct tracefs *tracefs, struct error *err)
{
	if (tracefs->fd < 0)
		tracefs->fd = open_mounted("/sys/kernel/tracing");
	if (tracefs->fd < 0)
		tracefs->fd = mount_detached();
	if (tracefs->fd < 0 && errno == ENODEV)
		return fail(err, "this kernel has no tracefs; it needs CONFIG_TRACING");
	if (tracefs->fd < 0)
		return fail(err, "probes and tracepoints need root (tracefs: %s)", strerror(errno));
	snprintf(tracefs->group, sizeof(tracefs->group), "%.32s%d_%d", own_prefix().text, getpid(),
		 tracefs->fd);
	return true;
}

/* Never truncated, which would remove everybody's probes. */
static bool append_line(const struct tracefs *tracefs, size_t file, const char *line)
{
	AUTO_CLOSE int fd = openat(tracefs->fd, probe_files[file], O_WRONLY | O_APPEND | O_CLOEXEC);
	bool done = fd >= 0 && write_all(fd, line, strlen(line));
	int error = errno;

	close_fd(&fd);
	errno = error;
	return done;
}

static bool is_left_behind(const char *event)
{
	struct path prefix = own_prefix();
	long pid;
	char *end;

	if (!starts_with(event, prefix.text))
		return false;
	pid = strtol(event + strlen(prefix.text), &end, 10);
	return *end == '_' && pid > 0 && pid <= INT_MAX && kill((pid_t)pid, 0) != 0 &&
	       errno == ESRCH;
}

/*
 * A line is "p:GROUP/NAME PLACE...". A recorder that was killed may have had our own pid. False if
 * a probe is still in use.
 */
static bool remove_probes(const struct tracefs *tracefs, bool sweeps)
{
	struct path ours = path_printf("%s/", tracefs->group);
	bool is_busy = false;

	for (size_t file = 0; file < ARRAY_SIZE(probe_files); file++) {
		AUTO(buffer_free) struct buffer lines = {};

		if (!read_file(tracefs_path(tracefs, probe_files[file]).text, &lines))
			continue;
		for (char *rest = (char *)lines.at; rest;) {
			char *line = strsep(&rest, "\n"), *colon = strchr(strsep(&line, " "), ':');

			if (colon && (starts_with(colon + 1, ours.text) ||
				      (sweeps && is_left_behind(colon + 1))))
				is_busy |= !append_line(tracefs, file,
							path_printf("-%s\n", colon).text) &&
					   errno == EBUSY;
		}
	}
	return !is_busy;
}

static _Noreturn void sweep_after_us(const struct tracefs *tracefs, int lifeline)
{
	sigset_t all;
	char nothing;

	sigfillset(&all);
	sigprocmask(SIG_BLOCK, &all, NULL);
	prctl(PR_SET_NAME, "tr-sweeper");
	close_all_but(lifeline, tracefs->fd);
	(void)!chdir("/");
	read_full(lifeline, &nothing, 1);
	for (unsigned i = 0; i < MOST_SWEEPS && !remove_probes(tracefs, false); i++)
		usleep(SWEEP_PAUSE_US);
	_exit(0);
}

/*
 * A definition outlives its process, and the probes that die with a descriptor cannot follow forks.
 * If there can be no sweeper, the next recorder does its work.
 */
static void start_sweeper(struct tracefs *tracefs)
{
	int ends[2];
	pid_t pid;

	if (pipe2(ends, O_CLOEXEC) != 0)
		return;
	pid = fork();
	if (pid == 0) {
		close(ends[1]);
		sweep_after_us(tracefs, ends[0]);
	}
	close(ends[0]);
	if (pid < 0) {
		close(ends[1]);
		return;
	}
	/* Out of the reach of a kill that is aimed at our whole job. */
	setpgid(pid, pid);
	tracefs->sweeper = pid;
	tracefs->lifeline = ends[1];
}

void tracefs_close(struct tracefs *tracefs)
{
	if (tracefs->has_defined)
		remove_probes(tracefs, false);
	if (tracefs->sweeper) {
		kill(tracefs->sweeper, SIGKILL);
		TEMP_FAILURE_RETRY(waitpid(tracefs->sweeper, NULL, 0));
		close(tracefs->lifeline);
	}
	tracefs->sweeper = 0;
	tracefs->has_defined = false;
	close_fd(&tracefs->fd);
}

/* kprobe_profile leaves the group out, so the name has it too. */
struct path tracefs_own_event(const struct tracefs *tracefs, unsigned number)
{
	return path_printf("%s/%s_%u", tracefs->group, tracefs->group, number);
}

bool tracefs_define(struct tracefs *tracefs, enum probe_kind kind, unsigned number,
		    const char *site, struct error *err)
{
	size_t file = probe_is_kernel(kind);
	const char *type = kind == PROBE_KRETPROBE ? KRETPROBE :
			   kind == PROBE_URETPROBE ? "r" :
						     "p";
	struct path line =
		path_printf("%s:%s %s\n", type, tracefs_own_event(tracefs, number).text, site);

	if (faccessat(tracefs->fd, probe_files[file], W_OK, AT_EACCESS) != 0)
		return errno == ENOENT ?
			       fail(err,
				    "this kernel has no %cprobes; it needs CONFIG_%cPROBE_EVENTS",
				    "uk"[file], "UK"[file]) :
			       fail(err, "probes need root (tracefs: %s)", strerror(errno));
	if (!tracefs->has_defined) {
		remove_probes(tracefs, true);
		start_sweeper(tracefs);
	}
	tracefs->has_defined = true;
	if (!line.text[0])
		return fail(err, "its definition is too long");
	if (append_line(tracefs, file, line.text))
		return true;
	if (errno == ENOENT && probe_is_kernel(kind))
		return fail(err, "the kernel has no such function");
	return fail_errno(err, "the kernel refuses the probe");
}

/* A line is "NAME HITS MISSES". */
bool tracefs_next_kprobe(const struct tracefs *tracefs, char **profile, unsigned *number,
			 uint64_t *misses)
{
	struct path ours = path_printf("%s_", tracefs->group);

	for (char *at; (at = strsep(profile, "\n"));) {
		at += strspn(at, " ");
		if (!starts_with(at, ours.text))
			continue;
		*number = strtoul(at + strlen(ours.text), &at, 10);
		(void)strtoull(at, &at, 10);
		*misses = strtoull(at, NULL, 10);
		return true;
	}
	return false;
}

/* The events of "ftrace" cannot be opened through perf_event_open. */
bool tracefs_find(const struct tracefs *tracefs, const char *system, const char *name,
		  struct arena *arena, struct strings *out)
{
	struct path events = tracefs_path(tracefs, "events/");
	glob_t found = {};
	bool kept = true;

	glob(path_printf("%s%s/%s/id", events.text, system, name).text, 0, NULL, &found);
	for (size_t i = 0; kept && i < found.gl_pathc; i++) {
		char *text = found.gl_pathv[i] + strlen(events.text);
		const char *both;

		*strrchr(text, '/') = '\0';
		*strchr(text, '/') = ':';
		if (!starts_with(text, GROUP_PREFIX) && !starts_with(text, "ftrace:"))
			kept = (both = arena_string(arena, text)) && vec_push(out, both);
	}
	globfree(&found);
	return kept;
}
