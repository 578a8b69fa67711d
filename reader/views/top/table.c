#include "reader/views/top/table.h"

#include "base/text.h"
#include "base/units.h"

/* A longer name of a binary loses its middle: the end may tell two versions apart. */
#define WIDEST_HOME ((size_t)26)
#define HALF_HOME ((int)WIDEST_HOME / 2 - 1)

void table_put_summary(FILE *out, const struct top_snapshot *snapshot, const struct top_view *view)
{
	const struct top_sums *sums = &snapshot->sums[view->period];
	double seconds = (double)snapshot->spans_ns[view->period] / (double)NS_PER_SECOND;
	uint64_t rate = seconds > 0 ? (uint64_t)((double)sums->samples / seconds) : 0;
	uint64_t all_lost = snapshot->sums[PERIOD_ALL].lost;

	fputs("# ", out);
	text_put(out, snapshot->event);
	fprintf(out, ", %s %.1f s: %s (%s/s), %s lost", view->period == PERIOD_ALL ? "all" : "last",
		seconds, say_counted(sums->samples, "sample").text, say_count(rate).text,
		say_count(sums->lost).text);
	if (all_lost != sums->lost)
		fprintf(out, " (%s in all)", say_count(all_lost).text);
	fprintf(out, ", %s cut\n", say_counted(sums->cut, "stack").text);
}

void table_put_notes(FILE *out, const struct top_snapshot *snapshot)
{
	vec_each (note, &snapshot->notes) {
		fputs("# ", out);
		text_put_line(out, *note);
	}
}

static bool is_in(const struct top_row *row, const struct top_view *view)
{
	return row->group == view->group && row->shares[view->period].total;
}

static int compare_rows(const void *left, const void *right, void *context)
{
	const struct top_row *a = left, *b = right;
	const struct top_view *view = context;
	struct top_share x = a->shares[view->period], y = b->shares[view->period];
	int by_self = COMPARE(y.self, x.self), by_total = COMPARE(y.total, x.total);
	int by_share = view->order == ORDER_SELF ? by_self ?: by_total : by_total ?: by_self;

	if (is_in(a, view) != is_in(b, view))
		return is_in(a, view) ? -1 : 1;
	return by_share ?: strcmp(a->name, b->name) ?: strcmp(a->home, b->home);
}

size_t table_arrange(struct top_snapshot *snapshot, const struct top_view *view)
{
	size_t count = 0;

	vec_sort_with(&snapshot->rows, compare_rows, (void *)view);
	while (count < snapshot->rows.len && is_in(&snapshot->rows.at[count], view))
		count++;
	return count;
}

static void put_names(FILE *out, const char *home, size_t width, const char *name)
{
	size_t len = strlen(home);

	if (len > WIDEST_HOME && text_width(home) > WIDEST_HOME)
		text_put(out,
			 path_printf("%.*s..%s", HALF_HOME, home, home + len - HALF_HOME).text);
	else
		text_put_padded(out, home, width);
	if (width)
		fputs("  ", out);
	text_put(out, name);
}

void table_put_rows(FILE *out, const struct top_snapshot *snapshot, const struct top_view *view,
		    size_t first, size_t end)
{
	static const char *const homes[] = { "Binary", "", "PID/TID" };
	static const char *const names[] = { "Function", "Binary", "Thread" };
	uint64_t whole = snapshot->sums[view->period].weight;
	size_t width = strlen(homes[view->group]);

	for (size_t i = first; i < end; i++)
		width = MAX(width, MIN(text_width(snapshot->rows.at[i].home), WIDEST_HOME));
	fprintf(out, "%7s  %7s  ", view->order == ORDER_SELF ? "*Self" : "Self",
		view->order == ORDER_TOTAL ? "*Total" : "Total");
	put_names(out, homes[view->group], width, names[view->group]);
	fputc('\n', out);
	for (size_t i = first; i < end; i++) {
		const struct top_row *row = &snapshot->rows.at[i];
		struct top_share share = row->shares[view->period];

		fprintf(out, "%6.2f%%  %6.2f%%  ", percent_of(share.self, whole),
			percent_of(share.total, whole));
		put_names(out, row->home, width, row->name);
		fputc('\n', out);
	}
}
