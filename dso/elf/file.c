#include "dso/elf/file.h"

#include "base/io.h"

/* Only a core has more notes than this, and a build-id is not among those. */
#define MOST_NOTE_BYTES MIB

static struct cookie segment_build_id(Elf *elf, const GElf_Phdr *segment)
{
	Elf_Data *data = elf_getdata_rawchunk(elf, (int64_t)segment->p_offset, segment->p_filesz,
					      segment->p_align == 8 ? ELF_T_NHDR8 : ELF_T_NHDR);

	return notes_build_id(data ? cursor_over(data->d_buf, data->d_size) : cursor_over(NULL, 0));
}

/* A debug-only file keeps its note sections, but its segments may point anywhere. */
static struct cookie section_build_id(Elf *elf)
{
	struct cookie id = {};

	for (Elf_Scn *section = NULL; !id.len && (section = elf_nextscn(elf, section));) {
		GElf_Shdr header;
		Elf_Data *data;

		if (gelf_getshdr(section, &header) && header.sh_type == SHT_NOTE &&
		    (data = elf_getdata(section, NULL)))
			id = notes_build_id(cursor_over(data->d_buf, data->d_size));
	}
	return id;
}

static bool read_segments(struct elf_file *file, struct error *err)
{
	uint64_t note_bytes = MOST_NOTE_BYTES;
	struct load *loads;
	size_t count;

	if (elf_getphdrnum(file->elf, &count) != 0)
		return fail(err, "its program headers are damaged");
	file->loads.at = loads = arena_alloc(&file->arena, (count + 1) * sizeof(*loads));
	if (!loads)
		return fail_memory(err);
	for (size_t i = 0; i < count; i++) {
		GElf_Phdr segment;

		if (!gelf_getphdr(file->elf, (int)i, &segment))
			return fail(err, "its program headers are damaged");
		if (segment.p_type == PT_NOTE && !file->build_id.len &&
		    segment.p_filesz <= note_bytes) {
			note_bytes -= segment.p_filesz;
			file->build_id = segment_build_id(file->elf, &segment);
		}
		if (segment.p_type == PT_LOAD && (segment.p_flags & PF_X))
			loads[file->loads.len++] = (struct load){ .offset = segment.p_offset,
								  .address = segment.p_vaddr,
								  .size = segment.p_memsz };
	}
	return true;
}

/* libelf keeps a copy of each section that is read, so a small file could take all memory. */
static bool sections_overlap(Elf *elf, uint64_t size)
{
	uint64_t total = 0;
	GElf_Shdr header;

	for (Elf_Scn *section = NULL; (section = elf_nextscn(elf, section));)
		if (gelf_getshdr(section, &header) && header.sh_type != SHT_NOBITS &&
		    header.sh_size <= size && (total += header.sh_size) / 4 > size)
			return true;
	return false;
}

static bool read_headers(struct elf_file *file, uint64_t size, struct error *err)
{
	if (!file->elf || !gelf_getehdr(file->elf, &file->header))
		return fail(err, "not an ELF file");
	if (sections_overlap(file->elf, size))
		return fail(err, "its sections overlap");
	if (elf_getshdrstrndx(file->elf, &file->section_names) != 0)
		file->section_names = 0;
	file->build_id = section_build_id(file->elf);
	return read_segments(file, err);
}

static bool adopt(struct elf_file *file, Elf *elf, uint64_t size, struct error *err)
{
	*file = (struct elf_file){ .elf = elf };
	if (read_headers(file, size, err))
		return true;
	elf_file_close(file);
	return false;
}

/* Before any thread exists: libelf keeps its version in a plain global. */
__attribute__((constructor)) static void start_libelf(void)
{
	elf_version(EV_CURRENT);
}

/*
 * Where sections do not lead to the call frames, libdw has libelf read the whole file, and libelf
 * then never frees the sections that it had read before.
 */
static bool must_be_read_whole(const struct elf_file *file)
{
	bool has_frames = false;
	GElf_Phdr segment;
	GElf_Shdr header;

	for (int i = 0; !has_frames && gelf_getphdr(file->elf, i, &segment); i++)
		has_frames = segment.p_type == PT_GNU_EH_FRAME;
	if (!has_frames || !elf_nextscn(file->elf, NULL))
		return false;
	for (Elf_Scn *section = NULL;
	     file->section_names && (section = elf_nextscn(file->elf, section));)
		if (gelf_getshdr(section, &header) &&
		    streq(elf_strptr(file->elf, file->section_names, header.sh_name) ?: "",
			  ".eh_frame"))
			return false;
	return true;
}

bool elf_file_open(struct elf_file *file, int fd, struct error *err)
{
	struct stat status = {};
	Elf *whole;

	*file = (struct elf_file){};
	if (fstat(fd, &status) == 0 && file_is_hollow(fd, &status))
		return fail(err, "it is huge, and nearly all holes");
	if (!adopt(file, elf_begin(fd, ELF_C_READ, NULL), status.st_size, err))
		return false;
	if (!must_be_read_whole(file))
		return true;
	elf_file_close(file);
	whole = elf_begin(fd, ELF_C_READ, NULL);
	elf_rawfile(whole, NULL);
	return adopt(file, whole, status.st_size, err);
}

bool elf_file_open_core(struct elf_file *file, int fd, struct error *err)
{
	struct stat status = {};

	fstat(fd, &status);
	return adopt(file, elf_begin(fd, ELF_C_READ, NULL), status.st_size, err);
}

bool elf_file_open_image(struct elf_file *file, void *image, size_t size, struct error *err)
{
	return adopt(file, elf_memory(image, size), size, err);
}

void elf_file_close(struct elf_file *file)
{
	elf_end(file->elf);
	arena_free(&file->arena);
	*file = (struct elf_file){};
}

Elf_Scn *elf_file_section(const struct elf_file *file, const char *name, GElf_Shdr *header)
{
	for (Elf_Scn *section = NULL; (section = elf_nextscn(file->elf, section));) {
		const char *found;

		if (!gelf_getshdr(section, header) || header->sh_type == SHT_NOBITS)
			continue;
		found = elf_strptr(file->elf, file->section_names, header->sh_name);
		if (found && streq(found, name))
			return section;
	}
	return NULL;
}

struct cursor elf_file_bytes(const struct elf_file *file, const char *name)
{
	GElf_Shdr header;
	Elf_Data *data = elf_rawdata(elf_file_section(file, name, &header), NULL);

	return data && data->d_buf ? cursor_over(data->d_buf, data->d_size) : cursor_over(NULL, 0);
}

bool elf_file_has_code(const struct elf_file *file)
{
	for (Elf_Scn *section = NULL; (section = elf_nextscn(file->elf, section));) {
		GElf_Shdr header;

		if (gelf_getshdr(section, &header) && (header.sh_flags & SHF_EXECINSTR) &&
		    header.sh_size)
			return header.sh_type != SHT_NOBITS;
	}
	return file->loads.len > 0;
}

bool elf_file_has_dwarf(const struct elf_file *file)
{
	GElf_Shdr header;

	return elf_file_section(file, ".debug_info", &header) ||
	       elf_file_section(file, ".zdebug_info", &header);
}

struct cookie notes_build_id(struct cursor notes)
{
	while (notes.left) {
		uint64_t name_size = cursor_native_u32(&notes), size = cursor_native_u32(&notes);
		uint32_t type = cursor_native_u32(&notes);
		struct cursor name = cursor_take(&notes, roundup(name_size, 4));
		struct cursor body = cursor_take(&notes, size);

		/* Type 3 is also used by other owners, such as Xen in Debian's kernel. */
		if (!notes.overran && type == NT_GNU_BUILD_ID &&
		    name_size == sizeof(ELF_NOTE_GNU) &&
		    memcmp(name.at, ELF_NOTE_GNU, name_size) == 0)
			return cookie_from(body.at, body.left);
		cursor_take(&notes, -size % 4);
	}
	return (struct cookie){};
}
