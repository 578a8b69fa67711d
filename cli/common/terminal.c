#include "cli/common/terminal.h"

#include <signal.h>
#include <stdarg.h>
#include <sys/ioctl.h>

#include "base/text.h"

#define USUAL_COLUMNS 80

/* Guarded by the lock of stderr. */
static bool shows_progress;

static void clear_progress(void)
{
	if (shows_progress)
		fputs("\r\033[K", stderr);
	shows_progress = false;
}

static void put_message(const char *prefix, const char *text)
{
	flockfile(stderr);
	clear_progress();
	text_put_message(stderr, prefix, text);
	fflush(stderr);
	funlockfile(stderr);
}

void say(const char *format, ...)
{
	char text[2 * sizeof(struct error)];
	va_list args;

	va_start(args, format);
	vsnprintf(text, sizeof(text), format, args);
	va_end(args);
	put_message("tr: ", text);
}

int say_failure(const struct error *err, int status)
{
	say("%s", err->text);
	return status;
}

static void hear_warning(void *context, const char *text)
{
	(void)context;
	put_message(WARNING_PREFIX, text);
}

static void hear_note(void *context, const char *text)
{
	(void)context;
	put_message("tr: note: ", text);
}

static void hear_message(void *context, const char *text)
{
	(void)context;
	put_message("tr: ", text);
}

/* A line that wrapped could not be taken back. */
static int progress_width(void)
{
	struct winsize size = {};

	ioctl(STDERR_FILENO, TIOCGWINSZ, &size);
	return MAX((size.ws_col ?: USUAL_COLUMNS) - (int)sizeof("tr: "), 0);
}

static void hear_progress(void *context, const char *text)
{
	(void)context;
	if (!isatty(STDERR_FILENO) || streq(getenv("TERM") ?: "", "dumb"))
		return;
	flockfile(stderr);
	clear_progress();
	if (text) {
		fputs("tr: ", stderr);
		text_put(stderr, path_printf("%.*s", progress_width(), text).text);
		shows_progress = true;
	}
	fflush(stderr);
	funlockfile(stderr);
}

const struct listener terminal_listener = { .warning = hear_warning,
					    .progress = hear_progress,
					    .note = hear_note,
					    .message = hear_message };

static const char *pager_command(void)
{
	const char *chosen = getenv("TR_PAGER") ?: getenv("PAGER");

	return chosen ?: "command -v less >/dev/null && exec less; exec cat";
}

/* The pager has been quit, so the user has read all that was wanted. */
static void end_quietly(int number)
{
	(void)number;
	_exit(0);
}

/* The pager starts with the first output, so that it does not hide warnings and progress. */
static ssize_t write_to_pager(void *cookie, const char *data, size_t size)
{
	FILE **pager = cookie;

	if (!*pager) {
		setenv("LESS", "FRX", false);
		*pager = popen(pager_command(), "we") ?: stdout; /* NOLINT(cert-env33-c) */
		/* These are the pager's to act on; if we ended, it would lose the terminal. */
		signal(SIGINT, SIG_IGN);
		signal(SIGQUIT, SIG_IGN);
		signal(SIGPIPE, end_quietly);
	}
	return (ssize_t)fwrite(data, 1, size, *pager);
}

static int close_pager(void *cookie)
{
	FILE *pager = *(FILE **)cookie;

	if (pager && pager != stdout)
		pclose(pager);
	return 0;
}

struct screen display_open(const struct display_options *options, bool is_for_people)
{
	static const cookie_io_functions_t paging = { .write = write_to_pager,
						      .close = close_pager };
	static FILE *pager;
	const char *term = getenv("TERM") ?: "dumb", *no_color = getenv("NO_COLOR") ?: "";
	bool is_terminal = is_for_people && isatty(STDOUT_FILENO);
	struct screen screen = { .out = stdout,
				 .has_color = is_for_people && options->color == COLOR_ALWAYS };

	if (is_terminal && options->color == COLOR_AUTO)
		screen.has_color = !*no_color && !streq(term, "dumb");
	if (is_terminal && !options->no_pager && *pager_command())
		screen.out = fopencookie(&pager, "w", paging) ?: stdout;
	return screen;
}

void display_close(struct screen *screen)
{
	if (screen->out != stdout)
		fclose(screen->out);
}
