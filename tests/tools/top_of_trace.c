/*
 * What `tr top` does with the trace that is piped in, but in one thread, so that its allocations
 * come in one order for fail_allocation.c. It prints the last table of each group.
 */
#include "reader/views/top/feed.h"
#include "reader/views/top/table.h"

static void warn(void *context, const char *text)
{
	fprintf(context, "%s\n", text);
}

int main(void)
{
	const struct read_options options = { .is_live = true };
	const struct listener listener = { .warning = warn, .context = stderr };
	struct top_snapshot snapshot = {};
	struct top_totals totals;
	struct top_feed feed = { .totals = &totals };
	struct error err;
	bool done;

	totals_init(&totals, NS_PER_SECOND);
	done = feed_run(&feed, "-", &options, &listener, &err) &&
	       (totals_snapshot(&totals, &snapshot) || fail_memory(&err));
	for (enum top_group group = 0; done && group < GROUP_COUNT; group++) {
		struct top_view view = { .group = group, .period = PERIOD_ALL };

		table_put_summary(stdout, &snapshot, &view);
		table_put_notes(stdout, &snapshot);
		table_put_rows(stdout, &snapshot, &view, 0, table_arrange(&snapshot, &view));
		putchar('\n');
	}
	if (!done)
		warn(stderr, err.text);
	snapshot_free(&snapshot);
	totals_free(&totals);
	feed_free(&feed);
	return done ? 0 : 2;
}
