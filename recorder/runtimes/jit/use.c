#include "recorder/runtimes/jit/use.h"

#include <xxhash.h>

#include "base/io.h"

/* V8 writes its lines for the ELF files of `perf inject`, where a header precedes the code. */
#define V8_LINES_BIAS 0x40

uint64_t code_identity(const struct jit_code *code, uint64_t address)
{
	return XXH3_64bits_withSeed(code->name, strlen(code->name),
				    code->lines.left ? code->born.last ^ address : 0);
}

static void put_function(struct buffer *out, struct jit_name name, const char *file)
{
	if (name.is_script && !name.function.left)
		buffer_printf(out, "JS:(anonymous %s:%u)", path_base(file), name.line);
	else
		buffer_printf(out, "%s%.*s", name.is_script ? "JS:" : "", (int)name.function.left,
			      (const char *)name.function.at);
}

/* A script's function is one function, whichever tier compiled it and wherever the script lies. */
bool use_name(struct use *use, const struct jit_code *code)
{
	struct jit_name name = jit_name_parse(code->name);
	struct path file = path_printf("%.*s", (int)name.file.left, (const char *)name.file.at);
	uint64_t address = use->visits.address - code->range.start + code->lines_origin;
	struct jit_line line;

	if (!dump_find_line(code->lines, address + (name.is_script ? V8_LINES_BIAS : 0), file.text,
			    &line))
		line = (struct jit_line){ .file = file.text };
	put_function(&use->words, name, file.text);
	buffer_bytes(&use->words, "", 1);
	if (name.is_script)
		buffer_printf(&use->words, "%s:%u", path_base(file.text), name.line);
	buffer_bytes(&use->words, "", 1);
	buffer_printf(&use->words, "%.*s", PATH_MAX, line.file);
	buffer_bytes(&use->words, "", 1);
	use->line = line.line;
	use->identity = code_identity(code, use->visits.address);
	return !use->words.failed;
}

bool use_write(struct use *use, struct writer *writer, struct error *err)
{
	struct cursor words = cursor_over(use->words.at, use->words.len);
	struct place place = { .line = use->line };
	struct symbol symbol = { .range = { .start = use->visits.address,
					    .end = use->visits.address + 1 },
				 .object = use->generation->record.id,
				 .places = &place,
				 .depth = 1 };

	if (!use->words.len || use->written_in == writer_segment(writer))
		return true;
	use->written_in = writer_segment(writer);
	place.function = cursor_c_string(&words);
	place.unit = cursor_c_string(&words);
	place.file = cursor_c_string(&words);
	return writer_symbol(writer, &symbol, err);
}

void use_free(struct use *use)
{
	if (use)
		buffer_free(&use->words);
	free(use);
}
