#include "recorder/sources/ptrace/tracee.h"

#include <elf.h>
#include <signal.h>
#include <stdio.h>
#include <sys/ptrace.h>
#include <sys/statvfs.h>
#include <sys/xattr.h>

static long status_number(const struct buffer *status, const char *label, long otherwise)
{
	const char *field = proc_status_field(status, label);

	return *field ? strtol(field, NULL, 10) : otherwise;
}

struct tracee *tracee_new(pid_t tid, pid_t *parent)
{
	AUTO(buffer_free) struct buffer status = proc_status(tid);
	struct tracee *tracee = malloc(sizeof(*tracee));

	if (!tracee)
		return NULL;
	*tracee = (struct tracee){ .pid = (pid_t)status_number(&status, "Tgid", tid),
				   .tid = tid,
				   .times_fd = -1,
				   .status_fd = -1 };
	*parent = tracee->pid == tid ? (pid_t)status_number(&status, "PPid", tid) : tracee->pid;
	return tracee;
}

void tracee_free(struct tracee *tracee)
{
	space_release(tracee->space);
	close_fd(&tracee->times_fd);
	close_fd(&tracee->status_fd);
	buffer_free(&tracee->running.stack);
	for (size_t i = 0; i < SLEEP_SITES; i++)
		buffer_free(&tracee->sleep_sites[i].stack);
	free(tracee);
}

void tracee_become_leader(struct tracee *tracee)
{
	close_fd(&tracee->times_fd);
	close_fd(&tracee->status_fd);
	tracee->tid = tracee->pid;
}

void tracee_read_times(struct tracee *tracee)
{
	char text[80], *at = text;
	struct thread_times times = {};

	if (proc_reread(&tracee->times_fd, tracee->pid, tracee->tid, "schedstat", text,
			sizeof(text))) {
		times.cpu_ns = strtoull(at, &at, 10);
		times.delay_ns = strtoull(at, &at, 10);
		times.turns = strtoull(at, &at, 10);
	}
	if (times.turns) {
		tracee->times = times;
	} else if (!tracee->times.turns) { /* a kernel without CONFIG_SCHED_INFO */
		tracee_read_status(tracee);
		tracee->times.cpu_ns = tracee->status.cpu_ns;
	}
}

void tracee_read_status(struct tracee *tracee)
{
	struct thread_status *status = &tracee->status;
	uint64_t fields[STAT_CPU + 1];
	char text[1024], *name, *at;

	proc_reread(&tracee->status_fd, tracee->pid, tracee->tid, "stat", text, sizeof(text));
	name = strchr(text, '(');
	at = strrchr(text, ')');
	if (!name || !at || strlen(at) < sizeof(") R"))
		return;
	snprintf(status->comm, sizeof(status->comm), "%.*s", (int)(at - name - 1), name + 1);
	status->state = at[2];
	at += strlen(") R");
	for (size_t i = STAT_STATE + 1; i <= STAT_CPU; i++)
		fields[i] = strtoull(at, &at, 10);
	status->cpu_ns = (fields[STAT_USER_TIME] + fields[STAT_SYSTEM_TIME]) *
			 (NS_PER_SECOND / sysconf(_SC_CLK_TCK));
	status->ignored_signals = fields[STAT_IGNORED];
	status->caught_signals = fields[STAT_CAUGHT];
	status->cpu = fields[STAT_CPU];
}

double tracee_read_last_run(const struct tracee *tracee)
{
	AUTO_CLOSE int fd = -1;
	const char *line;
	char text[256];

	proc_reread(&fd, tracee->pid, tracee->tid, "sched", text, sizeof(text));
	line = strstr(text, "\nse.exec_start");
	line = line ? strchr(line, ':') : NULL;
	return line ? strtod(line + 1, NULL) : 0;
}

/* How far a counter has grown since *count, which is brought up to date. -1 if it is not given. */
static long growth_of(const struct tracee *tracee, const char *label, long *count)
{
	AUTO(buffer_free) struct buffer status = proc_status(tracee->tid);
	long before = *count;

	*count = status_number(&status, label, before - 1);
	return *count - before;
}

bool tracee_was_preempted(struct tracee *tracee)
{
	return growth_of(tracee, "nonvoluntary_ctxt_switches", &tracee->preemptions) != 0;
}

bool tracee_has_only_stopped(struct tracee *tracee)
{
	return growth_of(tracee, "voluntary_ctxt_switches", &tracee->sleeps_and_stops) == 1;
}

bool tracee_read_place(const struct tracee *tracee, struct sleep_place *place)
{
	AUTO(buffer_free) struct buffer line = {};
	char *at;

	*place = (struct sleep_place){};
	if (!read_file(path_printf("/proc/%d/task/%d/syscall", tracee->pid, tracee->tid).text,
		       &line))
		return true;
	place->call.number = strtol(buffer_text(&line), &at, 10);
	for (size_t i = 0; place->call.number >= 0 && i < ARRAY_SIZE(place->call.args); i++)
		place->call.args[i] = strtoull(at, &at, 16);
	place->sp = strtoull(at, &at, 16);
	place->pc = strtoull(at, &at, 16);
	return place->sp;
}

bool tracee_ignores(struct tracee *tracee, int signal)
{
	uint64_t bit = UINT64_C(1) << (signal - 1);

	tracee_read_status(tracee);
	if (tracee->status.caught_signals & bit)
		return false;
	return (tracee->status.ignored_signals & bit) || signal == SIGCHLD || signal == SIGCONT ||
	       signal == SIGURG || signal == SIGWINCH;
}

/* Of a line that starts with the real id. */
static unsigned long effective_id(const struct buffer *status, const char *label)
{
	const char *second = strchr(proc_status_field(status, label), '\t');

	return second ? strtoul(second, NULL, 10) : 0;
}

bool privilege_was_withheld(pid_t tid)
{
	struct path program = path_printf("/proc/%d/exe", tid);
	bool has_capabilities = getxattr(program.text, "security.capability", NULL, 0) > 0;
	AUTO(buffer_free) struct buffer status = {};
	struct statvfs mount;
	struct stat file;

	if (stat(program.text, &file) != 0 ||
	    (!(file.st_mode & (S_ISUID | S_ISGID)) && !has_capabilities))
		return false;
	status = proc_status(tid);
	/* Then it would have had none anyway. */
	if (*proc_status_field(&status, "NoNewPrivs") == '1' ||
	    (statvfs(program.text, &mount) == 0 && (mount.f_flag & ST_NOSUID)))
		return false;
	return ((file.st_mode & S_ISUID) && file.st_uid != effective_id(&status, "Uid")) ||
	       ((file.st_mode & S_ISGID) && file.st_gid != effective_id(&status, "Gid")) ||
	       (has_capabilities && !strtoull(proc_status_field(&status, "CapPrm"), NULL, 16));
}

/* The address of the path that exec was given, if that leads to the program itself; or 0. */
static uint64_t find_path(pid_t tid, unsigned word, uint64_t environment)
{
	uint64_t at = environment, entry[2];
	struct path path = { .text = "" };

	while (peek_pair(tid, at, word, entry) && entry[0])
		at += word;
	for (at += word; peek_pair(tid, at, word, entry) && entry[0] != AT_EXECFN;
	     at += (uint64_t)2 * word)
		if (entry[0] == AT_NULL)
			return 0;
	peek(tid, entry[1], path.text, sizeof(path.text) - 1);
	path = path_printf("/proc/%d/%s/%s", tid, *path.text == '/' ? "root" : "cwd", path.text);
	return path_is_same_file(path.text, path_printf("/proc/%d/exe", tid).text) ? entry[1] : 0;
}

/* For a script's interpreter, or a program that was given by a descriptor. */
static uint64_t push_path(pid_t tid, uint64_t sp)
{
	static const char path[16] = "/proc/self/exe";
	uint64_t at = sp - 2 * sizeof(path); /* clear of what the call pushes */

	return poke(tid, at, path, sizeof(path)) ? at : 0;
}

bool privilege_restore(pid_t tid, const struct thread_registers *registers)
{
	unsigned word = registers->word;
	struct unwind_state state = {};
	uint64_t sp, count = 0, environment, path;

	/* No instruction has run, so the stack holds the arguments and the environment as given. */
	registers_to_state(registers, &state);
	sp = state.registers.value[state.arch->sp];
	if (peek(tid, sp, &count, word) != word)
		return false;
	environment = sp + (count + 2) * word;
	path = find_path(tid, word, environment) ?: push_path(tid, sp);
	return path && registers_execute(tid, *registers, path, sp + word, environment) &&
	       ptrace(PTRACE_DETACH, tid, 0, 0) == 0;
}
