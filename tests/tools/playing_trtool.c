/*
 * Linked into a copy of trtool, this takes the place of the recorder of `top`. The word that would
 * be the command is then a file or a FIFO with a written trace, and all else is as in the product.
 */
#include <fcntl.h>
#include <signal.h>

#include "base/io.h"
#include "recorder/recorder.h"

/* The linker sends the calls of recorder_new() here. It uses none of the later parameters. */
void play_trace(const struct record_options *options) __asm__("__wrap_recorder_new");

static void stop(int number)
{
	(void)number;
	_exit(0);
}

void play_trace(const struct record_options *options)
{
	int out = open(options->output, O_WRONLY), in;
	char block[4 * KIB];
	sigset_t none;
	ssize_t got;

	signal(SIGTERM, stop);
	sigemptyset(&none);
	sigprocmask(SIG_SETMASK, &none, NULL);
	/* With so little in flight, a test that has written much knows that the start was read. */
	fcntl(out, F_SETPIPE_SZ, (int)sizeof(block));
	in = open(options->argv[0], O_RDONLY);
	while ((got = read(in, block, sizeof(block))) > 0)
		if (write(out, block, got) != got)
			_exit(1);
	_exit(got < 0);
}
