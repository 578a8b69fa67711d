#include "reader/views/annotate/python.h"

static size_t indentation(const char *text)
{
	return strspn(text, " \t");
}

static bool has_code(const char *text)
{
	return text[indentation(text)] && text[indentation(text)] != '#';
}

static bool defines(const char *text, const char *name)
{
	text += indentation(text);
	text += starts_with(text, "async ") ? strlen("async ") : 0;
	if (!starts_with(text, "def "))
		return false;
	text += strlen("def ");
	return starts_with(text, name) && strchr("([ ", text[strlen(name)]);
}

/* A trace has only the lines that were hit. The others are those of the nearest def above them. */
static bool add_body(struct annotation *annotation)
{
	const struct annotated_line last = *vec_last(&annotation->lines);
	const char *name = annotation->function->name, *dot = strrchr(name, '.'), *text;
	struct annotated_line line = { .path = last.path, .file = last.file };
	AUTO_VEC VEC(struct annotated_line) others = {};
	uint32_t start = annotation->lines.at[!annotation->lines.at->number].number;
	size_t depth;

	while ((text = source_file_line(last.file, start)) && !defines(text, dot ? dot + 1 : name))
		start--;
	if (!text)
		return true;
	depth = indentation(text);
	for (line.number = start; (text = source_file_line(last.file, line.number));
	     line.number++) {
		if (!has_code(text))
			continue;
		if (line.number > last.number && indentation(text) <= depth)
			break;
		if (!annotation_line(annotation, line.path, line.number) &&
		    !vec_push(&others, line))
			return false;
	}
	vec_each (other, &others)
		if (!vec_push(&annotation->lines, *other))
			return false;
	annotation->has_all_lines = true;
	return true;
}

bool python_complete(struct annotation *annotation)
{
	vec_each (instruction, &annotation->instructions) {
		struct annotated_line *line =
			annotation_line(annotation, instruction->path, instruction->line);

		if (line && instruction->callee)
			line->callee = instruction->callee;
	}
	annotation->instructions.len = 0;
	return !annotation->lines.len || vec_last(&annotation->lines)->file->state != SOURCE_SAME ||
	       add_body(annotation);
}
