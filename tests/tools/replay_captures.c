/*
 * Records as `tr record` does, but from captures that are given and not taken by the kernel.
 *
 *	replay_captures [-o TRACE] [--no-store] [--call-graph MODE] [--stack-bytes N] [--off-cpu]
 *			[--max-size BYTES] [--rotate] [COMMAND...]
 *
 * They come from standard input, or from descriptor 9 of the command (tests/programs/capture.h).
 * Each is a line. Numbers are hexadecimal, and a TIME is `now` or nanoseconds from the start.
 *
 *	fork TIME PID TID PARENT_PID PARENT_TID
 *	exec TIME PID TID NAME
 *	comm TIME PID TID NAME
 *	exit TIME PID TID
 *	map TIME PID TID START END OFFSET DEVICE INODE PATH
 *	maps PID			all that a process that is running has mapped
 *	sample TIME PID TID WEIGHT STACK
 *	wait TIME PID TID WEIGHT STACK	time that a thread was blocked
 *	ready TIME PID TID WEIGHT STACK	and that it waited for a CPU, as a sample of the same event
 *	lost TIME COUNT			samples
 *	blind TIME TIME			changes were lost between these
 *	advance TIME			all up to then has been given
 *	flush, settle, rotate		as the pipeline and its files have them
 *	sync				writes a newline back, for a command that waits for that
 *	end				ends the recording before the command
 *
 * A STACK is `chain ADDRESS...`, innermost first, or `copy E_MACHINE REGISTER... SIZE`, in DWARF's
 * order, after whose line come that many bytes from the stack pointer on.
 */
#include <err.h>
#include <getopt.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "recorder/describe.h"
#include "recorder/host/local.h"
#include "recorder/output/files.h"
#include "recorder/process/mapped_file.h"
#include "recorder/process/proc.h"
#include "recorder/runtimes/runtimes.h"

#define CAPTURES_FD 9
#define LARGEST_COPY 65528
#define LONGEST_CHAIN 127 /* the default of kernel.perf_event_max_stack */

enum {
	CLOCK_EVENT,
	BLOCKED_EVENT,
};

struct replay {
	struct file_options file_options;
	enum call_graph call_graph;
	uint64_t stack_bytes;
	bool no_store, off_cpu;

	struct store store;
	struct output_files files;
	struct pipeline *pipeline;
	struct error err;
	FILE *in;
	pid_t child;
	uint64_t start, latest;
	char *rest; /* of the line; NULL at its end */
};

static void print_warning(void *context, const char *text)
{
	(void)context;
	fprintf(stderr, "tr: warning: %s\n", text);
}

static const struct listener listener = { .warning = print_warning };

static const char *take_word(struct replay *replay)
{
	if (!replay->rest)
		errx(125, "a line is too short");
	return strsep(&replay->rest, " ");
}

static uint64_t hexadecimal(const char *word)
{
	char *end;
	uint64_t number = strtoull(word, &end, 16);

	if (end == word || *end)
		errx(125, "'%s' is not a number", word);
	return number;
}

static uint64_t take_number(struct replay *replay)
{
	return hexadecimal(take_word(replay));
}

static uint64_t take_time(struct replay *replay)
{
	const char *word = take_word(replay);
	uint64_t time = streq(word, "now") ? monotonic_ns() : replay->start + hexadecimal(word);

	replay->latest = MAX(replay->latest, time);
	return time;
}

static bool take_change(struct replay *replay, enum change_kind kind)
{
	struct change change = { .kind = kind, .time = take_time(replay) };

	if (kind == CHANGE_UNKNOWN) {
		change.until = take_time(replay);
	} else {
		change.pid = take_number(replay);
		change.tid = take_number(replay);
	}
	if (kind == CHANGE_FORK) {
		change.parent_pid = take_number(replay);
		change.parent_tid = take_number(replay);
	}
	snprintf(change.comm, sizeof(change.comm), "%s", replay->rest ?: "");
	return pipeline_change(replay->pipeline, &change, &replay->err);
}

static bool take_mapping(struct replay *replay)
{
	struct mapping mapping = { .time = take_time(replay), .protection = PROT_READ | PROT_EXEC };

	mapping.pid = take_number(replay);
	mapping.tid = take_number(replay);
	mapping.range.start = take_number(replay);
	mapping.range.end = take_number(replay);
	mapping.offset = take_number(replay);
	mapping.device = take_number(replay);
	mapping.inode = take_number(replay);
	mapping.name = replay->rest ?: "//anon";
	return pipeline_map(replay->pipeline, &mapping, &replay->err);
}

/* As a perf event would tell of it: with a build-id and a generation, and no escapes. */
static bool give_mapping(void *context, const struct mapping *listed)
{
	struct replay *replay = context;
	struct mapping mapping = *listed;
	struct path name = path_printf("%s", listed->name);

	for (char *at; (at = strstr(name.text, "\\012")); *at = '\n')
		memmove(at + 1, at + 4, strlen(at + 4) + 1);
	mapping.name = name.text;
	mapping_pin(&mapping);
	return pipeline_map(replay->pipeline, &mapping, &replay->err);
}

static void take_copy(struct replay *replay, struct unwind_state *user)
{
	static uint8_t stack[LARGEST_COPY];

	user->arch = arch_of_machine(take_number(replay));
	if (!user->arch)
		errx(125, "a stack is of an unknown machine");
	for (unsigned i = 0; i < user->arch->registers; i++)
		unwind_state_set(user, i, take_number(replay));
	user->stack = stack;
	user->stack_address = user->registers.value[user->arch->sp];
	user->stack_size = take_number(replay);
	if (user->stack_size > sizeof(stack) ||
	    fread(stack, 1, user->stack_size, replay->in) != user->stack_size)
		errx(125, "a stack is too large, or cut short");
}

/* As the kernel does it: on trust, for as long as there is memory to read. */
static size_t follow_frame_pointers(const struct unwind_state *user, uint64_t *chain)
{
	uint64_t frame = user->registers.value[user->arch->fp];
	size_t len = 1;

	chain[0] = user->registers.value[user->arch->pc];
	while (len < LONGEST_CHAIN &&
	       unwind_state_read(user, frame + user->arch->word, &chain[len]) &&
	       unwind_state_read(user, frame, &frame))
		len++;
	return len;
}

static bool take_sample(struct replay *replay, enum thread_state state)
{
	uint64_t chain[LONGEST_CHAIN] = {};
	struct capture capture = { .time = take_time(replay),
				   .event = state == STATE_RUNNING ? CLOCK_EVENT : BLOCKED_EVENT,
				   .has_stack = replay->call_graph != CALL_GRAPH_NONE,
				   .user_chain.at = chain };
	struct unwind_state *user = &capture.user;

	capture.pid = take_number(replay);
	capture.tid = take_number(replay);
	capture.weight = take_number(replay);
	if (streq(take_word(replay), "copy")) {
		take_copy(replay, user);
		chain[0] = user->registers.value[user->arch->pc];
		if (replay->call_graph == CALL_GRAPH_FP)
			capture.user_chain.len = follow_frame_pointers(user, chain);
		user->stack_size = MIN(user->stack_size, replay->stack_bytes);
	}
	while (replay->rest && capture.user_chain.len < LONGEST_CHAIN)
		chain[capture.user_chain.len++] = take_number(replay);
	capture.ip = chain[0];
	if (!capture.has_stack) {
		capture.user = (struct unwind_state){};
		capture.user_chain.len = 0;
	}
	if (state != STATE_RUNNING)
		attributes_put(&capture.attributes, ATTRIBUTE_STATE, state);
	return pipeline_sample(replay->pipeline, &capture, &replay->err);
}

static bool take_loss(struct replay *replay)
{
	uint64_t time = take_time(replay);
	struct loss_record loss = { .kind = LOSS_SAMPLES, .count = take_number(replay) };

	return sink_loss(&replay->pipeline->sink, time, loss, &replay->err);
}

static bool obey(struct replay *replay, const char *verb)
{
	static const char *const changes[] = { [CHANGE_FORK] = "fork",
					       [CHANGE_COMM] = "comm",
					       [CHANGE_EXEC] = "exec",
					       [CHANGE_EXIT] = "exit",
					       [CHANGE_UNKNOWN] = "blind" };

	for (size_t kind = 0; kind < ARRAY_SIZE(changes); kind++)
		if (changes[kind] && streq(verb, changes[kind]))
			return take_change(replay, kind);
	if (streq(verb, "map"))
		return take_mapping(replay);
	if (streq(verb, "maps")) {
		uint32_t pid = take_number(replay);

		return proc_each_mapping(pid, pid, PROT_EXEC, give_mapping, replay);
	}
	if (streq(verb, "sample"))
		return take_sample(replay, STATE_RUNNING);
	if (streq(verb, "wait"))
		return take_sample(replay, STATE_BLOCKED);
	if (streq(verb, "ready"))
		return take_sample(replay, STATE_READY);
	if (streq(verb, "lost"))
		return take_loss(replay);
	if (streq(verb, "advance"))
		return pipeline_advance(replay->pipeline, take_time(replay), &replay->err);
	if (streq(verb, "flush"))
		return sink_flush(&replay->pipeline->sink, false, &replay->err);
	if (streq(verb, "settle"))
		return sink_flush(&replay->pipeline->sink, true, &replay->err);
	if (streq(verb, "rotate"))
		return files_rotate(&replay->files, &replay->err);
	if (streq(verb, "sync"))
		return write_all(fileno(replay->in), "\n", 1) ||
		       fail_errno(&replay->err, "cannot answer the command");
	return fail(&replay->err, "'%s' is not a kind of capture", verb);
}

static bool take_all(struct replay *replay)
{
	char line[2 * PATH_MAX];

	while (fgets(line, sizeof(line), replay->in) && !streq(line, "end\n")) {
		line[strcspn(line, "\n")] = '\0';
		replay->rest = line;
		if (!obey(replay, take_word(replay)))
			return false;
	}
	return true;
}

static bool define_events(struct replay *replay)
{
	struct record stream = { .type = RECORD_STREAM,
				 .stream = { .source = "perf",
					     .big_endian = BYTE_ORDER == BIG_ENDIAN,
					     .pointer_size = sizeof(void *),
					     .long_size = sizeof(long) } };
	struct record clock = { .type = RECORD_EVENT,
				.event = { .id = CLOCK_EVENT,
					   .name = "cpu-clock",
					   .unit = UNIT_NS,
					   .period = NS_PER_MS,
					   .call_graph = replay->call_graph,
					   .stack_bytes = replay->stack_bytes } };
	struct record blocked = clock;

	blocked.event.id = BLOCKED_EVENT;
	blocked.event.period = 0;
	event_set_waiting(&blocked.event, STATE_BLOCKED);
	return pipeline_record(replay->pipeline, &stream, &replay->err) &&
	       pipeline_record(replay->pipeline, &clock, &replay->err) &&
	       (!replay->off_cpu || pipeline_record(replay->pipeline, &blocked, &replay->err));
}

static bool begin(struct replay *replay, char **command)
{
	struct record start = { .type = RECORD_RUN_START,
				.time = replay->start,
				.run.pid = replay->child };
	int fd;

	if (!store_locate(&replay->store, &replay->err) ||
	    (fd = files_open(&replay->files, &replay->err)) < 0)
		return false;
	replay->pipeline = pipeline_new(fd);
	if (!replay->pipeline ||
	    !local_host_attach(replay->pipeline, &replay->store, !replay->no_store, &listener) ||
	    !runtimes_attach(&replay->pipeline->objects, &silent_listener))
		return fail_memory(&replay->err);
	files_attach(&replay->files, &replay->pipeline->sink);
	return describe_recording(&replay->pipeline->sink, command, &replay->err) &&
	       define_events(replay) && pipeline_record(replay->pipeline, &start, &replay->err) &&
	       files_publish(&replay->files, &replay->err);
}

static int wait_for_command(struct replay *replay)
{
	int status = 0;

	if (replay->child)
		waitpid(replay->child, &status, 0);
	replay->child = 0;
	return WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
}

static bool finish(struct replay *replay, int *status)
{
	struct change exit = { .kind = CHANGE_EXIT, .pid = replay->child, .tid = replay->child };
	struct record end = { .type = RECORD_RUN_END, .time = replay->latest };
	struct record_totals totals;

	if (replay->child && feof(replay->in)) {
		*status = wait_for_command(replay);
		exit.time = end.time = monotonic_ns();
		if (!pipeline_change(replay->pipeline, &exit, &replay->err))
			return false;
	}
	return pipeline_record(replay->pipeline, &end, &replay->err) &&
	       files_finish(&replay->files, &totals, &replay->err);
}

static void start_command(struct replay *replay, char **command)
{
	int ends[2];

	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0 ||
	    (replay->child = fork()) < 0)
		err(125, "cannot start %s", *command);
	if (!replay->child) {
		if (dup2(dup(ends[1]), CAPTURES_FD) >= 0 && setenv("CAPTURED", "1", 1) == 0)
			execvp(*command, command);
		err(127, "%s", *command);
	}
	close(ends[1]);
	replay->in = fdopen(ends[0], "r");
}

static void parse_options(struct replay *replay, int argc, char **argv)
{
	static const struct option options[] = {
		{ .name = "no-store", .val = 'n' },
		{ .name = "off-cpu", .val = 'w' },
		{ .name = "rotate", .val = 'r' },
		{ .name = "call-graph", .has_arg = required_argument, .val = 'g' },
		{ .name = "stack-bytes", .has_arg = required_argument, .val = 's' },
		{ .name = "max-size", .has_arg = required_argument, .val = 'm' },
		{},
	};

	for (int letter; (letter = getopt_long(argc, argv, "+o:", options, NULL)) != -1;) {
		replay->no_store |= letter == 'n';
		replay->off_cpu |= letter == 'w';
		replay->file_options.rotates |= letter == 'r';
		if (letter == 'o')
			replay->files.path = optarg;
		else if (letter == 'g')
			replay->call_graph = streq(optarg, "none") ? CALL_GRAPH_NONE :
					     streq(optarg, "fp")   ? CALL_GRAPH_FP :
								     CALL_GRAPH_DWARF;
		else if (letter == 's')
			replay->stack_bytes = strtoull(optarg, NULL, 10);
		else if (letter == 'm')
			replay->file_options.max_size = strtoull(optarg, NULL, 10);
		else if (letter == '?')
			exit(125);
	}
}

int main(int argc, char **argv)
{
	struct replay replay = { .call_graph = CALL_GRAPH_DWARF,
				 .stack_bytes = LARGEST_COPY,
				 .files = { .options = &replay.file_options,
					    .path = "tr.dat",
					    .listener = &listener,
					    .output.draft = DRAFT_INIT },
				 .in = stdin };
	int status = 0;

	parse_options(&replay, argc, argv);
	replay.start = replay.latest = monotonic_ns();
	if (optind < argc)
		start_command(&replay, argv + optind);
	if (!begin(&replay, optind < argc ? argv + optind : argv) || !take_all(&replay) ||
	    !finish(&replay, &status)) {
		warnx("%s", replay.err.text);
		status = 125;
	}
	pipeline_free(replay.pipeline);
	files_close(&replay.files);
	fclose(replay.in);
	return wait_for_command(&replay) ?: status;
}
