#include "cli/tui/top.h"

#include <errno.h>
#include <poll.h>

#include "base/memstream.h"
#include "cli/tui/tui.h"

#define STEP_MS 50
/* The first samples are there by then. */
#define FIRST_DELAY_NS (600 * NS_PER_MS)
#define OUTPUT_LINES 3
#define KEYS "q quit  p pause  r reset  s self/total  w window/all  f/d/t group  o output"

struct top_screen {
	struct top_session *session;
	struct top_view *view;
	struct top_snapshot snapshot;
	size_t first, page; /* of the rows that are shown */
	bool is_paused, shows_output, needs_mending;
};

static size_t block_lines(struct memstream *block)
{
	size_t lines = 0;

	if (fflush(block->out) == 0)
		for (size_t i = 0; i < block->size; i++)
			lines += block->text[i] == '\n';
	return lines;
}

/* Draws that many of its lines, and gives the row below them. */
static size_t block_draw(struct memstream *block, size_t row, size_t lines, enum tui_style first,
			 enum tui_style others)
{
	const char *line;

	lines = MIN(lines, block_lines(block));
	line = block->text;
	for (size_t i = 0; i < lines; i++, line = strchr(line, '\n') + 1)
		tui_put_line(row + i, i ? others : first, line);
	return row + lines;
}

static bool draw(struct top_screen *screen)
{
	AUTO(memstream_free) struct memstream head = {}, table = {}, output = {};
	size_t height = tui_height(), count = table_arrange(&screen->snapshot, screen->view);
	size_t row, bottom = height - 1;

	if (!memstream_begin(&head) || !memstream_begin(&table) || !memstream_begin(&output))
		return false;
	tui_clear();
	table_put_summary(head.out, &screen->snapshot, screen->view);
	table_put_notes(head.out, &screen->snapshot);
	row = block_draw(&head, 0, MAX(height / 4, 1), TUI_BOLD, TUI_PLAIN);
	session_put_tail(screen->session, output.out,
			 MAX(screen->shows_output ? height * 2 / 3 : OUTPUT_LINES, 1));
	if (block_lines(&output) && row + block_lines(&output) + 4 <= bottom) {
		bottom -= block_lines(&output) + 1;
		tui_put_line(bottom, TUI_DIM, "-- output --");
		block_draw(&output, bottom + 1, SIZE_MAX, TUI_PLAIN, TUI_PLAIN);
	}
	screen->page = bottom - MIN(bottom, row + 1);
	screen->first = MIN(screen->first, count - MIN(count, screen->page));
	table_put_rows(table.out, &screen->snapshot, screen->view, screen->first,
		       MIN(count, screen->first + screen->page));
	block_draw(&table, row, SIZE_MAX, TUI_REVERSE, TUI_PLAIN);
	if (height > 2)
		tui_put_line(height - 1, TUI_REVERSE,
			     screen->is_paused ? "PAUSED, and still sampling; p goes on" : KEYS);
	tui_show(screen->needs_mending);
	screen->needs_mending = false;
	return true;
}

static void scroll_by_key(struct top_screen *screen, int key)
{
	if (key == TUI_UP || key == TUI_PAGE_UP)
		screen->first -= MIN(screen->first, key == TUI_UP ? 1 : screen->page);
	else if (key == TUI_DOWN || key == TUI_PAGE_DOWN)
		screen->first += key == TUI_DOWN ? 1 : screen->page;
	else if (key == TUI_HOME || key == TUI_END)
		screen->first = key == TUI_HOME ? 0 : screen->snapshot.rows.len;
}

/* False when out of memory. */
static bool take_key(struct top_screen *screen, int key)
{
	struct top_view *view = screen->view, before = *view;

	scroll_by_key(screen, key);
	switch (key) {
	case 'p':
	case ' ':
		screen->is_paused = !screen->is_paused;
		return screen->is_paused ||
		       totals_snapshot(&screen->session->totals, &screen->snapshot);
	case 'r':
	case 'z':
		totals_reset(&screen->session->totals);
		return totals_snapshot(&screen->session->totals, &screen->snapshot);
	case 's':
		view->order = view->order == ORDER_SELF ? ORDER_TOTAL : ORDER_SELF;
		break;
	case 'w':
		view->period = view->period == PERIOD_ALL ? PERIOD_WINDOW : PERIOD_ALL;
		break;
	case 'f':
	case 'd':
	case 't':
		view->group = key == 'f' ? GROUP_FUNCTION : key == 'd' ? GROUP_DSO : GROUP_THREAD;
		break;
	default:
		screen->shows_output ^= key == 'o';
		screen->needs_mending = key == TUI_CONTROL('L');
	}
	if (view->group != before.group || view->order != before.order)
		screen->first = 0;
	return true;
}

static int ms_until(uint64_t due)
{
	uint64_t now = monotonic_ns();

	return now >= due ? 0 : (int)MIN((due - now) / NS_PER_MS + 1, STEP_MS);
}

static bool follow(struct top_screen *screen, const struct top_display *display)
{
	uint64_t due = monotonic_ns() + MIN(display->delay_ns, FIRST_DELAY_NS);
	struct top_totals *totals = &screen->session->totals;
	bool done = totals_snapshot(totals, &screen->snapshot) && draw(screen);

	for (uint64_t shown = 0; done && !session_should_end(screen->session);) {
		int key = tui_wait_for_key(ms_until(due));

		if (key == 'q' || key == 'Q' || key == TUI_HUNG_UP)
			break;
		if (key != TUI_NO_KEY)
			done = take_key(screen, key) && draw(screen);
		if (!done || ms_until(due))
			continue;
		due = monotonic_ns() + display->delay_ns;
		if (screen->is_paused)
			continue;
		done = totals_snapshot(totals, &screen->snapshot) && draw(screen);
		if (++shown == display->iterations)
			break;
	}
	return done;
}

bool top_show_screen(struct top_session *session, struct top_display *display, struct error *err)
{
	struct top_screen screen = { .session = session, .view = &display->view };
	bool done = tui_open(err) && (follow(&screen, display) || fail_memory(err));

	tui_close();
	snapshot_free(&screen.snapshot);
	return done;
}

bool top_print_table(struct top_session *session, const struct top_display *display,
		     struct error *err)
{
	AUTO(snapshot_free) struct top_snapshot snapshot = {};
	size_t count;

	if (!totals_snapshot(&session->totals, &snapshot))
		return fail_memory(err);
	count = table_arrange(&snapshot, &display->view);
	table_put_summary(stdout, &snapshot, &display->view);
	table_put_notes(stdout, &snapshot);
	table_put_rows(stdout, &snapshot, &display->view, 0, MIN(count, display->entries));
	putchar('\n');
	fflush(stdout);
	return true;
}

bool top_show_plain(struct top_session *session, const struct top_display *display,
		    bool *wants_more, struct error *err)
{
	uint64_t due = monotonic_ns() + MAX(display->delay_ns, FIRST_DELAY_NS);

	for (uint64_t shown = 0; *wants_more && !session_should_end(session);) {
		poll(NULL, 0, ms_until(due));
		if (ms_until(due))
			continue;
		if (!top_print_table(session, display, err))
			return false;
		due = monotonic_ns() + display->delay_ns;
		*wants_more = ++shown != display->iterations && !ferror(stdout);
	}
	/* As with `| head`: the reader has all that it wanted. */
	if (ferror(stdout) && errno == EPIPE)
		clearerr(stdout);
	return true;
}
