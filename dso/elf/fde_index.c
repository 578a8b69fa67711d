#include "dso/elf/fde_index.h"

#include "dso/elf/bytes.h"
#include "dso/elf/cfi.h"
#include "dso/elf/repack.h"

static void add_section(struct fde_index *index, struct workspace *work,
			const struct frame_section *section)
{
	struct range code = elf_code_range(work->binary.elf ? &work->binary : &work->debug);
	struct fde_walk walk = {};

	while (frames_next_fde(section, &walk))
		if (range_holds(code, walk.code.start) &&
		    !workspace_push(work, &index->ranges, walk.code))
			return;
	/* Found through its segment, .eh_frame has no known end, and other data may follow it. */
	if (walk.status < 0 && elf_nextscn(section->file->elf, NULL))
		workspace_warn(work, TROUBLE_FRAMES,
			       "%s is damaged, so some unnamed code is not grouped by function",
			       section->is_eh ? ".eh_frame" : ".debug_frame");
}

static bool add_eh_frame(struct fde_index *index, struct workspace *work,
			 const struct elf_file *file)
{
	uint64_t address = elf_is_little_endian(file) ? frames_eh_address(file) : 0;

	if (address)
		add_section(index, work,
			    &(struct frame_section){ .file = file,
						     .bytes = elf_bytes_at(file, address),
						     .address = address,
						     .is_eh = true });
	return address;
}

static void add_debug_frame(struct fde_index *index, struct workspace *work,
			    const struct elf_file *file, int fd)
{
	static const char *const names[] = { ".debug_frame" };
	AUTO(repacked_close) struct repacked inflated = {};

	if (!elf_is_little_endian(file) ||
	    !workspace_check(work, repack_sections(file, fd, names, ARRAY_SIZE(names), &inflated)))
		return;
	if (inflated.damage.text[0])
		workspace_warn(work, TROUBLE_FRAMES, "%s", inflated.damage.text);
	add_section(index, work,
		    &(struct frame_section){ .file = file,
					     .bytes = elf_file_bytes(&inflated.file, names[0]) });
}

void fde_index_read(struct fde_index *index, struct workspace *work)
{
	if (!add_eh_frame(index, work, &work->binary))
		add_eh_frame(index, work, &work->debug);
	add_debug_frame(index, work, &work->binary, work->files.binary);
	add_debug_frame(index, work, &work->debug, work->files.debug);
	workspace_check(work, ranges_sort(&index->ranges));
}

void fde_index_free(struct fde_index *index)
{
	vec_free(&index->ranges);
}

struct range fde_index_before(const struct fde_index *index, uint64_t address)
{
	size_t rank = ranges_rank(&index->ranges, address);

	return rank ? index->ranges.at[rank - 1] : (struct range){};
}
