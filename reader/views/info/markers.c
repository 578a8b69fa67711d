#include "reader/views/info/markers.h"

#include <errno.h>

#include "base/io.h"
#include "base/text.h"
#include "dso/elf/file.h"
#include "reader/trace/marks/render.h"

/* Each marker's text starts so; spec/markers.md has the rest. */
#define MAGIC "\177trmark1"

struct listed_marker {
	const char *path, *name, *format, *names; /* pooled */
	enum marker_kind kind;
};

struct marker_list {
	struct pool strings;
	VEC(struct listed_marker) markers;
};

static void list_free(struct marker_list *list)
{
	pool_free(&list->strings);
	vec_free(&list->markers);
}

static bool scan(struct marker_list *list, const char *path, struct cursor in)
{
	for (const uint8_t *found;
	     in.left && (found = memmem(in.at, in.left, MAGIC, strlen(MAGIC)));) {
		struct listed_marker marker = { .path = path };
		struct cursor text;
		char letter;

		cursor_take(&in, found - in.at + strlen(MAGIC));
		text = in;
		letter = (char)cursor_u8(&text);
		marker.kind = marker_kind_of(letter);
		marker.name = pool_string(&list->strings, cursor_c_string(&text));
		marker.format = pool_string(&list->strings, cursor_c_string(&text));
		marker.names = pool_string(&list->strings, cursor_c_string(&text));
		if (!marker.name || !marker.format || !marker.names)
			return false;
		if (!text.overran && (marker.kind || letter == 'm') && strchr(marker.name, ':') &&
		    !vec_push(&list->markers, marker))
			return false;
	}
	return true;
}

static int compare_markers(const void *left, const void *right)
{
	const struct listed_marker *a = left, *b = right;

	return strcmp(a->path, b->path)		    ?:
		       strcmp(a->name, b->name)	    ?:
		       COMPARE(a->kind, b->kind)    ?:
		       strcmp(a->format, b->format) ?:
						      strcmp(a->names, b->names);
}

/* Only what is loaded counts: debug information may have copies of markers that were dropped. */
static bool add_file(struct marker_list *list, const char *path, struct error *err)
{
	AUTO_CLOSE int fd = open_regular(path);
	AUTO(elf_file_close) struct elf_file file = {};

	if (fd < 0)
		return fail(err, "%s", errno == EINVAL ? "not a regular file" : strerror(errno));
	if (!elf_file_open(&file, fd, err))
		return false;
	elf_each_section (section, &file)
		if (section.header.sh_type == SHT_PROGBITS &&
		    (section.header.sh_flags & (SHF_ALLOC | SHF_EXECINSTR)) == SHF_ALLOC &&
		    !scan(list, path, elf_section_bytes(section.scn)))
			return fail_memory(err);
	return true;
}

static void write_json(struct json *json, const struct listed_marker *marker)
{
	json_object(json, NULL);
	json_string(json, "name", marker->name);
	json_string(json, "kind", marker_kind_name(marker->kind));
	json_string(json, "format", marker->format);
	json_optional(json, "names", marker->names);
	json_string(json, "path", marker->path);
	json_end_object(json);
}

static void write_line(FILE *out, const struct listed_marker *marker, size_t width, bool with_path)
{
	text_put_padded(out, marker->name, width);
	fprintf(out, "  %-7s  ", marker_kind_name(marker->kind));
	text_put_json(out, marker->format);
	if (*marker->names) {
		fputs("  ", out);
		text_put(out, marker->names);
	}
	if (with_path) {
		fputs("  in ", out);
		text_put(out, marker->path);
	}
	fputc('\n', out);
}

bool markers_list(const struct strings *paths, struct json *json, FILE *out, size_t *count,
		  struct error *err)
{
	AUTO(list_free) struct marker_list list = {};
	size_t width = 0;

	vec_each (path, paths)
		if (!add_file(&list, *path, err))
			return fail_within(err, "%s", *path);
	*count = list.markers.len;
	vec_sort(&list.markers, compare_markers);
	vec_each (marker, &list.markers)
		width = MAX(width, text_width(marker->name));
	if (json)
		json_array(json, "markers");
	vec_each (marker, &list.markers) {
		if (marker > list.markers.at && !compare_markers(marker, marker - 1))
			continue;
		if (json)
			write_json(json, marker);
		else
			write_line(out, marker, width, paths->len > 1);
	}
	if (json)
		json_end_array(json);
	return true;
}
