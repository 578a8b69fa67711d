#include <errno.h>
#include <fcntl.h>
#include <signal.h>

#include "base/clock.h"
#include "cli/commands/catalog.h"
#include "cli/common/terminal.h"
#include "cli/help/help.h"
#include "recorder/sources/ptrace/spawn.h"

/*
 * If a standard descriptor is closed, a trace could be opened in its place and get our messages.
 * The stand-in fails when it is used, and is gone again for a command that we run.
 */
static void hold_standard_descriptors(void)
{
	int fd;

	while ((fd = open("/", O_PATH | O_CLOEXEC)) >= 0 && fd <= STDERR_FILENO)
		continue;
	close_fd(&fd);
}

static void do_nothing(int signal)
{
	(void)signal;
}

/* A file that is too large should be an error. Unlike SIG_IGN, a handler ends at exec. */
static void survive_size_limit(void)
{
	if (signal(SIGXFSZ, do_nothing) == SIG_IGN)
		signal(SIGXFSZ, SIG_IGN);
}

int main(int argc, char **argv)
{
	const struct command *command;
	int status;

	hold_standard_descriptors();
	survive_size_limit();
	clock_enter_namespace();
	if (argc == 1 && streq(*argv, TRACER_NAME))
		tracer_main();
	setvbuf(stderr, NULL, _IOLBF, 0);
	if (argc < 2) {
		overview_help(stderr);
		return STATUS_FAILED;
	}
	if (streq(argv[1], "--complete")) {
		complete_words(argv + 2, stdout);
		return 0;
	}
	if (streq(argv[1], "--help") || streq(argv[1], "-h"))
		command = &help_command;
	else
		command = command_find_or_say(streq(argv[1], "--version") ? "version" : argv[1]);
	if (!command)
		return STATUS_FAILED;
	status = command->run(argc - 1, argv + 1);
	if (fflush(stdout) == 0 && !ferror(stdout))
		return status;
	say("cannot write the output: %s", strerror(errno));
	return command->failure_status ?: STATUS_FAILED;
}
