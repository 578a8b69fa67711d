#include "reader/views/annotate/layout.h"

#include <inttypes.h>

#include "base/io.h"
#include "base/units.h"
#include "dso/symbolize/demangle.h"

/* Of a function that is longer, only what lies around its samples is shown. */
#define MOST_LINES 60
#define MOST_INSTRUCTIONS 150
#define LINE_CONTEXT 3
#define INSTRUCTION_CONTEXT 6
/* Lines with no code that are further apart are not the same part of a function. */
#define LONGEST_COMMENT 40
#define INSTRUCTION_WIDTH 34
#define TAB_WIDTH 8

struct annotation_layout {
	const struct annotation *annotation;
	const struct layout_options *options;
	struct text_page *page;
	bool has_column[SHARE_COUNT];
	int address_width;
};

static double percent(const struct annotation_layout *layout, struct cost cost)
{
	return percent_of(cost.weight, layout->annotation->shares.sum.total.weight);
}

/* Begins a row. With NULL, its columns are blank. */
static struct page_row put_shares(const struct annotation_layout *layout,
				  const struct shares *shares)
{
	const struct trace_event *event = layout->annotation->event;
	struct buffer *draft = &layout->page->draft;

	for (enum share share = 0; share < SHARE_COUNT; share++) {
		if (!layout->has_column[share])
			continue;
		if (shares && shares->of[share].samples)
			buffer_printf(draft, "%6.2f%%  ", percent(layout, shares->of[share]));
		else
			buffer_printf(draft, "%9s", "");
	}
	if (event_is_heap(event)) {
		bool has_any = shares && shares->sum.total.samples;

		buffer_printf(draft, "%*s  ", (int)strlen(event_cost_title(event).text),
			      has_any ? say_event_cost(event, shares->sum.total).text : "");
	}
	if (!shares)
		return (struct page_row){ .color = COLOR_DIM };
	return (struct page_row){ .color = heat_color(percent(layout, shares->sum.total)),
				  .weight = shares->sum.total.weight };
}

static void put_titles(const struct annotation_layout *layout, int width, const char *first,
		       const char *second)
{
	static const char *const titles[SHARE_COUNT] = { "Self", "Inlined", "Calls" };

	for (enum share share = 0; share < SHARE_COUNT; share++)
		if (layout->has_column[share])
			buffer_printf(&layout->page->draft, "%7s  ", titles[share]);
	if (event_is_heap(layout->annotation->event))
		buffer_printf(&layout->page->draft, "%s  ",
			      event_cost_title(layout->annotation->event).text);
	page_printf(layout->page, COLOR_BOLD, "%*s  %s", width, first, second);
}

static void put_gap(const struct annotation_layout *layout, int width)
{
	put_shares(layout, NULL);
	page_printf(layout->page, COLOR_DIM, "%*s", width, "...");
}

static void put_blank(const struct annotation_layout *layout)
{
	page_add(layout->page, (struct page_row){});
}

static void put_heading(const struct annotation_layout *layout, struct cost whole)
{
	const struct annotation *annotation = layout->annotation;
	const struct shares *shares = &annotation->shares;
	struct text_page *page = layout->page;

	function_title(&page->draft, annotation->function);
	page_printf(page, COLOR_BOLD, "  in %s", annotation->function->dso->name);
	buffer_printf(&page->draft, "# %s, %.2f%% of all: %.2f%% self",
		      say_event_amount(annotation->event, shares->sum.total).text,
		      percent_of(shares->sum.total.weight, whole.weight),
		      percent_of(shares->of[SHARE_SELF].weight, whole.weight));
	if (!dso_is_script(annotation->function->dso))
		buffer_printf(&page->draft, ", %.2f%% inlined",
			      percent_of(shares->of[SHARE_INLINED].weight, whole.weight));
	page_printf(page, COLOR_PLAIN, ", %.2f%% in calls",
		    percent_of(shares->of[SHARE_CALLS].weight, whole.weight));
	page_printf(page, COLOR_DIM, "# Percentages below are of this function's total.");
	vec_each (note, &annotation->notes)
		page_wrap(page, COLOR_YELLOW, "# ", *note, layout->options->width);
}

/* What stands between a line's number and its text, wherever that text is shown. */
static char mark_of(const struct source_file *file)
{
	return file->state == SOURCE_CHANGED				      ? '!' :
	       file->state == SOURCE_NEWER || file->state == SOURCE_UNCHECKED ? '?' :
										'|';
}

/* NULL where that of any other source will do. */
static const char *script_verdict(const struct source_file *file)
{
	static const char *const verdicts[SOURCE_SAME + 1] = {
		[SOURCE_WITHHELD] =
			"It is not shown, as the trace came from outside. If this file is its source, name its directory with --source-dir DIR.",
		[SOURCE_CHANGED] =
			"CHANGED since it ran, by its size: the text behind ! is not what ran.",
		[SOURCE_NEWER] =
			"NEWER than the file that ran, though of the same size: the text behind ? may not be what ran.",
		[SOURCE_UNCHECKED] =
			"UNCHECKED, as it is older than the file that ran, or the trace has no mtime for that: the text behind ? may not be what ran.",
		[SOURCE_SAME] = "It is the file that ran, by its size and mtime.",
	};

	if (file->state == SOURCE_MISSING && *file->source.path == '<')
		return "This code came from no file, so its lines have only their numbers.";
	return verdicts[file->state];
}

static void put_verdict(const struct annotation_layout *layout, const struct source_file *file)
{
	static const char *const verdicts[] = {
		[SOURCE_MISSING] =
			"It was not found. Name a checkout with --source-dir DIR, or use a "
			"bundle from `tr archive --sources`.",
		[SOURCE_WITHHELD] =
			"It is not shown: the binary came from outside, and no checksum proves that "
			"this file is its source. If it is, name its directory with --source-dir DIR.",
		[SOURCE_CHANGED] =
			"CHANGED since the build, by the compiler's MD5: the text behind ! is not "
			"what was compiled.",
		[SOURCE_NEWER] =
			"NEWER than the binary, by mtime (there is no MD5): the text behind ? may not "
			"be what was compiled.",
		[SOURCE_UNCHECKED] =
			"UNCHECKED, as there is no MD5 and the trace has no mtime: the text "
			"behind ? may not be what was compiled.",
		[SOURCE_OLDER] = "It is older than the binary, by mtime (there is no MD5).",
		[SOURCE_SAME] = "It is what was compiled, by the compiler's MD5.",
	};

	page_printf(layout->page, COLOR_BOLD, "%s", file->source.path);
	if (file->read_from && !streq(file->read_from, file->source.path))
		page_printf(layout->page, COLOR_DIM, "# Read from %s", file->read_from);
	page_wrap(layout->page, file->state < SOURCE_OLDER ? COLOR_YELLOW : COLOR_DIM, "# ",
		  (file->is_script ? script_verdict(file) : NULL) ?: verdicts[file->state],
		  layout->options->width);
}

static void put_source_text(struct buffer *out, const struct source_file *file, const char *text)
{
	size_t start;

	if (!text)
		return;
	buffer_printf(out, " %c ", mark_of(file));
	for (start = out->len; *text;) {
		size_t len = strcspn(text, "\t");

		buffer_printf(out, "%.*s", (int)len, text);
		if (!text[len])
			break;
		buffer_printf(out, "%*s", (int)(TAB_WIDTH - (out->len - start) % TAB_WIDTH), "");
		text += len + 1;
	}
}

static void put_line(const struct annotation_layout *layout, const struct source_file *file,
		     uint64_t number)
{
	const struct annotated_line *line =
		annotation_line(layout->annotation, file->source.path, number);
	struct page_row row = put_shares(layout, line ? &line->shares : NULL);

	buffer_printf(&layout->page->draft, "%5" PRIu64, number);
	put_source_text(&layout->page->draft, file, source_file_line(file, number));
	row.function = line ? line->callee : NULL;
	page_add(layout->page, row);
}

/* The lines from `first` to before `end`, which are all of one file. */
static void put_file(const struct annotation_layout *layout, const struct annotated_line *first,
		     const struct annotated_line *end)
{
	const struct source_file *file = first->file;
	bool is_whole = layout->options->is_full || end[-1].number - first->number < MOST_LINES;
	uint64_t last = end[-1].number + (layout->annotation->has_all_lines ? 1ULL : LINE_CONTEXT);
	/* All of a Python function is known, from its def on. */
	bool is_bounded = file->is_script && layout->annotation->has_all_lines;
	uint64_t next = 0; /* the first line that has not been shown, once any has */

	put_titles(layout, 5, "Line", " Source");
	for (const struct annotated_line *line = first; line < end; line++) {
		uint64_t from = line->number - MIN(line->number - 1, LINE_CONTEXT);
		uint64_t to =
			MIN((uint64_t)line->number + LINE_CONTEXT, MIN(last, file->lines.len));

		if (is_bounded) {
			from = MAX(from, first->number);
			to = MIN(to, end[-1].number);
		}
		if (!line->shares.sum.total.samples &&
		    (!is_whole || !source_file_line(file, line->number)))
			continue;
		if (!source_file_line(file, line->number))
			from = to = line->number;
		else if (next && from <= next + (is_whole ? LONGEST_COMMENT : 1))
			from = next;
		else if (next || from > first->number)
			put_gap(layout, 5);
		for (; from <= to; next = ++from)
			put_line(layout, file, from);
	}
	if (next <= end[-1].number && file->lines.len)
		put_gap(layout, 5);
}

static void put_source(const struct annotation_layout *layout)
{
	const struct annotated_line *first = layout->annotation->lines.at;
	const struct annotated_line *end = first + layout->annotation->lines.len;
	const struct annotated_line *lineless = first->number ? NULL : first++;

	for (const struct annotated_line *line = first; first < end; first = line) {
		while (line < end && line->file == first->file)
			line++;
		put_blank(layout);
		put_verdict(layout, first->file);
		put_file(layout, first, line);
	}
	if (lineless && lineless->shares.sum.total.samples) {
		struct page_row row = put_shares(layout, &lineless->shares);

		buffer_printf(&layout->page->draft, "%5s   (code that the compiler gave no line)",
			      "");
		page_add(layout->page, row);
	}
}

/* Says which copy or part of the function this is, unless it is simply the function. */
static void put_part(const struct annotation_layout *layout, const struct instruction *instruction,
		     bool is_first)
{
	const char *suffix = instruction->symbol + name_stem_length(instruction->symbol);
	AUTO_FREE char *name = name_plain(instruction->symbol);

	layout->page->failed |= !name;
	suffix = *suffix == '.' ? suffix : "";
	if (!name || (is_first && !instruction->is_copy && !*suffix))
		return;
	page_printf(layout->page, COLOR_BOLD, "%s%s%s:", instruction->is_copy ? "inlined in " : "",
		    *name ? name : "a function with no name", suffix);
}

static void put_place(const struct annotation_layout *layout, const struct instruction *instruction)
{
	const struct annotated_line *line =
		annotation_line(layout->annotation, instruction->path, instruction->line);
	const char *text = line && line->file ? source_file_line(line->file, line->number) : NULL;
	struct page_row row = put_shares(layout, NULL);

	if (instruction->line)
		buffer_printf(&layout->page->draft, "%s:%" PRIu32, path_base(instruction->path),
			      instruction->line);
	else
		buffer_printf(&layout->page->draft, "(no line)");
	if (text && !layout->options->no_source)
		put_source_text(&layout->page->draft, line->file, text + strspn(text, " \t"));
	page_add(layout->page, row);
}

static void put_instruction(const struct annotation_layout *layout,
			    const struct instruction *instruction)
{
	struct page_row row = put_shares(layout, &instruction->shares);
	struct buffer *draft = &layout->page->draft;
	const struct function *callee = instruction->callee;
	bool names_callee = instruction->shares.of[SHARE_CALLS].samples && callee &&
			    callee->name != instruction->target &&
			    callee->name != instruction->inlined;
	size_t start;

	buffer_printf(draft, "%*" PRIx64 "  ", layout->address_width, instruction->range.start);
	start = draft->len;
	buffer_printf(draft, "%s", instruction->text ?: "");
	if (instruction->has_offset)
		buffer_printf(draft, "+0x%-4" PRIx64, instruction->offset);
	if (instruction->target)
		buffer_printf(draft, " <%s>", instruction->target);
	if (instruction->text && draft->len - start < INSTRUCTION_WIDTH)
		buffer_printf(draft, "%*s", (int)(INSTRUCTION_WIDTH - (draft->len - start)), "");
	if (instruction->inlined)
		buffer_printf(draft, "  [%s]", instruction->inlined);
	if (names_callee)
		buffer_printf(draft, "  -> %s", callee->name);
	row.function = callee;
	page_add(layout->page, row);
}

static bool is_shown(const struct annotation_layout *layout, size_t index)
{
	size_t count = layout->annotation->instructions.len;

	if (layout->options->is_full || count <= MOST_INSTRUCTIONS)
		return true;
	for (size_t i = index - MIN(index, INSTRUCTION_CONTEXT);
	     i < count && i <= index + INSTRUCTION_CONTEXT; i++)
		if (layout->annotation->instructions.at[i].shares.sum.total.samples)
			return true;
	return false;
}

static void put_instructions(const struct annotation_layout *layout)
{
	const struct annotation *annotation = layout->annotation;
	const struct instruction *last = NULL;
	size_t hidden = 0;

	put_blank(layout);
	put_titles(layout, layout->address_width, "Address",
		   annotation->instructions.at[0].text ? "Instruction" : "");
	vec_each (instruction, &annotation->instructions) {
		bool is_new_part = !last || !streq(last->symbol, instruction->symbol);

		if (!is_shown(layout, instruction - annotation->instructions.at)) {
			hidden++;
			continue;
		}
		if (is_new_part)
			put_part(layout, instruction, !last);
		else if (instruction->text && last->range.end != instruction->range.start)
			put_gap(layout, layout->address_width);
		if (annotation->lines.len && (is_new_part || last->line != instruction->line ||
					      last->path != instruction->path))
			put_place(layout, instruction);
		put_instruction(layout, instruction);
		last = instruction;
	}
	if (hidden)
		page_printf(layout->page, COLOR_DIM, "# %s with no samples left out (--full).",
			    say_counted(hidden, "instruction").text);
}

void annotation_lay_out(const struct annotation *annotation, struct cost whole,
			const struct layout_options *options, struct text_page *page)
{
	struct annotation_layout layout = { .annotation = annotation,
					    .options = options,
					    .page = page,
					    .has_column = { true },
					    .address_width = (int)strlen("Address") };

	vec_each (instruction, &annotation->instructions) {
		for (enum share share = 0; share < SHARE_COUNT; share++)
			layout.has_column[share] |= instruction->shares.of[share].samples > 0;
		layout.address_width = MAX(layout.address_width,
					   snprintf(NULL, 0, "%" PRIx64, instruction->range.start));
	}
	vec_each (line, &annotation->lines)
		for (enum share share = 0; share < SHARE_COUNT; share++)
			layout.has_column[share] |= line->shares.of[share].samples > 0;
	put_heading(&layout, whole);
	if (annotation->lines.len &&
	    (!options->no_source || dso_is_script(annotation->function->dso)))
		put_source(&layout);
	/* Where there are no lines, instructions are all that there is to show. */
	if (annotation->instructions.len && (!options->no_asm || !annotation->lines.len))
		put_instructions(&layout);
}
