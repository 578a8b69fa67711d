#include "cli/tui/browser/browser.h"

#include "cli/tui/browser/state.h"
#include "cli/tui/tui.h"
#include "reader/profile/latency.h"
#include "reader/profile/naming.h"

/* A resize that comes just before the wait begins is noticed only when it ends. */
#define WAIT_MS 250

static void browser_free(struct browser *browser)
{
	vec_each (pane, &browser->panes)
		page_free(&pane->page);
	vec_free(&browser->panes);
	vec_free(&browser->rows);
	grouping_free(&browser->grouping);
	annotator_free(&browser->annotator);
	profile_free(&browser->profile);
	notices_free(&browser->notices);
}

static bool prepare(struct browser *browser, struct error *err)
{
	struct sort_keys keys = { .at = { SORT_SYMBOL }, .len = 1 };
	struct profile *profile = &browser->profile;
	const struct trace_event *event = profile_find_event(profile, browser->options->event, err);

	if (!event || !profile_name(profile, NAMING_LINES, err))
		return false;
	if (!browser->options->event)
		event = trace_heap_event(&profile->trace, HEAP_EVENT_ALLOC) ?: event;
	return (grouping_make(&browser->grouping, profile, &keys, &browser->options->selection) &&
		vec_push(&browser->panes, (struct pane){ .kind = PANE_FUNCTIONS }) &&
		browser_set_event(browser, event)) ||
	       fail_memory(err);
}

static bool follow_keys(struct browser *browser)
{
	while (!browser->is_done) {
		int key;

		if (!browser_refresh(browser) || !browser_draw(browser))
			return false;
		while ((key = tui_wait_for_key(WAIT_MS)) == TUI_NO_KEY)
			;
		if (!browser_take_key(browser, key))
			return false;
	}
	return true;
}

static bool check_terminal(struct error *err)
{
	if (!isatty(STDOUT_FILENO))
		return fail(err, "--tui needs a terminal, and standard output is not one");
	return tui_check(err) || fail_within(err, "--tui");
}

int browser_run(struct reading *reading, const struct arguments *arguments,
		const struct report_options *options, const struct annotator_options *annotator)
{
	AUTO(browser_free)
	struct browser browser = {
		.options = options,
		.notices = NOTICES_INIT(&terminal_listener),
		.annotator = { .profile = &browser.profile, .options = annotator },
		.by_total = options->by_total,
		.layout.is_full = true,
	};
	struct listener listener = notices_listener(&browser.notices);
	struct error err;
	bool done;

	reading_begin(reading);
	if (!check_terminal(&err) || !reading_take_inputs(reading, arguments, &err) ||
	    !profile_load_all(&browser.profile, &reading->inputs, &reading->options, &listener,
			      &err) ||
	    !prepare(&browser, &err))
		return say_failure(&err, STATUS_FAILED);
	/* From here on the terminal is curses', and warnings are only kept. */
	browser.notices.next = NULL;
	done = tui_open(&err) && (follow_keys(&browser) || fail_memory(&err));
	tui_close();
	return done ? 0 : say_failure(&err, STATUS_FAILED);
}
