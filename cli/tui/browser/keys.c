/* What each key does. */
#include "cli/tui/browser/state.h"
#include "cli/tui/tui.h"

#define SIDE_STEP 16

static bool open_sheet(struct browser *browser, enum sheet_kind kind,
		       const struct function *function)
{
	const struct sheet *top = vec_last(&browser->sheets);

	if (!function && (kind == SHEET_CALLS || kind == SHEET_ANNOTATION)) {
		browser->message = "This row leads to no function.";
		return true;
	}
	return (top->kind == kind && top->function == function) ||
	       vec_push(&browser->sheets, (struct sheet){ .kind = kind, .function = function });
}

static void go_back(struct browser *browser)
{
	struct sheet *sheet = vec_last(&browser->sheets);

	if (browser->sheets.len > 1) {
		page_free(&sheet->page);
		browser->sheets.len--;
	} else if (*browser->filter.text) {
		*browser->filter.text = '\0';
		sheet->is_fresh = false;
	}
}

/* False if the key is not one that moves. */
static bool move(struct sheet *sheet, int key, size_t height)
{
	size_t last = sheet->page.rows.len - 1;

	if (key == TUI_UP || key == 'k') {
		sheet->cursor -= sheet->cursor > 0;
	} else if (key == TUI_DOWN || key == 'j') {
		sheet->cursor += sheet->cursor < last;
	} else if (key == TUI_PAGE_UP) {
		sheet->cursor -= MIN(sheet->cursor, height);
		sheet->first -= MIN(sheet->first, height);
	} else if (key == TUI_PAGE_DOWN || key == ' ') {
		sheet->cursor = MIN(sheet->cursor + height, last);
		sheet->first = MIN(sheet->first + height, sheet->cursor);
	} else if (key == TUI_HOME || key == 'g') {
		sheet->cursor = 0;
	} else if (key == TUI_END || key == 'G') {
		sheet->cursor = last;
	} else if (key == '<' || key == '>') {
		sheet->indent = key == '>' ? sheet->indent + SIDE_STEP :
					     sheet->indent - MIN(sheet->indent, SIDE_STEP);
	} else {
		return false;
	}
	return true;
}

/* Negative if row `a` comes before row `b`, from hot to cold. */
static int compare_heat(const struct page *page, size_t a, size_t b)
{
	return COMPARE(page->rows.at[b].weight, page->rows.at[a].weight) ?: COMPARE(a, b);
}

/* With `step` 1 to the next colder row that has samples, and with -1 the other way; in a ring. */
static void move_by_heat(struct sheet *sheet, int step)
{
	const struct page *page = &sheet->page;
	size_t next = SIZE_MAX, first = SIZE_MAX;

	for (size_t i = 0; i < page->rows.len; i++) {
		if (!page->rows.at[i].weight)
			continue;
		if (first == SIZE_MAX || step * compare_heat(page, i, first) < 0)
			first = i;
		if (step * compare_heat(page, i, sheet->cursor) > 0 &&
		    (next == SIZE_MAX || step * compare_heat(page, i, next) < 0))
			next = i;
	}
	if (first != SIZE_MAX)
		sheet->cursor = next != SIZE_MAX ? next : first;
}

/* Looks at row `from` first, and goes round. */
static void find(struct browser *browser, size_t from, bool is_backward)
{
	struct sheet *sheet = vec_last(&browser->sheets);
	size_t count = sheet->page.rows.len;

	for (size_t i = 0; i < count; i++) {
		size_t row = (from + (is_backward ? count - i : i)) % count;

		if (strcasestr(sheet->page.rows.at[row].text, browser->sought.text)) {
			sheet->cursor = row;
			return;
		}
	}
	browser->message = "Not found.";
}

static void type(struct browser *browser, int key)
{
	struct sheet *sheet = vec_last(&browser->sheets);
	char *text = (sheet->kind == SHEET_FUNCTIONS ? &browser->filter : &browser->sought)->text;
	size_t len = strlen(text);

	browser->is_typing =
		key != TUI_ENTER && key != TUI_ESCAPE && key != TUI_UP && key != TUI_DOWN;
	if (key == TUI_ESCAPE || key == TUI_CONTROL('U'))
		len = 0;
	else if (key == TUI_BACKSPACE)
		while (len && (text[--len] & 0xc0) == 0x80)
			;
	else if (key >= ' ' && key <= UINT8_MAX && len + 1 < sizeof(browser->filter.text))
		text[len++] = (char)key;
	else
		return;
	text[len] = '\0';
	if (sheet->kind == SHEET_FUNCTIONS)
		sheet->is_fresh = false;
	else
		find(browser, browser->search_start, false);
}

static void start_typing(struct browser *browser)
{
	browser->is_typing = true;
	browser->search_start = vec_last(&browser->sheets)->cursor;
	type(browser, TUI_CONTROL('U'));
}

/* The events that have stacks, then wall time if there is such, and round again. */
static bool switch_event(struct browser *browser)
{
	const struct trace *trace = &browser->profile.trace;
	size_t count = trace->events.len;
	size_t at =
		event_is_wall(browser->event) ? count : (size_t)(browser->event - trace->events.at);

	for (size_t i = 1; i <= count; i++) {
		size_t next = (at + i) % (count + 1);
		const struct trace_event *event =
			next < count ? &trace->events.at[next] : &trace->wall;

		if (next < count ?
			    event->record.name && event->namesake == next && event->cost.samples :
			    event_has_stretches(event))
			return browser_set_event(browser, event);
	}
	browser->message = "The trace has no other event with stacks.";
	return true;
}

/* In a ring: both, only the source, only the instructions. */
static void switch_view(struct layout_options *layout)
{
	bool had_both = !layout->no_source && !layout->no_asm;

	layout->no_source = layout->no_asm;
	layout->no_asm = had_both;
}

static void outdate(struct browser *browser, enum sheet_kind kind, bool keeps_place)
{
	vec_each (sheet, &browser->sheets) {
		if (sheet->kind != kind)
			continue;
		sheet->keeps_place = keeps_place && (sheet->is_fresh || sheet->keeps_place);
		sheet->is_fresh = false;
	}
}

static void change_setting(struct browser *browser, int key)
{
	if (key == 's') {
		browser->by_total = !browser->by_total;
		rows_sort(&browser->rows, browser->by_total);
		outdate(browser, SHEET_FUNCTIONS, false);
		return;
	}
	if (key == 'v')
		switch_view(&browser->layout);
	else
		browser->layout.is_full = !browser->layout.is_full;
	outdate(browser, SHEET_ANNOTATION, false);
}

static bool act(struct browser *browser, struct sheet *sheet, int key)
{
	const struct function *pointed = sheet->page.rows.at[sheet->cursor].function;
	bool is_annotation = sheet->kind == SHEET_ANNOTATION;

	switch (key) {
	case TUI_ENTER:
	case TUI_RIGHT:
		return open_sheet(browser, is_annotation ? SHEET_ANNOTATION : SHEET_CALLS, pointed);
	case 'a':
		return open_sheet(browser, SHEET_ANNOTATION, pointed ?: sheet->function);
	case 'c':
		return open_sheet(browser, SHEET_CALLS, is_annotation ? sheet->function : pointed);
	case 'w':
		return open_sheet(browser, SHEET_WARNINGS, NULL);
	case '?':
	case 'h':
		return open_sheet(browser, SHEET_HELP, NULL);
	case 'e':
		return switch_event(browser);
	case TUI_LEFT:
	case TUI_ESCAPE:
	case TUI_BACKSPACE:
		go_back(browser);
		break;
	case '\t':
	case TUI_BACK_TAB:
		move_by_heat(sheet, key == '\t' ? 1 : -1);
		break;
	case '/':
		start_typing(browser);
		break;
	case 'n':
	case 'N':
		find(browser, sheet->cursor + (key == 'n' ? 1 : sheet->page.rows.len - 1),
		     key == 'N');
		break;
	case 's':
	case 'v':
	case 'f':
		if (key == 's' ? sheet->kind == SHEET_FUNCTIONS : is_annotation)
			change_setting(browser, key);
		break;
	default:
		browser->is_done = key == 'q' || key == 'Q';
	}
	return true;
}

bool browser_take_key(struct browser *browser, int key)
{
	struct sheet *sheet = vec_last(&browser->sheets);

	browser->message = NULL;
	if (key == TUI_HUNG_UP) {
		browser->is_done = true;
	} else if (key == TUI_RESIZED || key == TUI_CONTROL('L')) {
		/* These have sentences, which are broken to the width. */
		outdate(browser, SHEET_ANNOTATION, true);
		outdate(browser, SHEET_WARNINGS, true);
		browser->needs_mending = true;
	} else if (browser->is_typing) {
		type(browser, key);
	} else if (!move(sheet, key, browser_page_height(browser))) {
		return act(browser, sheet, key);
	}
	return true;
}
