/* What each kind of pane says. */
#include "base/text.h"
#include "cli/tui/browser/state.h"
#include "cli/tui/tui.h"
#include "reader/profile/gaps.h"

#define WIDEST_OBJECT 28

static const char *const help[] = {
	"Up Down j k        move; also PgUp PgDn Space, and Home End g G",
	"Enter Right        callers and callees of the function under the cursor;",
	"                   in an annotation, annotate what is called or inlined there",
	"Left Esc Backspace go back",
	"a                  annotate: source lines and instructions",
	"c                  callers and callees, also of the function that is annotated",
	"Tab Shift-Tab      in an annotation, the next colder or hotter row",
	"v                  in an annotation: source and instructions, or one of them",
	"f                  in an annotation: all of it, or only its hot parts",
	"/                  filter the functions; elsewhere, search",
	"n N                the next or the previous match",
	"s                  order the functions by self or by total",
	"e                  the next event; for the heap, alloc, peak and leak",
	"w                  warnings: what the trace lacks, and which files were not found",
	"< >                scroll sideways",
	"Ctrl-L             draw the screen anew",
	"? h                this help",
	"q                  quit",
};

static void count_gap(void *context, const char *text)
{
	(void)text;
	++*(size_t *)context;
}

bool browser_set_event(struct browser *browser, const struct trace_event *event)
{
	browser->event = event;
	browser->whole = profile_cost(&browser->profile, event);
	browser->gap_count = browser->rows.len = 0;
	profile_tell_gaps(
		&browser->profile, event,
		&(struct listener){ .warning = count_gap, .context = &browser->gap_count });
	vec_each (pane, &browser->panes)
		pane->is_fresh = pane->keeps_place = false;
	if (!rows_gather(&browser->rows, &browser->grouping, event))
		return false;
	rows_sort(&browser->rows, browser->by_total);
	return true;
}

static size_t object_width(const struct rows *rows)
{
	size_t width = strlen("Object");

	vec_each (row, rows)
		width = MAX(width, text_width(row->frame->function->dso->name));
	return MIN(width, WIDEST_OBJECT);
}

/* Ends a row with the function's object and name. */
static void add_function(struct text_page *page, const struct function *function, size_t width,
			 enum color color)
{
	size_t used = text_width(function->dso->name);

	buffer_printf(&page->draft, "%s%*s  ", function->dso->name, (int)(width - MIN(width, used)),
		      "");
	function_title(&page->draft, function);
	page_add(page, (struct page_row){ .color = color, .function = function });
}

static bool is_listed(const struct browser *browser, const struct row *row, struct cost cost)
{
	const struct function *function = row->frame->function;

	return percent_of(cost.weight, browser->whole.weight) >= browser->options->percent_limit &&
	       (strcasestr(function->name, browser->filter.text) ||
		strcasestr(function->dso->name, browser->filter.text));
}

static void make_functions(const struct browser *browser, struct pane *pane)
{
	size_t width = object_width(&browser->rows);
	struct text_page *page = &pane->page;

	pane->titles = arena_printf(&page->arena, "   Self    Total  %s  %-*s  Function",
				    event_cost_title(browser->event).text, (int)width, "Object");
	vec_each (row, &browser->rows) {
		struct cost cost = browser->by_total ? row->cost.total : row->cost.self;

		if (!is_listed(browser, row, cost))
			continue;
		buffer_printf(&page->draft, "%6.2f%%  %6.2f%%  %s  ",
			      percent_of(row->cost.self.weight, browser->whole.weight),
			      percent_of(row->cost.total.weight, browser->whole.weight),
			      say_event_cost(browser->event, cost).text);
		add_function(page, row->frame->function, width,
			     heat_color(percent_of(cost.weight, browser->whole.weight)));
	}
	if (!page->rows.len)
		page_printf(page, COLOR_PLAIN, "%s",
			    browser->rows.len ? "No function matches." :
						"No stacks of this event are left to show.");
}

static void put_call_shares(const struct browser *browser, struct text_page *page, struct cost cost,
			    struct cost total)
{
	buffer_printf(&page->draft, "%6.2f%%  %6.2f%%  %s  ", percent_of(cost.weight, total.weight),
		      percent_of(cost.weight, browser->whole.weight),
		      say_event_cost(browser->event, cost).text);
}

static void add_calls(const struct browser *browser, struct text_page *page,
		      const struct rows *rows, struct cost total, size_t width)
{
	vec_each (row, rows) {
		put_call_shares(browser, page, row->cost.total, total);
		add_function(page, row->frame->function, width, COLOR_PLAIN);
	}
	if (!rows->len)
		page_printf(page, COLOR_DIM, "   none");
}

/* Gives the row to start at. */
static size_t make_calls(const struct browser *browser, struct pane *pane)
{
	AUTO(neighbours_free) struct neighbours near = {};
	size_t width = object_width(&browser->rows), own;
	struct text_page *page = &pane->page;

	page->failed = !neighbours_gather(&near, &browser->profile, browser->event, pane->function);
	pane->titles = arena_printf(&page->arena, "  Share   Of all  %s  %-*s  Function",
				    event_cost_title(browser->event).text, (int)width, "Object");
	page_printf(page, COLOR_BOLD, "Callers");
	add_calls(browser, page, &near.callers, near.cost.total, width);
	page_printf(page, COLOR_BOLD, "Self");
	own = page->rows.len;
	put_call_shares(browser, page, near.cost.self, near.cost.total);
	add_function(page, pane->function, width, COLOR_PLAIN);
	page_printf(page, COLOR_BOLD, "Callees");
	add_calls(browser, page, &near.callees, near.cost.total, width);
	return own;
}

/* Gives the hottest row. */
static size_t make_annotation(struct browser *browser, struct pane *pane)
{
	AUTO(annotation_free) struct annotation annotation;
	struct text_page *page = &pane->page;
	size_t hottest = 0;
	struct error err;

	browser->layout.width = tui_width();
	if (annotation_make(&annotation, &browser->annotator, pane->function, browser->event, &err))
		annotation_lay_out(&annotation, browser->whole, &browser->layout, page);
	else
		page_wrap(page, COLOR_YELLOW, "", err.text, tui_width());
	for (size_t i = 0; i < page->rows.len; i++)
		if (page->rows.at[i].weight > page->rows.at[hottest].weight)
			hottest = i;
	return hottest;
}

/* Only a line that is indented continues a message: any other break came from a name. */
static void add_warning(void *context, const char *text)
{
	struct text_page *page = context;
	char *line = arena_string(&page->arena, text);

	page->failed |= !line;
	for (const char *prefix = ""; line; prefix = "  ") {
		char *end = strstr(line, "\n  ");

		if (end)
			*end = '\0';
		page_wrap(page, COLOR_PLAIN, prefix, line, tui_width());
		line = end ? end + strlen("\n  ") : NULL;
	}
	page_add(page, (struct page_row){});
}

static void make_warnings(const struct browser *browser, struct text_page *page)
{
	profile_tell_gaps(&browser->profile, browser->event,
			  &(struct listener){ .warning = add_warning, .context = page });
	vec_each (text, &browser->notices.warnings)
		add_warning(page, *text);
	if (!page->rows.len)
		page_printf(page, COLOR_PLAIN, "There are no warnings.");
}

bool browser_refresh(struct browser *browser)
{
	struct pane *pane = vec_last(&browser->panes);
	size_t start = 0;

	if (pane->is_fresh)
		return true;
	page_free(&pane->page);
	if (pane->kind == PANE_FUNCTIONS)
		make_functions(browser, pane);
	else if (pane->kind == PANE_CALLS)
		start = make_calls(browser, pane);
	else if (pane->kind == PANE_ANNOTATION)
		start = make_annotation(browser, pane);
	else if (pane->kind == PANE_WARNINGS)
		make_warnings(browser, &pane->page);
	for (size_t i = 0; pane->kind == PANE_HELP && i < ARRAY_SIZE(help); i++)
		page_printf(&pane->page, COLOR_PLAIN, "%s", help[i]);
	if (pane->page.failed || browser->notices.failed)
		return false;
	if (!pane->keeps_place)
		pane->first = 0;
	pane->cursor = pane->keeps_place ? MIN(pane->cursor, pane->page.rows.len - 1) : start;
	pane->is_fresh = true;
	pane->keeps_place = false;
	return true;
}
