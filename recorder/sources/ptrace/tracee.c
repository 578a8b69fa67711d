#include "recorder/sources/ptrace/tracee.h"

#include <elf.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/ptrace.h>

static long status_number(const struct buffer *status, const char *label, long otherwise)
{
	const char *field = proc_status_field(status, label);

	return *field ? strtol(field, NULL, 10) : otherwise;
}

struct tracee *tracee_new(pid_t tid)
{
	AUTO(buffer_free) struct buffer status = proc_status(tid);
	struct tracee *tracee = malloc(sizeof(*tracee));

	if (!tracee)
		return NULL;
	*tracee = (struct tracee){ .pid = (pid_t)status_number(&status, "Tgid", tid),
				   .tid = tid,
				   .times_fd = -1,
				   .status_fd = -1 };
	tracee->parent =
		tracee->pid == tid ? (pid_t)status_number(&status, "PPid", tid) : tracee->pid;
	return tracee;
}

static void kept_capture_free(struct kept_capture *kept)
{
	buffer_free(&kept->stack);
	buffer_free(&kept->python_frames);
}

void tracee_free(struct tracee *tracee)
{
	close_fd(&tracee->times_fd);
	close_fd(&tracee->status_fd);
	kept_capture_free(&tracee->running);
	for (size_t i = 0; i < SLEEP_SITES; i++)
		kept_capture_free(&tracee->sleep_sites[i]);
	free(tracee);
}

void tracee_become_leader(struct tracee *tracee)
{
	close_fd(&tracee->times_fd);
	close_fd(&tracee->status_fd);
	tracee->tid = tracee->pid;
}

void tracee_interrupt(struct tracee *tracee)
{
	if (!tracee->is_interrupted && !tracee->is_held)
		tracee->is_interrupted = ptrace(PTRACE_INTERRUPT, tracee->tid, 0, 0) == 0;
}

void tracee_assume_word(struct tracee *tracee)
{
	AUTO_CLOSE int fd =
		open(path_printf("/proc/%d/exe", tracee->tid).text, O_RDONLY | O_CLOEXEC);
	uint8_t class = ELFCLASS64;

	read_at(fd, &class, sizeof(class), EI_CLASS);
	tracee->registers.word = class == ELFCLASS32 ? 4 : 8;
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
