/* The single spans and hits behind a marker's sums: the slowest, and those of each value. */
#include <inttypes.h>

#include "base/text.h"
#include "base/units.h"
#include "reader/profile/chosen_spans.h"
#include "reader/views/report/spans.h"

/* Of text that was not asked for by name. */
#define SLOWEST_SHOWN 5
#define VALUES_SHOWN 20
#define WIDEST_TEXT 200

/* As --time takes it, and no shorter than the span. */
static struct words say_times(const struct trace *trace, const struct slow_span *slow)
{
	uint64_t from = (slow->begin->time - MIN(trace->span.first, slow->begin->time)) / 1000;
	uint64_t to = (slow->end->time - MIN(trace->span.first, slow->end->time)) / 1000 + 1;
	struct words words;

	snprintf(words.text, sizeof(words.text),
		 "%" PRIu64 ".%06" PRIu64 "s,%" PRIu64 ".%06" PRIu64 "s", from / 1000000,
		 from % 1000000, to / 1000000, to % 1000000);
	return words;
}

/* NULL, after a warning, if a tracepoint cannot be decoded. */
static const struct renderer *renderer_of(struct span_printer *printer, const struct mark *mark)
{
	struct trace *trace = &printer->view->profile->trace;
	struct error err;
	const struct renderer *renderer =
		renderers_get(&printer->renderers, trace, mark->event, &err);

	if (!renderer && !printer->has_warned)
		tell_warning(trace->listener, "spans lack their arguments: %s", err.text);
	printer->has_warned |= !renderer;
	return renderer;
}

static const char *text_of(struct span_printer *printer, const struct mark *mark,
			   struct buffer *text)
{
	const struct renderer *renderer = renderer_of(printer, mark);

	text->len = 0;
	buffer_printf(text, "%s", "");
	if (renderer)
		renderer_text(renderer, mark, text);
	return buffer_text(text);
}

/* A query may have many lines, and a row has one. */
static void put_briefly(FILE *out, const char *text)
{
	char line[WIDEST_TEXT + 4];
	size_t len = 0;

	/* No character is cut in two. */
	while (*text && (len < WIDEST_TEXT || ((*text & 0xc0) == 0x80 && len + 1 < sizeof(line)))) {
		size_t space = strspn(text, " \t\r\n");

		if (!space || (len && text[space]))
			line[len++] = (char)(space ? ' ' : *text);
		text += space ?: 1;
	}
	line[len] = '\0';
	text_put(out, line);
	fputs(*text ? CUT_STRING_SIGN : "", out);
}

static bool is_asked_for(const struct report_view *view)
{
	return view->options->event || profile_span_filter(view->profile);
}

void span_printer_slowest(struct span_printer *printer, const struct marker_summary *summary)
{
	const struct report_view *view = printer->view;
	size_t count =
		MIN(summary->slowest.len, is_asked_for(view) ? SLOWEST_SPANS : SLOWEST_SHOWN);
	FILE *out = view->screen->out;
	int time_width = 0;
	size_t comm_width = strlen("Thread");

	for (size_t i = 0; i < count; i++) {
		const struct slow_span *slow = &summary->slowest.at[i];

		time_width =
			MAX(time_width, (int)strlen(say_times(&view->profile->trace, slow).text));
		comm_width = MAX(comm_width, text_width(slow->end->thread->comm));
	}
	if (count)
		screen_printf(view->screen, COLOR_BOLD, "%12s  %-*s  %7s  %-*s  Arguments\n",
			      "Slowest", time_width, "Time", "Tid", (int)comm_width, "Thread");
	for (size_t i = 0; i < count; i++) {
		const struct slow_span *slow = &summary->slowest.at[i];
		const char *begin = text_of(printer, slow->begin, &printer->text);
		const char *end = text_of(printer, slow->end, &printer->other);

		fprintf(out, "%12s  %-*s  %7" PRIu64 "  ", say_duration((double)slow->ns).text,
			time_width, say_times(&view->profile->trace, slow).text,
			slow->end->thread->tid);
		text_put_padded(out, slow->end->thread->comm, *begin || *end ? comm_width + 2 : 0);
		put_briefly(out, begin);
		if (*end && !streq(begin, end)) {
			fputs(*begin ? " -> " : "-> ", out);
			put_briefly(out, end);
		}
		fputc('\n', out);
	}
}

static void write_json_hit(struct span_printer *printer, const struct mark *mark, struct json *json)
{
	const struct renderer *renderer = renderer_of(printer, mark);

	if (renderer)
		renderer_json(renderer, mark, json, &printer->text);
	json_string(json, "text", text_of(printer, mark, &printer->text));
}

void span_printer_json_slowest(struct span_printer *printer, const struct marker_summary *summary,
			       struct json *json)
{
	json_array(json, "slowest");
	vec_each (slow, &summary->slowest) {
		const struct thread_record *thread = slow->end->thread;

		json_object(json, NULL);
		json_uint(json, "duration_ns", slow->ns);
		json_uint(json, "start_ns", slow->begin->time);
		json_string(json, "time", say_times(&printer->view->profile->trace, slow).text);
		json_string(json, "comm", thread->comm);
		json_uint(json, "pid", thread->pid);
		json_uint(json, "tid", thread->tid);
		json_uint(json, "run", thread->run);
		write_json_hit(printer, slow->begin, json);
		json_object(json, "end");
		write_json_hit(printer, slow->end, json);
		json_end_object(json);
		json_end_object(json);
	}
	json_end_array(json);
}

void span_printer_values(struct span_printer *printer, const struct marker_summary *summary)
{
	const struct report_view *view = printer->view;
	bool is_named =
		view->options->event && event_is_called(summary->event, view->options->event);
	size_t count = is_named ? summary->values.len : MIN(summary->values.len, VALUES_SHOWN);
	FILE *out = view->screen->out;

	/* Its values are in the table of its spans, unless their beginnings have their own. */
	if (!count || (!is_named && summary->event->pairing.role == MARKER_END))
		return;
	fputc('\n', out);
	screen_color(view->screen, COLOR_BOLD);
	fputs(summary->begins ? "        Hits      Total       Mean        Max  " :
				"        Hits  ",
	      out);
	text_put(out, view->profile->options->filter.field);
	fputs(" of ", out);
	text_put(out,
		 summary->begins ? event_span_name(summary->event) : summary->event->record.name);
	screen_color(view->screen, COLOR_PLAIN);
	fputc('\n', out);
	for (const struct value_summary *value = summary->values.at; count--; value++) {
		fprintf(out, "%12s  ", say_count(value->hits).text);
		if (value->spans)
			fprintf(out, "%9s  %9s  %9s  ", say_duration((double)value->span_ns).text,
				say_duration((double)value->span_ns / (double)value->spans).text,
				say_duration((double)value->longest).text);
		else if (summary->begins)
			fprintf(out, "%9s  %9s  %9s  ", "-", "-", "-");
		put_briefly(out, value->value);
		fputc('\n', out);
	}
	if (is_named || summary->values.len <= VALUES_SHOWN)
		return;
	fprintf(out, "# For %s more: --event ", say_count(summary->values.len - VALUES_SHOWN).text);
	text_put_line(out, summary->event->record.name);
}

void summary_write_json_values(const struct marker_summary *summary, struct json *json)
{
	json_array(json, "values");
	vec_each (value, &summary->values) {
		json_object(json, NULL);
		json_string(json, "value", value->value);
		json_uint(json, "hits", value->hits);
		if (summary->begins) {
			json_uint(json, "spans", value->spans);
			json_uint(json, "total_ns", value->span_ns);
			json_uint(json, "max_ns", value->longest);
		}
		json_end_object(json);
	}
	json_end_array(json);
}

void view_write_csv_values(const struct report_view *view)
{
	FILE *out = view->screen->out;

	fputs("marker,value,hits,spans,total_ns,max_ns\n", out);
	vec_each (each, &view->markers) {
		vec_each (value, &(*each)->values) {
			text_put_csv(out, (*each)->event->record.name);
			fputc(',', out);
			text_put_csv(out, value->value);
			fprintf(out, ",%" PRIu64 ",%" PRIu64 ",%" PRIu64 ",%" PRIu64 "\n",
				value->hits, value->spans, value->span_ns, value->longest);
		}
	}
}

void span_printer_free(struct span_printer *printer)
{
	renderers_free(&printer->renderers);
	buffer_free(&printer->text);
	buffer_free(&printer->other);
}
