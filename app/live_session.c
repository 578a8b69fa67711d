#include "app/live_session.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "base/memstream.h"
#include "base/text.h"
#include "base/units.h"

#define TAIL_BYTES (256 * KIB)
#define LONGEST_LINE 512
/* A minute of one CPU's samples, for while the reader loads a large file's debug information. */
#define PIPE_BYTES MIB
#define GRACE_MS 3000
#define STEP_MS 20
/* After a signal, we end by then even if the terminal takes no output. */
#define LAST_RESORT_S 10

static volatile sig_atomic_t is_interrupted;

static void interrupt(int number)
{
	(void)number;
	if (!is_interrupted)
		alarm(LAST_RESORT_S);
	is_interrupted = true;
}

static void take_signals(void)
{
	static const int numbers[] = { SIGINT, SIGTERM, SIGHUP };

	for (size_t i = 0; i < ARRAY_SIZE(numbers); i++)
		if (signal(numbers[i], interrupt) == SIG_IGN)
			signal(numbers[i], SIG_IGN);
	signal(SIGPIPE, SIG_IGN);
}

/* In a session of its own, the command cannot reach the terminal through /dev/tty either. */
static void leave_terminal(int output)
{
	AUTO_CLOSE int nothing = open("/dev/null", O_RDONLY | O_CLOEXEC);

	setsid();
	if (isatty(STDIN_FILENO))
		dup2(nothing, STDIN_FILENO);
	dup2(output, STDOUT_FILENO);
	if (isatty(STDERR_FILENO))
		dup2(output, STDERR_FILENO);
}

static bool record(struct record_options *options, int trace, struct listener listener,
		   struct error *err)
{
	struct path path = path_of_fd(trace);
	struct supervisor supervisor;
	struct recorder *recorder;
	struct error later;
	struct record_totals totals;
	int status;
	bool done;

	options->output = path.text;
	/* It would get between the lines of a table. */
	listener.progress = NULL;
	if (!supervisor_start(&supervisor, err) ||
	    !(recorder = recorder_new(options, &supervisor, &listener, err)))
		return false;
	close(trace);
	prctl(PR_SET_PDEATHSIG, SIGTERM);
	done = recorder_run(recorder, RUN_RECORDED, &status, err);
	done &= recorder_finish(recorder, &totals, done ? err : &later);
	recorder_free(recorder);
	if (done && status && !supervisor.interruption)
		tell_message(&listener, "the command ended with status %d", status);
	return done;
}

static void capture(struct top_session *session, const char *data, size_t size)
{
	struct buffer *tail = &session->tail;

	pthread_mutex_lock(&session->lock);
	buffer_bytes(tail, data, size);
	if (tail->len > 2 * TAIL_BYTES) {
		size_t excess = tail->len - TAIL_BYTES;

		session->dropped += excess;
		vec_drop_front(tail, excess);
	}
	pthread_mutex_unlock(&session->lock);
}

static void capture_warning(void *session, const char *text)
{
	AUTO(memstream_free) struct memstream line = {};

	if (memstream_begin(&line))
		text_put_message(line.out, WARNING_PREFIX, text);
	if (memstream_text(&line))
		capture(session, line.text, line.size);
}

/* What the command left running may keep the pipe open, and even full, for ever. */
static void *drain(void *argument)
{
	struct top_session *session = argument;
	struct pollfd in = { .fd = session->output, .events = POLLIN };
	char block[64 * KIB];

	for (bool is_last = false; !is_last;) {
		ssize_t got;

		is_last = session->is_closing;
		if (poll(&in, 1, is_last ? 0 : 5 * STEP_MS) <= 0)
			continue;
		got = read(in.fd, block, sizeof(block));
		if (got <= 0)
			break;
		capture(session, block, got);
	}
	return NULL;
}

static void *read_trace(void *argument)
{
	struct top_session *session = argument;
	char block[4 * KIB];

	session->has_failed = !feed_run(&session->feed, path_of_fd(session->trace).text,
					session->options, &session->listener, &session->err);
	/* The recorder must be able to finish all the same. */
	while (read_full(session->trace, block, sizeof(block)) > 0)
		continue;
	session->is_over = true;
	return NULL;
}

static bool start_threads(struct top_session *session, struct error *err)
{
	static const int faults[] = { SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT };
	sigset_t others, before;
	int error;

	sigfillset(&others);
	for (size_t i = 0; i < ARRAY_SIZE(faults); i++)
		sigdelset(&others, faults[i]);
	pthread_sigmask(SIG_BLOCK, &others, &before);
	error = pthread_create(&session->reader, NULL, read_trace, session);
	session->has_reader = !error;
	if (!error && session->is_capturing) {
		error = pthread_create(&session->drainer, NULL, drain, session);
		session->has_drainer = !error;
	}
	pthread_sigmask(SIG_SETMASK, &before, NULL);
	errno = error;
	return !error || fail_errno(err, "cannot start a thread");
}

static bool open_pipe(int *from, int *to)
{
	int ends[2];

	if (pipe2(ends, O_CLOEXEC) != 0)
		return false;
	*from = ends[0];
	*to = ends[1];
	return true;
}

bool session_start(struct top_session *session, const struct top_plan *plan, struct error *err)
{
	AUTO_CLOSE int trace = -1, output = -1;
	/* If this were ignored, the recorder's status would be lost. */
	sighandler_t on_child = signal(SIGCHLD, SIG_DFL);
	pid_t pid;

	*session = (struct top_session){ .options = plan->read,
					 .terminal = plan->listener,
					 .listener = *plan->listener,
					 .trace = -1,
					 .output = -1,
					 .is_capturing = plan->captures,
					 .lock = PTHREAD_MUTEX_INITIALIZER };
	totals_init(&session->totals, plan->window_ns);
	session->has_command = plan->record->argv[0];
	session->feed.totals = &session->totals;
	if (plan->captures)
		session->listener =
			(struct listener){ .warning = capture_warning, .context = session };
	if (!open_pipe(&session->trace, &trace) ||
	    (plan->captures && !open_pipe(&session->output, &output)) || (pid = fork()) < 0)
		return fail_errno(err, "cannot start the recorder");
	if (!pid) {
		signal(SIGCHLD, on_child);
		close_fd(&session->trace);
		close_fd(&session->output);
		if (plan->captures)
			leave_terminal(output);
		plan->record->child_output = plan->captures ? OUTPUT_SHARED : OUTPUT_TO_STDERR;
		if (record(plan->record, trace, *plan->listener, err))
			_exit(0);
		tell_message(plan->listener, "%s", err->text);
		_exit(EXIT_FAILURE);
	}
	session->recorder = pid;
	fcntl(trace, F_SETPIPE_SZ, PIPE_BYTES);
	take_signals();
	raise_file_limit();
	return start_threads(session, err);
}

bool session_should_end(const struct top_session *session)
{
	return session->is_over || session->has_failed || is_interrupted;
}

void session_put_tail(struct top_session *session, FILE *out, size_t lines)
{
	const struct buffer *tail = &session->tail;
	size_t start, end;

	pthread_mutex_lock(&session->lock);
	end = tail->len - (tail->len && tail->at[tail->len - 1] == '\n');
	for (start = end; start && (tail->at[start - 1] != '\n' || --lines);)
		start--;
	while (start < end) {
		const char *line = (const char *)tail->at + start, *again;
		size_t len =
			(const char *)(memchr(line, '\n', end - start) ?: tail->at + end) - line;

		start += len + 1;
		/* Of a progress bar, only the last state. */
		again = len ? memrchr(line, '\r', len - 1) : NULL;
		len -= again ? (size_t)(again + 1 - line) : 0;
		line = again ? again + 1 : line;
		len -= len && line[len - 1] == '\r';
		text_put_line(out, path_printf("%.*s", (int)MIN(len, LONGEST_LINE), line).text);
	}
	pthread_mutex_unlock(&session->lock);
}

static bool has_exited(pid_t pid)
{
	siginfo_t info = {};

	return waitid(P_PID, pid, &info, WEXITED | WNOHANG | WNOWAIT) != 0 || info.si_pid;
}

/* The recorder passes the signal on to its command. False if it had to be killed. */
static bool stop_recorder(const struct top_session *session)
{
	bool has_stopped;

	/* Ctrl-C has reached a command on our terminal by itself, and it should have its say. */
	for (int ms = 0; is_interrupted && !session->is_capturing && ms < GRACE_MS / 6 &&
			 !has_exited(session->recorder);
	     ms += STEP_MS)
		poll(NULL, 0, STEP_MS);
	kill(session->recorder, SIGTERM);
	for (int ms = 0; ms < GRACE_MS && !has_exited(session->recorder); ms += STEP_MS)
		poll(NULL, 0, STEP_MS);
	has_stopped = has_exited(session->recorder);
	kill(session->recorder, SIGKILL);
	/* To the rest of the command's session, it is as if its terminal had been closed. */
	if (session->is_capturing)
		kill(-session->recorder, SIGHUP);
	return has_stopped;
}

static void pass_on_captured(const struct top_session *session, FILE *out)
{
	const struct buffer *tail = &session->tail;

	if (session->dropped)
		tell_message(
			session->terminal,
			"the first %s of the command's output were not kept; --stdio shows all of it",
			say_size(session->dropped).text);
	if (!tail->len)
		return;
	fwrite(tail->at, 1, tail->len, out);
	if (tail->at[tail->len - 1] != '\n')
		fputc('\n', out);
	fflush(out);
}

bool session_finish(struct top_session *session, FILE *out)
{
	bool has_stopped;
	int status = 0;

	if (!session->recorder)
		return false;
	has_stopped = session->is_over || stop_recorder(session);
	TEMP_FAILURE_RETRY(waitpid(session->recorder, &status, 0));
	session->recorder = 0;
	if (session->has_reader)
		pthread_join(session->reader, NULL);
	session->is_closing = true;
	if (session->has_drainer)
		pthread_join(session->drainer, NULL);
	pass_on_captured(session, out);
	if (!has_stopped && session->has_command)
		tell_message(session->terminal,
			     "the command did not end on SIGTERM, and may still be running");
	else if (has_stopped && WIFSIGNALED(status))
		tell_message(session->terminal, "the recorder was ended by a signal: %s",
			     strsignal(WTERMSIG(status)));
	/* A recorder that failed has said why, and its trace is of no interest. */
	if (has_stopped && status)
		return false;
	if (session->has_failed)
		tell_message(session->terminal, "%s", session->err.text);
	return !session->has_failed;
}

void session_free(struct top_session *session)
{
	totals_free(&session->totals);
	feed_free(&session->feed);
	buffer_free(&session->tail);
	close_fd(&session->trace);
	close_fd(&session->output);
}
