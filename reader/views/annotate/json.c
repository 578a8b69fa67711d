/* An annotation for programs. */
#include <inttypes.h>

#include "base/io.h"
#include "reader/profile/estimates.h"
#include "reader/views/annotate/annotation.h"

static void write_cost(struct json *json, const struct annotation *annotation, const char *name,
		       struct cost cost, struct cost whole)
{
	json_uint(json, path_printf("%s_samples", name).text, cost.samples);
	json_uint(json, path_printf("%s_weight", name).text, cost.weight);
	json_number(json, path_printf("%s_pct", name).text, percent_of(cost.weight, whole.weight));
	if (event_is_heap(annotation->event))
		cost_write_estimates(cost, path_printf("%s_", name).text, json);
}

static void write_shares(struct json *json, const struct annotation *annotation,
			 const struct shares *shares, struct cost whole)
{
	write_cost(json, annotation, "self", shares->of[SHARE_SELF], whole);
	write_cost(json, annotation, "inlined", shares->of[SHARE_INLINED], whole);
	write_cost(json, annotation, "calls", shares->of[SHARE_CALLS], whole);
	write_cost(json, annotation, "total", shares->sum.total, whole);
}

static void write_place(struct json *json, const char *path, uint32_t line)
{
	json_optional(json, "file", line ? path : NULL);
	if (line)
		json_uint(json, "line", line);
	else
		json_null(json, "line");
}

static void write_files(struct json *json, const struct annotation *annotation)
{
	static const char *const states[][2] = {
		[SOURCE_MISSING] = { "missing" },	 [SOURCE_WITHHELD] = { "withheld" },
		[SOURCE_CHANGED] = { "changed", "md5" }, [SOURCE_NEWER] = { "newer", "mtime" },
		[SOURCE_UNCHECKED] = { "unchecked" },	 [SOURCE_OLDER] = { "older", "mtime" },
		[SOURCE_SAME] = { "same", "md5" },
	};
	const struct source_file *last = NULL;

	json_array(json, "files");
	vec_each (line, &annotation->lines) {
		if (!line->file || line->file == last)
			continue;
		last = line->file;
		json_object(json, NULL);
		json_string(json, "path", last->source.path);
		json_string(json, "read_from", last->read_from);
		json_string(json, "state", states[last->state][0]);
		json_string(json, "checked_by",
			    last->is_script && states[last->state][1] ? "size and mtime" :
									states[last->state][1]);
		json_end_object(json);
	}
	json_end_array(json);
}

static void write_lines(struct json *json, const struct annotation *annotation)
{
	json_array(json, "lines");
	vec_each (line, &annotation->lines) {
		const char *text = line->file ? source_file_line(line->file, line->number) : NULL;
		bool is_trusted = text && line->file->state >= SOURCE_OLDER;

		json_object(json, NULL);
		write_place(json, line->path, line->number);
		/* A program that knows only of `text` must not take another version's for it. */
		json_string(json, "text", is_trusted ? text : NULL);
		if (text && !is_trusted)
			json_string(json, "doubtful_text", text);
		if (line->callee)
			json_string(json, "callee", line->callee->name);
		write_shares(json, annotation, &line->shares, annotation->shares.sum.total);
		json_end_object(json);
	}
	json_end_array(json);
}

static void write_instructions(struct json *json, const struct annotation *annotation)
{
	json_array(json, "instructions");
	vec_each (instruction, &annotation->instructions) {
		json_object(json, NULL);
		json_string(json, "address",
			    path_printf("0x%" PRIx64, instruction->range.start).text);
		json_string(json, "text", instruction->text);
		if (instruction->has_offset)
			json_uint(json, "offset", instruction->offset);
		write_place(json, instruction->path, instruction->line);
		json_optional(json, "host", instruction->symbol);
		json_string(json, "inlined", instruction->inlined);
		json_string(json, "target", instruction->target);
		json_string(json, "callee", instruction->callee ? instruction->callee->name : NULL);
		write_shares(json, annotation, &instruction->shares, annotation->shares.sum.total);
		json_end_object(json);
	}
	json_end_array(json);
}

void annotation_write_json(const struct annotation *annotation, struct cost whole,
			   struct json *json)
{
	const struct function *function = annotation->function;

	json_object(json, NULL);
	json_string(json, "symbol", function->name);
	json_string(json, "dso", function->dso->name);
	if (*function->detail)
		json_string(json, "detail", function->detail);
	write_shares(json, annotation, &annotation->shares, whole);
	json_strings(json, "notes", &annotation->notes);
	write_files(json, annotation);
	write_lines(json, annotation);
	write_instructions(json, annotation);
	json_end_object(json);
}
