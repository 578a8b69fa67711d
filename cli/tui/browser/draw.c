/* Puts the top pane on the screen, between a heading and a line of keys. */
#include "base/memstream.h"
#include "base/units.h"
#include "cli/tui/browser/state.h"
#include "cli/tui/tui.h"
#include "reader/profile/chosen_spans.h"
#include "reader/profile/estimates.h"

#define FRAME_ROWS 3

/* No text reaches curses but through here, where its control characters are spelled out. */
static bool put(size_t row, enum tui_style style, const char *text, size_t indent)
{
	AUTO(memstream_free) struct memstream escaped = {};
	const char *at = memstream_printable(&escaped, text);

	if (!at)
		return false;
	for (; *at && indent; indent--)
		while ((*++at & 0xc0) == 0x80)
			;
	tui_put_line(row, style, at);
	return true;
}

size_t browser_page_height(const struct browser *browser)
{
	size_t frame = FRAME_ROWS + !!vec_last(&browser->panes)->titles;

	return tui_height() > frame ? tui_height() - frame : 1;
}

static void say_summary(const struct browser *browser, struct buffer *out)
{
	size_t warnings = browser->gap_count + browser->notices.warnings.len;
	const struct trace_event *event = browser->event;
	const struct chosen_spans *spans = profile_span_filter(&browser->profile);

	if (event_is_heap(event))
		buffer_printf(
			out, "%s, %s", event->record.name,
			say_heap_cost(heap_total(&browser->profile, event, browser->whole)).text);
	else
		buffer_printf(out, "%s of %s", say_event_amount(event, browser->whole).text,
			      event->record.name);
	if (spans)
		buffer_printf(out, ", in %s of %s of %s", say_count(spans->kept).text,
			      say_counted(spans->count, "span").text, spans->name);
	else if (filter_is_set(&browser->profile.options->filter))
		buffer_printf(out, ", filtered");
	if (warnings)
		buffer_printf(out, ", %zu warning%s (w)", warnings, plural(warnings));
	buffer_printf(out, ":");
	vec_each (word, &browser->profile.trace.command.argv)
		buffer_printf(out, " %s", *word);
}

static void say_subject(const struct browser *browser, const struct pane *pane, struct buffer *out)
{
	static const char *const subjects[] = {
		[PANE_FUNCTIONS] = "Functions by ",
		[PANE_CALLS] = "Callers and callees of ",
		[PANE_ANNOTATION] = "Annotation of ",
		[PANE_WARNINGS] = "Warnings",
		[PANE_HELP] = "Keys",
	};

	buffer_printf(out, "%s", subjects[pane->kind]);
	if (pane->function)
		function_title(out, pane->function);
	if (pane->kind == PANE_FUNCTIONS)
		buffer_printf(out, "%s", browser->by_total ? "total" : "self");
	if (pane->kind == PANE_FUNCTIONS && *browser->filter.text)
		buffer_printf(out, ", with '%s'", browser->filter.text);
}

static void say_keys(const struct browser *browser, const struct pane *pane, struct buffer *out)
{
	static const char *const keys[] = {
		[PANE_FUNCTIONS] = "Enter calls  a annotate  / filter  s order  e event",
		[PANE_CALLS] = "Left back  Enter follow  a annotate  / search",
		[PANE_ANNOTATION] = "Left back  Tab next hot  Enter follow  v view  / search",
		[PANE_WARNINGS] = "Left back",
		[PANE_HELP] = "Left back",
	};

	if (browser->is_typing)
		buffer_printf(
			out, "/%s_",
			(pane->kind == PANE_FUNCTIONS ? &browser->filter : &browser->sought)->text);
	else if (!browser->message)
		buffer_printf(out, "? help  q quit  %s", keys[pane->kind]);
	if (browser->message)
		buffer_printf(out, "%s%s", out->len ? "   " : "", browser->message);
}

/* A step scrolls by a row, and a jump puts the cursor in the middle. */
static void bring_into_view(struct pane *pane, size_t height)
{
	size_t count = pane->page.rows.len;

	if (pane->cursor + 1 == pane->first)
		pane->first--;
	else if (pane->cursor == pane->first + height)
		pane->first++;
	else if (pane->cursor < pane->first || pane->cursor > pane->first + height)
		pane->first = pane->cursor - MIN(pane->cursor, height / 2);
	pane->first = MIN(pane->first, count - MIN(count, height));
}

static enum tui_style style_of(enum color color)
{
	if (color == COLOR_DIM)
		return TUI_DIM;
	return color == COLOR_PLAIN || color == COLOR_GREEN ? TUI_PLAIN : TUI_BOLD;
}

bool browser_draw(struct browser *browser)
{
	AUTO(buffer_free) struct buffer summary = {}, subject = {}, keys = {};
	struct pane *pane = vec_last(&browser->panes);
	size_t height = browser_page_height(browser), row = 0;
	bool done;

	say_summary(browser, &summary);
	say_subject(browser, pane, &subject);
	say_keys(browser, pane, &keys);
	bring_into_view(pane, height);
	tui_clear();
	done = put(row++, TUI_PLAIN, buffer_text(&summary), 0);
	done &= put(row++, TUI_REVERSE, buffer_text(&subject), 0);
	if (pane->titles)
		done &= put(row++, TUI_BOLD, pane->titles, pane->indent);
	for (size_t i = pane->first; i < pane->page.rows.len && i < pane->first + height; i++)
		done &= put(row++,
			    i == pane->cursor ? TUI_REVERSE : style_of(pane->page.rows.at[i].color),
			    pane->page.rows.at[i].text, pane->indent);
	if (row < tui_height())
		done &= put(tui_height() - 1, TUI_REVERSE, buffer_text(&keys), 0);
	tui_show(browser->needs_mending);
	browser->needs_mending = false;
	return done && !summary.failed && !subject.failed && !keys.failed;
}
