#include "dso/unwind/cfi_tables.h"

#include "base/parking.h"
#include "dso/dwarf/debug_files.h"

void cfi_tables_open(struct cfi_tables *tables, const struct elf_file *file, int ticket)
{
	*tables = (struct cfi_tables){
		.file = file, .ticket = ticket, .root = -1, .header = frames_header_read(file)
	};
	tables->eh_frame = fde_main_section(file, &tables->header);
	if (!elf_is_little_endian(file))
		tables->header.table = (struct cursor){};
}

static void close_table(struct cfi_table *table)
{
	dwarf_cfi_end(table->rows);
	table->rows = NULL;
	repacked_close(&table->image);
}

void cfi_tables_close(struct cfi_tables *tables)
{
	close_table(&tables->last);
	fde_index_free(&tables->index);
}

static bool has_debug_frame(const struct elf_file *file)
{
	return elf_file_section(file, ".debug_frame", NULL) ||
	       elf_file_section(file, ".zdebug_frame", NULL);
}

/* The proof may read the whole file, so it is left until that is seen to have something to add. */
static bool add_debug_file(struct cfi_tables *tables, int root, const char *path)
{
	AUTO_CLOSE int fd = open_regular_in(root, path);
	AUTO(elf_file_close) struct elf_file debug = {};
	struct frame_section eh_frame = {};
	struct error ignored;

	if (fd < 0 || !elf_file_open(&debug, fd, &ignored))
		return false;
	if (!tables->eh_frame.bytes.left)
		eh_frame = fde_main_section(&debug, &(struct frames_header){});
	if ((!eh_frame.bytes.left && !has_debug_frame(&debug)) ||
	    !debug_file_fits(tables->file, fd, &debug) ||
	    debug_file_is_stale(tables->file, path, fd, &debug))
		return false;
	if (eh_frame.bytes.left)
		fde_index_add_eh_frames(&tables->index, &debug, eh_frame);
	fde_index_add_debug_frame(&tables->index, &debug, fd);
	return true;
}

static void find_debug_file(struct cfi_tables *tables)
{
	AUTO_CLOSE int root = tables->root < 0 ? -1 : parked_open(tables->root);
	AUTO(path_list_free) struct path_list list = {};
	const char *link = debug_link(tables->file);

	debug_path_by_build_id(&list, "", SYSTEM_DEBUG_DIRECTORY, &tables->file->build_id);
	if (link)
		debug_paths_of_link(&list, "", tables->path, link);
	vec_each (path, &list.paths)
		if (add_debug_file(tables, root, *path) ||
		    (root >= 0 && add_debug_file(tables, -1, *path)))
			return;
}

static bool covers_most_code(const struct fde_index *index)
{
	uint64_t covered = 0, size = 0;

	vec_each (fde, &index->list)
		covered += fde->range.end - fde->range.start;
	vec_each (load, &index->binary->loads)
		size += load->size;
	return covered > size / 2;
}

static void build_index(struct cfi_tables *tables)
{
	AUTO(repacked_close) struct repacked mini_debug = {};
	struct fde_index *index = &tables->index;
	int fd = parked_borrow(tables->ticket);

	index->binary = tables->file;
	fde_index_add_eh_frames(index, tables->file, tables->eh_frame);
	fde_index_add_debug_frame(index, tables->file, fd);
	/* Most MiniDebugInfo has only symbols, and takes long to unpack. */
	if (!covers_most_code(index) && repack_mini_debug(tables->file, &mini_debug) &&
	    mini_debug.file.elf)
		fde_index_add_debug_frame(index, &mini_debug.file, -1);
	if (tables->path && !has_debug_frame(tables->file))
		find_debug_file(tables);
	fde_index_sort(index);
}

static bool read_entry(struct frame_section section, Dwarf_Off offset, uint64_t address,
		       struct frame_entry *entry)
{
	*entry = (struct frame_entry){ .section = section };
	return frames_next(entry, &offset) == ENTRY_FDE && range_holds(entry->range, address);
}

static bool find_entry(struct cfi_tables *tables, uint64_t address, struct frame_entry *entry)
{
	uint64_t listed = frames_header_search(&tables->header, address);
	const struct fde *fde;

	if (listed &&
	    read_entry(tables->eh_frame, listed - tables->eh_frame.address, address, entry))
		return true;
	if (!tables->index.binary)
		build_index(tables);
	fde = ranges_find(&tables->index.list, address);
	return fde &&
	       read_entry(tables->index.sections.at[fde->section], fde->offset, address, entry);
}

struct range cfi_tables_bounds(struct cfi_tables *tables, uint64_t address)
{
	struct frame_entry entry;

	return find_entry(tables, address, &entry) ? entry.range : (struct range){};
}

static void put_entry(struct buffer *out, uint32_t id, const uint8_t *start, const uint8_t *end)
{
	buffer_little_endian(out, sizeof(id) + (end - start), sizeof(uint32_t));
	buffer_little_endian(out, id, sizeof(id));
	buffer_bytes(out, start, end - start);
}

/*
 * libdw knows one .eh_frame in a file, and believes its header. So it is given a file with just
 * this entry, at the address that the entry's own pointers count from.
 */
static Dwarf_CFI *open_rows(const struct frame_entry *entry, struct repacked *image)
{
	static const char *const name = ".eh_frame";
	const uint8_t *version = (const uint8_t *)entry->cie.augmentation - 1;
	AUTO(buffer_free) struct buffer out = {};
	struct cursor bytes;
	GElf_Shdr header;
	Elf_Scn *section;

	put_entry(&out, 0, version, entry->cie.initial_instructions_end);
	put_entry(&out, out.len + sizeof(uint32_t), entry->fde.start, entry->fde.end);
	bytes = cursor_over(out.at, out.len);
	if (out.failed || !repack_bytes(entry->section.file, &name, &bytes, 1, image) ||
	    !(section = elf_file_section(&image->file, name, &header)))
		return NULL;
	header.sh_addr =
		entry->section.address + (entry->fde.end - entry->section.bytes.at) - out.len;
	if (elf_word_size(&image->file) == sizeof(uint32_t))
		header.sh_addr = (uint32_t)header.sh_addr;
	return gelf_update_shdr(section, &header) ? dwarf_getcfi_elf(image->file.elf) : NULL;
}

struct cfi_table *cfi_tables_find(struct cfi_tables *tables, uint64_t address, Dwarf_Frame **row)
{
	struct cfi_table *table = &tables->last;
	struct frame_entry entry;

	if (!range_holds(table->entry.range, address)) {
		if (!find_entry(tables, address, &entry))
			return NULL;
		close_table(table);
		table->entry = entry;
		if (cfi_is_bounded(&entry))
			table->rows = open_rows(&entry, &table->image);
	}
	return table->rows && dwarf_cfi_addrframe(table->rows, address, row) == 0 ? table : NULL;
}
