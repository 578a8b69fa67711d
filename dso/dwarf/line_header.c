#include "dso/dwarf/line_header.h"

#include <dwarf.h>

#include "dso/elf/bytes.h"

struct parser {
	struct workspace *work;
	const struct line_sections *sections;
	struct cursor in;
	size_t offset_size;
};

/* Reads a field of a DWARF 5 entry into the member of `out` that suits its form. */
static void read_field(struct parser *parser, uint64_t form, struct line_file *out)
{
	struct cursor *in = &parser->in;

	switch (form) {
	case DW_FORM_string:
		out->name = cursor_c_string(in);
		break;
	case DW_FORM_strp:
	case DW_FORM_line_strp:
		out->name = cursor_string_at(form == DW_FORM_strp ? parser->sections->str :
								    parser->sections->line_str,
					     cursor_little_endian(in, parser->offset_size));
		break;
	case DW_FORM_udata:
		out->directory = cursor_uint(in);
		break;
	case DW_FORM_data1:
		out->directory = cursor_u8(in);
		break;
	case DW_FORM_data2:
		out->directory = cursor_u16(in);
		break;
	case DW_FORM_data4:
		out->directory = cursor_u32(in);
		break;
	case DW_FORM_data8:
		out->directory = cursor_little_endian(in, 8);
		break;
	case DW_FORM_data16:
		out->md5 = cursor_take(in, MD5_SIZE).at;
		break;
	case DW_FORM_block:
		cursor_blob(in);
		break;
	default:
		cursor_spoil(in);
	}
}

static struct line_file read_entry(struct parser *parser, struct cursor format, unsigned fields)
{
	struct line_file entry = { .name = "" };

	while (fields--) {
		uint64_t content = cursor_uint(&format);
		struct line_file field = { .name = "" };

		read_field(parser, cursor_uint(&format), &field);
		if (content == DW_LNCT_path)
			entry.name = field.name;
		else if (content == DW_LNCT_directory_index)
			entry.directory = field.directory;
		else if (content == DW_LNCT_MD5)
			entry.md5 = field.md5;
	}
	return entry;
}

static bool read_list(struct parser *parser, struct line_files *out)
{
	unsigned fields = cursor_u8(&parser->in);
	struct cursor format = parser->in;

	for (unsigned i = 0; i < 2 * fields; i++)
		cursor_uint(&parser->in);
	for (size_t count = cursor_count(&parser->in); count && !parser->in.overran; count--)
		if (!workspace_push(parser->work, out, read_entry(parser, format, fields)))
			return false;
	return true;
}

/* Before DWARF 5 the lists count from 1, and end with an empty name. */
static bool read_old_list(struct parser *parser, bool of_files, struct line_files *out)
{
	struct line_file entry = { .name = "" };

	while (workspace_push(parser->work, out, entry)) {
		entry.name = cursor_c_string(&parser->in);
		if (!*entry.name)
			return true;
		if (of_files) {
			entry.directory = cursor_uint(&parser->in);
			cursor_uint(&parser->in); /* time */
			cursor_uint(&parser->in); /* size */
		}
	}
	return false;
}

bool line_header_read(struct workspace *work, const struct line_sections *sections, uint64_t offset,
		      const char *build_directory, struct line_header *out)
{
	struct parser parser = { .work = work,
				 .sections = sections,
				 .in = cursor_from(sections->line, offset) };
	struct cursor table = cursor_contribution(&parser.in, &parser.offset_size);
	struct cursor *in = &parser.in;
	unsigned version = cursor_u16(&table);

	if (version < 2 || version > 5)
		return false;
	if (version >= 5)
		cursor_u16(&table); /* the sizes of an address and of a segment selector */
	*in = cursor_take(&table, cursor_little_endian(&table, parser.offset_size));
	out->program = table;
	out->build_directory = build_directory;
	out->instruction_size = cursor_u8(in);
	if (version >= 4)
		cursor_u8(in); /* operations in an instruction, for VLIW machines */
	cursor_u8(in);	       /* default_is_stmt */
	out->line_base = (int8_t)cursor_u8(in);
	out->line_range = cursor_u8(in);
	out->opcode_base = cursor_u8(in);
	out->operand_counts = cursor_take(in, (uint64_t)out->opcode_base - 1);
	if (version < 5) {
		if (!read_old_list(&parser, false, &out->directories) ||
		    !read_old_list(&parser, true, &out->files))
			return false;
		out->directories.at[0].name = build_directory;
	} else if (!read_list(&parser, &out->directories) || !read_list(&parser, &out->files)) {
		return false;
	}
	return !in->overran && out->line_range;
}

void line_header_free(struct line_header *header)
{
	vec_free(&header->directories);
	vec_free(&header->files);
}

/* NULL, for lack of memory, passes through. */
static const char *join(struct workspace *work, const char *directory, const char *name)
{
	if (!name || name[0] == '/' || !*directory)
		return name;
	while (starts_with(name, "./"))
		name += strlen("./");
	return workspace_printf(work, "%s%s%s", directory, ends_with(directory, "/") ? "" : "/",
				name);
}

static const char *full_path(struct workspace *work, const struct line_header *header,
			     const struct line_file *file)
{
	const char *path = file->name;

	if (file->directory >= header->directories.len)
		return path;
	/* Directory 0 is the build's own, to which the others are relative. */
	if (file->directory)
		path = join(work, header->directories.at[file->directory].name, path);
	path = join(work, header->directories.at[0].name, path);
	if (!streq(header->directories.at[0].name, header->build_directory))
		path = join(work, header->build_directory, path);
	return path;
}

const char *line_header_path(struct workspace *work, struct line_header *header, uint64_t file)
{
	struct line_file *entry = file < header->files.len ? &header->files.at[file] : NULL;

	if (!entry || !*entry->name)
		return "";
	if (!entry->path) {
		entry->path = full_path(work, header, entry) ?: "";
		if (entry->md5 && *entry->path)
			workspace_check(work,
					map_put_pointer(&work->md5_by_path, (uintptr_t)entry->path,
							0, entry->md5));
	}
	return entry->path;
}
