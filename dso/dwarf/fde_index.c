#include "dso/dwarf/fde_index.h"

#include "dso/elf/bytes.h"
#include "dso/elf/repack.h"

#define LENGTH_SIZE 4

static struct frame_section eh_section(const struct elf_file *file, struct cursor bytes,
				       uint64_t address)
{
	return (struct frame_section){
		.file = file, .bytes = bytes, .address = address, .is_eh = true
	};
}

struct frame_section fde_main_section(const struct elf_file *file,
				      const struct frames_header *header)
{
	GElf_Shdr section;
	Elf_Scn *named = elf_file_section(file, ".eh_frame", &section);

	if (named)
		return eh_section(file, elf_section_bytes(named), section.sh_addr);
	return eh_section(
		file, header->eh_frame ? elf_bytes_at(file, header->eh_frame) : (struct cursor){},
		header->eh_frame);
}

/* The next CIE from `offset` on, by its id, its version and the augmentations of compilers. */
static Dwarf_Off find_cie(struct cursor bytes, Dwarf_Off offset)
{
	static const char start[] = "\0\0\0\0\1z";
	const size_t size = sizeof(start) - 1;

	for (struct cursor in = cursor_from(bytes, offset + LENGTH_SIZE); in.left;) {
		const uint8_t *id = memmem(in.at, in.left, start, size);
		const char *letters;

		if (!id)
			break;
		cursor_take(&in, id - in.at + size);
		letters = cursor_string_at(in, 0);
		if (strchr(letters, 'R') && !letters[strspn(letters, "PLRSBG")])
			return id - LENGTH_SIZE - bytes.at;
	}
	return bytes.left;
}

static void note_damage(struct fde_index *index, const struct frame_section *section)
{
	error_set(&index->damage, "%s is damaged, so some unnamed code is not grouped by function",
		  section->is_eh ? ".eh_frame" : ".debug_frame");
}

/* Unless it `is_whole`, other data may lie around and between its runs of entries. */
static void add_section(struct fde_index *index, struct frame_section section, bool is_whole)
{
	struct range code = elf_code_range(index->binary);
	struct frame_entry entry = { .section = section };
	size_t listed = index->list.len, size = MIN(section.bytes.left, UINT32_MAX);

	for (Dwarf_Off next = is_whole ? 0 : find_cie(section.bytes, 0); next < size;) {
		struct fde fde = { .section = index->sections.len, .offset = next };
		enum entry_kind kind = frames_next(&entry, &next);

		fde.range = entry.range;
		if (kind == ENTRY_FDE && range_holds(code, fde.range.start) &&
		    fde.range.end > fde.range.start)
			index->failed |= !vec_push(&index->list, fde);
		if (kind == ENTRY_DAMAGED && is_whole)
			note_damage(index, &section);
		/* BOLT puts the old entries behind the mark that ends its own. */
		if (kind == ENTRY_END && is_whole)
			next = fde.offset + (Dwarf_Off)LENGTH_SIZE;
		else if (kind >= ENTRY_END)
			next = find_cie(section.bytes, fde.offset + (Dwarf_Off)LENGTH_SIZE);
	}
	if (index->list.len == listed)
		return;
	if (section.file != index->binary)
		section.bytes.at = arena_copy(&index->arena, section.bytes.at, section.bytes.left);
	section.file = index->binary;
	if (section.bytes.at && vec_push(&index->sections, section))
		return;
	index->list.len = listed;
	index->failed = true;
}

/* BOLT can write its code over the old, of which it leaves only what lies before the new. */
static bool has_overwritten_code(const struct elf_file *file)
{
	GElf_Shdr old, new;

	return elf_file_section(file, ".bolt.org.text", &old) &&
	       elf_file_section(file, ".text", &new) && new.sh_addr - old.sh_addr <= old.sh_size;
}

static bool is_eh_frame(const struct elf_file *file, const GElf_Shdr *header)
{
	const char *name = elf_section_name(file, header);

	return strstr(name, "eh_frame") && !strstr(name, "eh_frame_hdr") &&
	       !(starts_with(name, ".bolt.org") && has_overwritten_code(file));
}

static void search_segments(struct fde_index *index, const struct elf_file *file)
{
	uint64_t searched = 0;
	GElf_Phdr segment;

	for (int i = 0; gelf_getphdr(file->elf, i, &segment); i++) {
		if (segment.p_type != PT_LOAD || segment.p_offset < searched ||
		    (segment.p_flags & PF_W))
			continue;
		searched = MAX(segment.p_offset + segment.p_filesz, segment.p_offset);
		add_section(index,
			    eh_section(file, elf_bytes_at(file, segment.p_vaddr), segment.p_vaddr),
			    false);
	}
}

void fde_index_add_eh_frames(struct fde_index *index, const struct elf_file *file,
			     struct frame_section main)
{
	bool has_sections = elf_nextscn(file->elf, NULL);

	if (!elf_is_little_endian(file))
		return;
	add_section(index, main, has_sections);
	elf_each_section (section, file) {
		struct cursor bytes = is_eh_frame(file, &section.header) ?
					      elf_section_bytes(section.scn) :
					      (struct cursor){};

		if (bytes.left && bytes.at != main.bytes.at)
			add_section(index, eh_section(file, bytes, section.header.sh_addr), true);
	}
	if (!has_sections && !main.address)
		search_segments(index, file);
}

void fde_index_add_debug_frame(struct fde_index *index, const struct elf_file *file, int fd)
{
	static const char *const names[] = { ".debug_frame" };
	AUTO(repacked_close) struct repacked inflated = {};

	if (!elf_is_little_endian(file))
		return;
	if (!repack_sections(file, fd, names, ARRAY_SIZE(names), &inflated)) {
		index->failed = true;
		return;
	}
	if (inflated.damage.text[0])
		index->damage = inflated.damage;
	add_section(index,
		    (struct frame_section){ .file = &inflated.file,
					    .bytes = elf_file_bytes(&inflated.file, names[0]) },
		    true);
}

static bool was_added_first(const struct fde *a, const struct fde *b)
{
	return a->section != b->section ? a->section < b->section : a->offset < b->offset;
}

void fde_index_sort(struct fde_index *index)
{
	struct fde *kept = index->list.at;
	size_t len = 0;

	if (!ranges_sort(&index->list)) {
		index->failed = true;
		index->list.len = 0;
	}
	vec_each (fde, &index->list) {
		if (!len || kept[len - 1].range.end <= fde->range.start)
			kept[len++] = *fde;
		else if (was_added_first(fde, &kept[len - 1]))
			kept[len - 1] = *fde;
	}
	index->list.len = len;
}

void fde_index_free(struct fde_index *index)
{
	vec_free(&index->sections);
	vec_free(&index->list);
	arena_free(&index->arena);
}
