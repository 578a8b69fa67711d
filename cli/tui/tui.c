#include "cli/tui/tui.h"

#define NCURSES_NOMACROS
#include <curses.h>
#include <fcntl.h>
#include <locale.h>
#include <poll.h>
#include <signal.h>
#include <term.h>
#include <termios.h>
#include <wchar.h>

#include "base/io.h"
#include "base/library.h"

#define FUNCTIONS(each)                                                                            \
	each(setupterm) each(set_curterm) each(del_curterm) each(tigetstr) each(newterm)           \
		each(endwin) each(newwin) each(cbreak) each(noecho) each(curs_set) each(keypad)    \
			each(nodelay) each(wgetch) each(getmaxx) each(getmaxy) each(werase)        \
				each(wmove) each(wattrset) each(waddnstr) each(clearok)            \
					each(wrefresh) each(set_escdelay)

#define ESCAPE_DELAY_MS 50

static const int fatal_signals[] = { SIGHUP,  SIGINT,  SIGQUIT, SIGILL,	 SIGABRT, SIGBUS, SIGFPE,
				     SIGSEGV, SIGUSR1, SIGUSR2, SIGALRM, SIGTERM, SIGXCPU };

/* A process has one terminal, and a signal handler must find it. */
static struct {
	FUNCTIONS(LIBRARY_MEMBER)
} curses;
static struct {
	FILE *keys;
	WINDOW *window;
	struct termios modes;
	struct path farewell; /* what undoes curses' settings */
	struct sigaction before[ARRAY_SIZE(fatal_signals)];
} tty;

static const char *capability(const char *name)
{
	const char *text = curses.tigetstr(name);

	return text && (intptr_t)text != -1 ? text : "";
}

bool tui_check(struct error *err)
{
	static const char *const names[] = { FUNCTIONS(LIBRARY_NAME) NULL };
	AUTO_CLOSE int keys = open("/dev/tty", O_RDONLY | O_CLOEXEC);
	bool can_move;
	int why;

	if (keys < 0)
		return fail_errno(err, "cannot read keys from /dev/tty");
	if (!library_load("libncursesw.so.6", names, &curses, err))
		return false;
	if (curses.setupterm(NULL, STDOUT_FILENO, &why) != OK)
		return fail(err, "the terminal's type, '%s', is not known", getenv("TERM") ?: "");
	can_move = *capability("cup");
	tty.farewell = path_printf("%s%s%s%s", capability("sgr0"), capability("cnorm"),
				   capability("rmkx"), capability("rmcup"));
	curses.del_curterm(curses.set_curterm(NULL));
	setlocale(LC_CTYPE, "");
	return can_move || fail(err, "this terminal cannot move its cursor");
}

/* endwin() is not safe here, and a terminal that is stalled must not keep us alive. */
static void die(int number)
{
	struct pollfd out = { .fd = STDOUT_FILENO, .events = POLLOUT };

	tcsetattr(STDOUT_FILENO, TCSANOW, &tty.modes);
	if (poll(&out, 1, 0) > 0)
		(void)!write(STDOUT_FILENO, tty.farewell.text, strlen(tty.farewell.text));
	for (size_t i = 0; i < ARRAY_SIZE(fatal_signals); i++)
		if (fatal_signals[i] == number)
			sigaction(number, &tty.before[i], NULL);
	raise(number);
}

bool tui_open(struct error *err)
{
	tty.keys = fopen("/dev/tty", "re");
	if (!tty.keys || tcgetattr(STDOUT_FILENO, &tty.modes) != 0)
		return fail_errno(err, "cannot use the terminal");
	for (size_t i = 0; i < ARRAY_SIZE(fatal_signals); i++) {
		sigaction(fatal_signals[i], NULL, &tty.before[i]);
		if (tty.before[i].sa_handler == SIG_DFL)
			signal(fatal_signals[i], die);
	}
	if (!curses.newterm(NULL, stdout, tty.keys) || !(tty.window = curses.newwin(0, 0, 0, 0))) {
		curses.endwin();
		return fail(err, "cannot set up the terminal");
	}
	curses.cbreak();
	curses.noecho();
	curses.curs_set(0);
	curses.set_escdelay(ESCAPE_DELAY_MS);
	curses.keypad(tty.window, true);
	curses.nodelay(tty.window, true);
	return true;
}

void tui_close(void)
{
	if (!tty.window)
		return;
	curses.endwin();
	for (size_t i = 0; i < ARRAY_SIZE(fatal_signals); i++)
		sigaction(fatal_signals[i], &tty.before[i], NULL);
	fclose(tty.keys);
	tty.window = NULL;
}

size_t tui_height(void)
{
	return curses.getmaxy(tty.window);
}

size_t tui_width(void)
{
	return curses.getmaxx(tty.window);
}

void tui_clear(void)
{
	curses.werase(tty.window);
}

void tui_put_line(size_t row, enum tui_style style, const char *text)
{
	static const int attributes[] = { A_NORMAL, A_BOLD, A_DIM, A_REVERSE };
	int room = curses.getmaxx(tty.window);

	if (curses.wmove(tty.window, (int)row, 0) != OK)
		return;
	curses.wattrset(tty.window, attributes[style]);
	for (size_t left = strcspn(text, "\n"), len; left; left -= len, text += len) {
		wchar_t wide;
		int width;

		len = mbrtowc(&wide, text, left, &(mbstate_t){});
		width = len <= left ? wcwidth(wide) : -1;
		len = len <= left ? len : 1;
		if (abs(width) > room || !room)
			break;
		curses.waddnstr(tty.window, width < 0 ? "?" : text, width < 0 ? 1 : (int)len);
		room -= abs(width);
	}
	while (style == TUI_REVERSE && room-- > 0)
		curses.waddnstr(tty.window, " ", 1);
}

void tui_show(bool anew)
{
	if (anew)
		curses.clearok(tty.window, true);
	curses.wrefresh(tty.window);
}

static int translate(int key)
{
	static const int keys[][2] = {
		{ ERR, TUI_NO_KEY },	    { KEY_RESIZE, TUI_RESIZED },
		{ KEY_UP, TUI_UP },	    { KEY_DOWN, TUI_DOWN },
		{ KEY_PPAGE, TUI_PAGE_UP }, { KEY_NPAGE, TUI_PAGE_DOWN },
		{ KEY_HOME, TUI_HOME },	    { KEY_END, TUI_END },
		{ KEY_LEFT, TUI_LEFT },	    { KEY_RIGHT, TUI_RIGHT },
		{ KEY_ENTER, TUI_ENTER },   { '\n', TUI_ENTER },
		{ '\r', TUI_ENTER },	    { KEY_BACKSPACE, TUI_BACKSPACE },
		{ '\b', TUI_BACKSPACE },    { 0x7f, TUI_BACKSPACE },
		{ KEY_BTAB, TUI_BACK_TAB },
	};

	for (size_t i = 0; i < ARRAY_SIZE(keys); i++)
		if (keys[i][0] == key)
			return keys[i][1];
	return key <= UINT8_MAX ? key : TUI_OTHER_KEY;
}

int tui_wait_for_key(int timeout_ms)
{
	struct pollfd in = { .fd = fileno(tty.keys), .events = POLLIN };
	int key = curses.wgetch(tty.window);

	if (key != ERR)
		return translate(key);
	if (poll(&in, 1, timeout_ms) > 0 && (in.revents & (POLLHUP | POLLERR)))
		return TUI_HUNG_UP;
	return translate(curses.wgetch(tty.window));
}
