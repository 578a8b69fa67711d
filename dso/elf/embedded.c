#include "dso/elf/embedded.h"

#include <elf.h>
#include <errno.h>
#include <inttypes.h>

#include "dso/elf/bytes.h"

#define BLOCK (64 * KIB)
#define ZIP_MAGIC "PK\3\4"
#define ZIP_LENGTHS_AT 26

/* What is read of a segment or of a section. */
struct listed_part {
	uint32_t type, flags;
	struct range bytes;
};

static struct listed_part read_segment(struct cursor in, size_t word)
{
	struct listed_part part = { .type = cursor_u32(&in) };
	uint64_t offset;

	if (word == 8)
		part.flags = cursor_u32(&in);
	offset = cursor_little_endian(&in, word);
	cursor_take(&in, 2 * word); /* addresses */
	part.bytes = range_of(offset, cursor_little_endian(&in, word));
	cursor_take(&in, word); /* size in memory */
	if (word == 4)
		part.flags = cursor_u32(&in);
	return part;
}

static struct listed_part read_section(struct cursor in, size_t word)
{
	uint64_t offset;
	uint32_t type;

	cursor_u32(&in); /* name */
	type = cursor_u32(&in);
	cursor_take(&in, 2 * word); /* flags and address */
	offset = cursor_little_endian(&in, word);
	if (type == SHT_NOBITS)
		return (struct listed_part){};
	return (struct listed_part){ .bytes = range_of(offset, cursor_little_endian(&in, word)) };
}

struct header_table {
	uint64_t offset;
	size_t entry_size, count;
	struct listed_part (*read)(struct cursor in, size_t word);
};

/* Widens the file to hold the table and all that it lists. `room` is what the container has left.
 */
static bool take_table(int container, struct header_table table, size_t word, uint64_t room,
		       struct embedded_elf *file)
{
	uint64_t start = file->bytes.start, size = table.entry_size * table.count;
	AUTO_FREE void *entries = NULL;

	if (!size)
		return true;
	if (table.entry_size > sizeof(Elf64_Shdr) || table.offset > room ||
	    !(entries = malloc(size)) || !read_at(container, entries, size, start + table.offset))
		return false;
	file->bytes.end = MAX(file->bytes.end, start + table.offset + size);
	for (struct cursor in = cursor_over(entries, size); in.left;) {
		struct listed_part part = table.read(cursor_take(&in, table.entry_size), word);

		if (part.bytes.end == part.bytes.start)
			continue;
		if (part.bytes.end < part.bytes.start || part.bytes.end > room)
			return false;
		file->bytes.end = MAX(file->bytes.end, start + part.bytes.end);
		if (part.type == PT_LOAD && (part.flags & PF_X)) {
			file->code.start = MIN(file->code.start, start + part.bytes.start);
			file->code.end = MAX(file->code.end, start + part.bytes.end);
		}
	}
	return true;
}

/* libelf opens a file only at the start of its descriptor, or in an ar archive. */
bool embedded_at(int container, uint64_t start, struct embedded_elf *out)
{
	struct header_table segments = { .read = read_segment },
			    sections = { .read = read_section };
	uint8_t header[sizeof(Elf64_Ehdr)];
	struct cursor in = cursor_from(cursor_over(header, sizeof(header)), EI_NIDENT);
	struct stat status;
	uint16_t type;
	size_t word;

	if (fstat(container, &status) != 0 || !read_at(container, header, sizeof(header), start) ||
	    memcmp(header, ELFMAG, SELFMAG) != 0 || header[EI_DATA] != ELFDATA2LSB)
		return false;
	word = header[EI_CLASS] == ELFCLASS64 ? 8 : 4;
	type = cursor_u16(&in);
	cursor_take(&in, 6 + word); /* machine, version and entry */
	segments.offset = cursor_little_endian(&in, word);
	sections.offset = cursor_little_endian(&in, word);
	cursor_take(&in, 6); /* flags, and the header's size */
	segments.entry_size = cursor_u16(&in);
	segments.count = cursor_u16(&in);
	sections.entry_size = cursor_u16(&in);
	sections.count = cursor_u16(&in);
	*out = (struct embedded_elf){ .bytes = range_of(start, 0), .code.start = UINT64_MAX };
	return (type == ET_DYN || type == ET_EXEC) &&
	       take_table(container, segments, word, status.st_size - start, out) &&
	       out->code.end && take_table(container, sections, word, status.st_size - start, out);
}

bool embedded_find_last(int container, struct range starts, struct embedded_elf *out)
{
	uint8_t block[BLOCK + SELFMAG];

	while (starts.start < starts.end) {
		size_t size = MIN(starts.end - starts.start, BLOCK);
		uint64_t from = starts.end -= size;
		ssize_t got = pread(container, block, size + SELFMAG - 1, (off_t)from);

		size = MIN(size, (size_t)MAX(got - SELFMAG + 1, 0));
		for (const uint8_t *at; (at = memrchr(block, ELFMAG0, size)); size = at - block)
			if (memcmp(at, ELFMAG, SELFMAG) == 0 &&
			    embedded_at(container, from + (at - block), out))
				return true;
	}
	return false;
}

/* An entry's header ends where its bytes begin, with a name and perhaps some padding. */
struct path embedded_name(int container, const struct embedded_elf *file)
{
	size_t size = MIN(file->bytes.start, 2 * BLOCK);
	AUTO_FREE uint8_t *before = malloc(size + 1);

	if (!before || !read_at(container, before, size, file->bytes.start - size))
		size = 0;
	for (size_t at = size; at--;) {
		struct cursor in = cursor_from(cursor_over(before + at, size - at), ZIP_LENGTHS_AT);
		size_t name_size = cursor_u16(&in), extra_size = cursor_u16(&in);

		if (name_size && name_size + extra_size == in.left &&
		    memcmp(before + at, ZIP_MAGIC, strlen(ZIP_MAGIC)) == 0)
			return path_printf("/%.*s", (int)MIN(name_size, NAME_MAX), in.at);
	}
	return path_printf("0x%" PRIx64, file->bytes.start);
}

static int copy_out(int container, const char *name)
{
	struct embedded_elf file;
	struct stat status = {};

	fstat(container, &status);
	if (file_is_hollow(container, &status))
		status.st_size = 0;
	for (struct range rest = { .end = status.st_size };
	     embedded_find_last(container, rest, &file); rest.end = file.bytes.start) {
		AUTO_CLOSE int copy = -1;

		if (!streq(embedded_name(container, &file).text, name))
			continue;
		copy = open_scratch();
		return copy >= 0 && copy_part(container, copy, file.bytes.start, file.bytes.end) ?
			       take_fd(&copy) :
			       -1;
	}
	errno = ENOENT;
	return -1;
}

int embedded_open(const char *path)
{
	for (const char *mark = path; (mark = strstr(mark, EMBEDDED_MARK)); mark++) {
		AUTO_CLOSE int container =
			open_regular(path_printf("%.*s", (int)(mark - path), path).text);

		if (container >= 0)
			return copy_out(container, mark + 1);
	}
	errno = ENOENT;
	return -1;
}
