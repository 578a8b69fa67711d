/* What each key does. */
#include "cli/tui/browser/state.h"
#include "cli/tui/tui.h"

#define SIDE_STEP 16

static bool open_pane(struct browser *browser, enum pane_kind kind, const struct function *function)
{
	const struct pane *top = vec_last(&browser->panes);

	if (!function && (kind == PANE_CALLS || kind == PANE_ANNOTATION)) {
		browser->message = "This row leads to no function.";
		return true;
	}
	return (top->kind == kind && top->function == function) ||
	       vec_push(&browser->panes, (struct pane){ .kind = kind, .function = function });
}

static void go_back(struct browser *browser)
{
	struct pane *pane = vec_last(&browser->panes);

	if (browser->panes.len > 1) {
		page_free(&pane->page);
		browser->panes.len--;
	} else if (*browser->filter.text) {
		*browser->filter.text = '\0';
		pane->is_fresh = false;
	}
}

/* False if the key is not one that moves. */
static bool move(struct pane *pane, int key, size_t height)
{
	size_t last = pane->page.rows.len - 1;

	if (key == TUI_UP || key == 'k') {
		pane->cursor -= pane->cursor > 0;
	} else if (key == TUI_DOWN || key == 'j') {
		pane->cursor += pane->cursor < last;
	} else if (key == TUI_PAGE_UP) {
		pane->cursor -= MIN(pane->cursor, height);
		pane->first -= MIN(pane->first, height);
	} else if (key == TUI_PAGE_DOWN || key == ' ') {
		pane->cursor = MIN(pane->cursor + height, last);
		pane->first = MIN(pane->first + height, pane->cursor);
	} else if (key == TUI_HOME || key == 'g') {
		pane->cursor = 0;
	} else if (key == TUI_END || key == 'G') {
		pane->cursor = last;
	} else if (key == '<' || key == '>') {
		pane->indent = key == '>' ? pane->indent + SIDE_STEP :
					    pane->indent - MIN(pane->indent, SIDE_STEP);
	} else {
		return false;
	}
	return true;
}

/* Negative if row `a` comes before row `b`, from hot to cold. */
static int compare_heat(const struct text_page *page, size_t a, size_t b)
{
	return COMPARE(page->rows.at[b].weight, page->rows.at[a].weight) ?: COMPARE(a, b);
}

/* With `step` 1 to the next colder row that has samples, and with -1 the other way; in a ring. */
static void move_by_heat(struct pane *pane, int step)
{
	const struct text_page *page = &pane->page;
	size_t next = SIZE_MAX, first = SIZE_MAX;

	for (size_t i = 0; i < page->rows.len; i++) {
		if (!page->rows.at[i].weight)
			continue;
		if (first == SIZE_MAX || step * compare_heat(page, i, first) < 0)
			first = i;
		if (step * compare_heat(page, i, pane->cursor) > 0 &&
		    (next == SIZE_MAX || step * compare_heat(page, i, next) < 0))
			next = i;
	}
	if (first != SIZE_MAX)
		pane->cursor = next != SIZE_MAX ? next : first;
}

/* Looks at row `from` first, and goes round. */
static void find(struct browser *browser, size_t from, bool is_backward)
{
	struct pane *pane = vec_last(&browser->panes);
	size_t count = pane->page.rows.len;

	for (size_t i = 0; i < count; i++) {
		size_t row = (from + (is_backward ? count - i : i)) % count;

		if (strcasestr(pane->page.rows.at[row].text, browser->sought.text)) {
			pane->cursor = row;
			return;
		}
	}
	browser->message = "Not found.";
}

static void type(struct browser *browser, int key)
{
	struct pane *pane = vec_last(&browser->panes);
	char *text = (pane->kind == PANE_FUNCTIONS ? &browser->filter : &browser->sought)->text;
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
	if (pane->kind == PANE_FUNCTIONS)
		pane->is_fresh = false;
	else
		find(browser, browser->search_start, false);
}

static void start_typing(struct browser *browser)
{
	browser->is_typing = true;
	browser->search_start = vec_last(&browser->panes)->cursor;
	type(browser, TUI_CONTROL('U'));
}

/* The events that have stacks or are of the heap, then wall time if there is such, and round again.
 */
static bool switch_event(struct browser *browser)
{
	const struct trace *trace = &browser->profile.trace;
	size_t count = trace->events.len;
	size_t at =
		event_is_wall(browser->event) ? count : (size_t)(browser->event - trace->events.at);

	if (browser->profile.latency) {
		browser->message = "Latency is shown alone. For other events, start without it.";
		return true;
	}
	for (size_t i = 1; i <= count; i++) {
		size_t next = (at + i) % (count + 1);
		const struct trace_event *event =
			next < count ? &trace->events.at[next] : &trace->wall;

		if (next < count ? event->record.name && event->namesake == next &&
					   (event->cost.samples || event_is_heap(event)) :
				   event_has_intervals(event))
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

static void outdate(struct browser *browser, enum pane_kind kind, bool keeps_place)
{
	vec_each (pane, &browser->panes) {
		if (pane->kind != kind)
			continue;
		pane->keeps_place = keeps_place && (pane->is_fresh || pane->keeps_place);
		pane->is_fresh = false;
	}
}

static void change_setting(struct browser *browser, int key)
{
	if (key == 's') {
		browser->by_total = !browser->by_total;
		rows_sort(&browser->rows, browser->by_total);
		outdate(browser, PANE_FUNCTIONS, false);
		return;
	}
	if (key == 'v')
		switch_view(&browser->layout);
	else
		browser->layout.is_full = !browser->layout.is_full;
	outdate(browser, PANE_ANNOTATION, false);
}

static bool act(struct browser *browser, struct pane *pane, int key)
{
	const struct function *pointed = pane->page.rows.at[pane->cursor].function;
	bool is_annotation = pane->kind == PANE_ANNOTATION;

	switch (key) {
	case TUI_ENTER:
	case TUI_RIGHT:
		return open_pane(browser, is_annotation ? PANE_ANNOTATION : PANE_CALLS, pointed);
	case 'a':
		return open_pane(browser, PANE_ANNOTATION, pointed ?: pane->function);
	case 'c':
		return open_pane(browser, PANE_CALLS, is_annotation ? pane->function : pointed);
	case 'w':
		return open_pane(browser, PANE_WARNINGS, NULL);
	case '?':
	case 'h':
		return open_pane(browser, PANE_HELP, NULL);
	case 'e':
		return switch_event(browser);
	case TUI_LEFT:
	case TUI_ESCAPE:
	case TUI_BACKSPACE:
		go_back(browser);
		break;
	case '\t':
	case TUI_BACK_TAB:
		move_by_heat(pane, key == '\t' ? 1 : -1);
		break;
	case '/':
		start_typing(browser);
		break;
	case 'n':
	case 'N':
		find(browser, pane->cursor + (key == 'n' ? 1 : pane->page.rows.len - 1),
		     key == 'N');
		break;
	case 's':
	case 'v':
	case 'f':
		if (key == 's' ? pane->kind == PANE_FUNCTIONS : is_annotation)
			change_setting(browser, key);
		break;
	default:
		browser->is_done = key == 'q' || key == 'Q';
	}
	return true;
}

bool browser_take_key(struct browser *browser, int key)
{
	struct pane *pane = vec_last(&browser->panes);

	browser->message = NULL;
	if (key == TUI_HUNG_UP) {
		browser->is_done = true;
	} else if (key == TUI_RESIZED || key == TUI_CONTROL('L')) {
		/* These have sentences, which are broken to the width. */
		outdate(browser, PANE_ANNOTATION, true);
		outdate(browser, PANE_WARNINGS, true);
		browser->needs_mending = true;
	} else if (browser->is_typing) {
		type(browser, key);
	} else if (!move(pane, key, browser_page_height(browser))) {
		return act(browser, pane, key);
	}
	return true;
}
