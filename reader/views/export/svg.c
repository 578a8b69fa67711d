/* `tr export --format svg`: a flame graph with no script, for documents and issue trackers. */
#include "base/memstream.h"
#include "base/units.h"
#include "reader/profile/call_tree.h"
#include "reader/profile/estimates.h"
#include "reader/profile/gaps.h"
#include "reader/views/export/export.h"
#include "reader/views/notices.h"
#include "reader/views/web/page.h"

/* In pixels. */
#define WIDTH 1200
#define MARGIN 10
#define ROW 17
#define HEADING 56
#define CHARACTER 6.7
#define NARROWEST 0.25

#define LINE_CHARACTERS ((size_t)((WIDTH - 2 * MARGIN) / CHARACTER))
#define MOST_TITLE_CHARACTERS 400

struct box {
	uint32_t node, depth;
	double left, width;
};

struct flame_graph {
	const struct export_job *job;
	FILE *out;
	struct call_tree tree;
	VEC(struct box) boxes;
	uint32_t depth;
	size_t left_out;
	struct notices notices;
	struct memstream scratch;
};

static void graph_free(struct flame_graph *graph)
{
	call_tree_free(&graph->tree);
	vec_free(&graph->boxes);
	notices_free(&graph->notices);
	memstream_free(&graph->scratch);
}

/* As text_put() would print it, so valid UTF-8 with no controls. It lasts until the next call. */
static const char *printable(struct flame_graph *graph, const char *text)
{
	text = memstream_printable(&graph->scratch, text);
	graph->notices.failed |= !text;
	return text ?: "";
}

/* Writes up to `count` characters of printable text as XML, and returns the rest. */
static const char *put_characters(FILE *out, const char *at, size_t count)
{
	for (; *at && count; count--) {
		size_t len = 1;

		while ((at[len] & 0xc0) == 0x80)
			len++;
		if (strchr("<>&", *at))
			fprintf(out, "&#%d;", *at);
		/* These two are UTF-8, but XML has no way to hold them. */
		else if (starts_with(at, "\xef\xbf\xbe") || starts_with(at, "\xef\xbf\xbf"))
			fprintf(out, "\\xef\\xbf\\x%02x", (uint8_t)at[2]);
		else
			fwrite(at, 1, len, out);
		at += len;
	}
	return at;
}

static void put_text(struct flame_graph *graph, const char *text, size_t room)
{
	bool fits = text_width(text) <= room;

	put_characters(graph->out, printable(graph, text), fits ? room : room - 1);
	fputs(fits ? "" : "…", graph->out);
}

static bool lay_out(struct flame_graph *graph)
{
	const struct call_node *nodes = graph->tree.nodes.at;
	const struct call_cost *costs = graph->tree.costs.at;
	double scale = (WIDTH - 2 * MARGIN) / (double)(costs[CALL_ROOT].total.weight ?: 1);

	if (!vec_push(&graph->boxes, (struct box){ .left = MARGIN, .width = WIDTH - 2 * MARGIN }))
		return false;
	for (size_t i = 0; i < graph->boxes.len; i++) {
		struct box box = graph->boxes.at[i];

		graph->depth = box.depth++;
		for (box.node = nodes[box.node].first_child; box.node;
		     box.node = nodes[box.node].next_sibling) {
			box.width = (double)costs[box.node].total.weight * scale;
			if (box.width < NARROWEST)
				graph->left_out++;
			else if (!vec_push(&graph->boxes, box))
				return false;
			box.left += box.width;
		}
	}
	return true;
}

static struct path say_cost(const struct trace_event *event, struct cost cost)
{
	struct words weight = event->record.unit == UNIT_NS ? say_duration((double)cost.weight) :
							      say_count(cost.weight);

	if (event_is_heap(event))
		return say_heap_cost(cost);
	if (event_has_intervals(event))
		return path_printf("%s", weight.text);
	return path_printf("%s, %s", weight.text, say_counted(cost.samples, "sample").text);
}

/* The hue tells the kind of code, and varies a little by name so that neighbours differ. */
static void put_fill(FILE *out, enum frame_kind kind, const char *name)
{
	static const unsigned hues[] = {
		[FRAME_PROGRAM] = 12, [FRAME_LIBRARY] = 40, [FRAME_KERNEL] = 195, [FRAME_JIT] = 110
	};
	uint32_t hash = 0;

	for (; *name; name++)
		hash = hash * 31 + (uint8_t)*name;
	fprintf(out, "hsl(%u,%u%%,%u%%)", hues[kind] + hash % 16, kind == FRAME_OTHER ? 0 : 80,
		68 + hash / 16 % 10);
}

static void put_box(struct flame_graph *graph, const struct box *box)
{
	const struct call_cost *node = &graph->tree.costs.at[box->node];
	const struct function *function = node->frame ? node->frame->function : NULL;
	const char *name = box->depth ? call_name(node) : "all";
	unsigned top = HEADING + (graph->depth - box->depth) * ROW;
	size_t room = (size_t)(MAX(box->width - 6, 0) / CHARACTER);
	FILE *out = graph->out;

	fputs("<g><title>", out);
	put_text(graph, name, MOST_TITLE_CHARACTERS);
	if (function && function->dso->binary) {
		fputs(" in ", out);
		put_text(graph, function->dso->name, MOST_TITLE_CHARACTERS);
	}
	fprintf(out, " (%.2f%%, %s)</title>",
		percent_of(node->total.weight, graph->tree.costs.at[CALL_ROOT].total.weight),
		say_cost(graph->job->event, node->total).text);
	fprintf(out, "<rect x=\"%.2f\" y=\"%u\" width=\"%.2f\" height=\"%d\" rx=\"2\" fill=\"",
		box->left, top, box->width - (box->width > 2) * 0.5, ROW - 1);
	put_fill(out, function ? frame_kind_of(function->dso) : FRAME_OTHER, name);
	fputs("\"/>", out);
	if (room >= 3) {
		fprintf(out, "<text x=\"%.2f\" y=\"%u\">", box->left + 3, top + ROW - 5);
		put_text(graph, name, room);
		fputs("</text>", out);
	}
	fputs("</g>\n", out);
}

static void put_heading(struct flame_graph *graph)
{
	const struct trace_event *event = graph->job->event;
	struct cost whole = graph->tree.costs.at[CALL_ROOT].total;
	AUTO(buffer_free) struct buffer line = {};

	vec_each (word, &graph->job->profile->trace.command.argv)
		buffer_printf(&line, "%s%s", line.len ? " " : "", *word);
	fprintf(graph->out, "<text x=\"%d\" y=\"24\" font-size=\"16\" font-weight=\"bold\">",
		MARGIN);
	put_text(graph, line.len ? buffer_text(&line) : "Flame graph", LINE_CHARACTERS * 11 / 16);
	line.len = 0;
	if (event_is_heap(event))
		buffer_printf(&line, "%s", say_heap_total(graph->job->profile, event, whole).text);
	else
		buffer_printf(&line, "%s: %s", event->record.name, say_cost(event, whole).text);
	fprintf(graph->out, "</text>\n<text x=\"%d\" y=\"43\" fill=\"#555\">", MARGIN);
	put_text(graph, buffer_text(&line), LINE_CHARACTERS);
	fputs("</text>\n", graph->out);
	graph->notices.failed |= line.failed;
}

static size_t count_lines(const struct strings *sentences)
{
	size_t count = 0;

	vec_each (sentence, sentences)
		count += howmany(text_width(*sentence), LINE_CHARACTERS);
	return count;
}

static void put_lines(struct flame_graph *graph, const struct strings *sentences, const char *color,
		      size_t *row)
{
	vec_each (sentence, sentences) {
		for (const char *rest = printable(graph, *sentence); *rest;) {
			fprintf(graph->out, "<text x=\"%d\" y=\"%zu\" fill=\"%s\">", MARGIN,
				HEADING + ++*row * ROW, color);
			rest = put_characters(graph->out, rest, LINE_CHARACTERS);
			fputs("</text>\n", graph->out);
		}
	}
}

static void put_graph(struct flame_graph *graph)
{
	const struct notices *notices = &graph->notices;
	size_t row = graph->depth + 1;
	size_t height =
		HEADING + MARGIN +
		(row + count_lines(&notices->warnings) + count_lines(&notices->notes)) * ROW;

	fprintf(graph->out,
		"<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n"
		"<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"%d\" height=\"%zu\" "
		"viewBox=\"0 0 %d %zu\" font-family=\"monospace\" font-size=\"11\">\n"
		"<rect width=\"100%%\" height=\"100%%\" fill=\"#fff\"/>\n",
		WIDTH, height, WIDTH, height);
	put_heading(graph);
	vec_each (box, &graph->boxes)
		put_box(graph, box);
	put_lines(graph, &notices->warnings, "#8a4b00", &row);
	put_lines(graph, &notices->notes, "#555", &row);
	fputs("</svg>\n", graph->out);
}

bool export_svg(const struct export_job *job, struct error *err)
{
	AUTO(graph_free)
	struct flame_graph graph = { .job = job, .out = job->out, .notices = NOTICES_INIT(NULL) };
	AUTO(grouping_free) struct grouping grouping = {};
	struct sort_keys keys = { .at = { SORT_COMM, SORT_SYMBOL }, .len = 2 };
	struct listener listener = notices_listener(&graph.notices);

	if (!grouping_make(&grouping, job->profile, &keys, &(struct selection){}) ||
	    !call_tree_build(&graph.tree, &grouping, job->event, &(struct call_tree_shape){}) ||
	    !lay_out(&graph))
		return fail_memory(err);
	if (event_lacks_stacks(job->event))
		return fail(err, "%s has no stacks to draw; record it with -e '%s/stack/'",
			    job->event->record.name, job->event->record.name);
	profile_tell_gaps(job->profile, job->event, &listener);
	profile_tell_doubts(job->profile, &listener);
	if (graph.left_out)
		tell_note(&listener, "frames of less than %.2f%% are too narrow to draw",
			  100 * NARROWEST / (WIDTH - 2 * MARGIN));
	put_graph(&graph);
	return !graph.notices.failed || fail_memory(err);
}
