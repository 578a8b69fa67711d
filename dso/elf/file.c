#include "dso/elf/file.h"

#include <fcntl.h>

#include "base/io.h"
#include "dso/elf/bytes.h"

/* Only a core has more notes than this, and a build-id is not among those. */
#define MOST_NOTE_BYTES MIB

static struct cursor data_bytes(const Elf_Data *data)
{
	return data && data->d_buf ? cursor_over(data->d_buf, data->d_size) : cursor_over(NULL, 0);
}

static struct cursor segment_notes(Elf *elf, const GElf_Phdr *segment)
{
	return data_bytes(elf_getdata_rawchunk(elf, (int64_t)segment->p_offset, segment->p_filesz,
					       segment->p_align == 8 ? ELF_T_NHDR8 : ELF_T_NHDR));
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
			file->build_id = notes_build_id(segment_notes(file->elf, &segment));
		}
		if (segment.p_type == PT_LOAD && (segment.p_flags & PF_X))
			loads[file->loads.len++] = (struct load){ .offset = segment.p_offset,
								  .address = segment.p_vaddr,
								  .size = segment.p_memsz };
	}
	return true;
}

/* libelf keeps a copy of each section that is read, so a small file could take all memory. */
static bool sections_overlap(const struct elf_file *file, uint64_t size)
{
	uint64_t total = 0;

	elf_each_section (section, file)
		if (section.header.sh_type != SHT_NOBITS && section.header.sh_size <= size &&
		    (total += section.header.sh_size) / 4 > size)
			return true;
	return false;
}

static bool read_headers(struct elf_file *file, uint64_t size, struct error *err)
{
	if (!file->elf || !gelf_getehdr(file->elf, &file->header))
		return fail(err, "not an ELF file");
	if (sections_overlap(file, size))
		return fail(err, "its sections overlap");
	if (elf_getshdrstrndx(file->elf, &file->section_names) != 0)
		file->section_names = 0;
	/* A debug-only file keeps its note sections, but its segments may point anywhere. */
	elf_each_section (section, file)
		if (!file->build_id.len)
			file->build_id = notes_build_id(elf_section_notes(section.scn));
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

bool elf_file_open(struct elf_file *file, int fd, struct error *err)
{
	struct stat status = {};

	*file = (struct elf_file){};
	if (fstat(fd, &status) == 0 && file_is_hollow(fd, &status))
		return fail(err, "it is huge, and nearly all holes");
	return adopt(file, elf_begin(fd, ELF_C_READ, NULL), status.st_size, err);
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

bool elf_next_section(const struct elf_file *file, struct elf_section *section)
{
	while ((section->scn = elf_nextscn(file->elf, section->scn)))
		if (gelf_getshdr(section->scn, &section->header))
			return true;
	return false;
}

const char *elf_section_name(const struct elf_file *file, const GElf_Shdr *header)
{
	return elf_strptr(file->elf, file->section_names, header->sh_name) ?: "";
}

struct cursor elf_section_bytes(Elf_Scn *section)
{
	return data_bytes(elf_rawdata(section, NULL));
}

Elf_Scn *elf_file_section(const struct elf_file *file, const char *name, GElf_Shdr *header)
{
	elf_each_section (section, file) {
		if (section.header.sh_type == SHT_NOBITS ||
		    !streq(elf_section_name(file, &section.header), name))
			continue;
		if (header)
			*header = section.header;
		return section.scn;
	}
	return NULL;
}

struct cursor elf_file_bytes(const struct elf_file *file, const char *name)
{
	return elf_section_bytes(elf_file_section(file, name, NULL));
}

struct elf_section elf_section_at(const struct elf_file *file, uint64_t address)
{
	/* .tbss takes no room, so it seems to overlap what follows it. */
	elf_each_section (section, file)
		if ((section.header.sh_flags & (SHF_ALLOC | SHF_TLS)) == SHF_ALLOC &&
		    address - section.header.sh_addr < section.header.sh_size)
			return section;
	return (struct elf_section){};
}

bool elf_segment(const struct elf_file *file, uint32_t type, GElf_Phdr *out)
{
	for (int i = 0; gelf_getphdr(file->elf, i, out); i++)
		if (out->p_type == type)
			return true;
	return false;
}

struct range elf_offsets_at(const struct elf_file *file, uint64_t address)
{
	GElf_Phdr segment;

	for (int i = 0; gelf_getphdr(file->elf, i, &segment); i++)
		if (segment.p_type == PT_LOAD && address - segment.p_vaddr < segment.p_filesz)
			return (struct range){ .start =
						       address - segment.p_vaddr + segment.p_offset,
					       .end = segment.p_offset + segment.p_filesz };
	return (struct range){};
}

struct cursor elf_bytes_at(const struct elf_file *file, uint64_t address)
{
	struct elf_section section = elf_section_at(file, address);
	struct range offsets;

	if (elf_nextscn(file->elf, NULL))
		return cursor_from(elf_section_bytes(section.scn),
				   section.scn ? address - section.header.sh_addr : 0);
	offsets = elf_offsets_at(file, address);
	return data_bytes(elf_getdata_rawchunk(file->elf, (int64_t)offsets.start,
					       offsets.end - offsets.start, ELF_T_BYTE));
}

struct range elf_code_range(const struct elf_file *file)
{
	struct range code = { .start = UINT64_MAX, .end = 0 };

	elf_each_section (section, file) {
		if ((section.header.sh_flags & SHF_EXECINSTR) && section.header.sh_addr) {
			code.start = MIN(code.start, section.header.sh_addr);
			code.end = MAX(code.end, section.header.sh_addr + section.header.sh_size);
		}
	}
	return code.end ? code : (struct range){ .start = 1, .end = UINT64_MAX };
}

bool elf_file_has_code(const struct elf_file *file)
{
	elf_each_section (section, file)
		if ((section.header.sh_flags & SHF_EXECINSTR) && section.header.sh_size)
			return section.header.sh_type != SHT_NOBITS;
	return file->loads.len > 0;
}

bool elf_file_has_dwarf(const struct elf_file *file)
{
	return elf_file_section(file, ".debug_info", NULL) ||
	       elf_file_section(file, ".zdebug_info", NULL);
}

struct cursor elf_section_notes(Elf_Scn *section)
{
	GElf_Shdr header;
	bool has_notes = gelf_getshdr(section, &header) && header.sh_type == SHT_NOTE;

	return data_bytes(has_notes ? elf_getdata(section, NULL) : NULL);
}

bool notes_next(struct cursor *notes, const char *owner, uint32_t type, struct cursor *body)
{
	while (notes->left) {
		uint64_t name_size = cursor_native_u32(notes), size = cursor_native_u32(notes);
		bool has_type = cursor_native_u32(notes) == type;
		struct cursor name = cursor_take(notes, roundup(name_size, 4));

		*body = cursor_take(notes, size);
		cursor_take(notes, -size % 4);
		/* Each owner has its own types: Xen's 3, in Debian's kernel, is no build-id. */
		if (!body->overran && has_type && name_size == strlen(owner) + 1 &&
		    memcmp(name.at, owner, name_size) == 0)
			return true;
	}
	return false;
}

struct cookie notes_build_id(struct cursor notes)
{
	struct cursor id;

	return notes_next(&notes, ELF_NOTE_GNU, NT_GNU_BUILD_ID, &id) ?
		       cookie_from(id.at, id.left) :
		       (struct cookie){};
}

struct cookie kernel_build_id(const char *module)
{
	struct path path = *module ?
				   path_printf("/sys/module/%s/notes/.note.gnu.build-id", module) :
				   path_printf("/sys/kernel/notes");
	AUTO_CLOSE int fd = open(path.text, O_RDONLY | O_CLOEXEC);
	uint8_t notes[16 * KIB];
	ssize_t size = read_full(fd, notes, sizeof(notes));

	return notes_build_id(cursor_over(notes, MAX(size, 0)));
}
