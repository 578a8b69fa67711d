#include "recorder/host/containers.h"

#include <xxhash.h>

#include "recorder/process/mapped_file.h"

/* How far from a mapping's first byte such a file may start. */
#define FARTHEST (256 * MIB)

/* The offsets in its file that a mapping shows. */
static struct range offsets_of(const struct mapping *mapping)
{
	return range_of(mapping->offset, mapping->range.end - mapping->range.start);
}

static bool is_own_code(const struct mapping *mapping, const struct object *whole)
{
	struct range offsets = offsets_of(mapping);
	uint64_t page = getpagesize();

	vec_each (load, &whole->record.loads)
		if (offsets.start + page > load->offset &&
		    offsets.end < load->offset + load->size + page)
			return true;
	return false;
}

static bool map_embedded(struct container_search *search, const struct mapping *mapping,
			 struct object *whole, const struct mapped_file *container,
			 const struct embedded_elf *file, struct error *err)
{
	struct range part = range_common(file->code, offsets_of(mapping));
	uint64_t address = mapping->range.start + part.start - mapping->offset;
	struct region region = { .range = range_of(address, part.end - part.start),
				 .offset = part.start - file->bytes.start };

	if (!part.end)
		return true;
	region.object = search->identify(search->context, whole, container, file, err);
	return region.object && (region.object == whole ||
				 pipeline_map_part(search->pipeline, mapping, region, err));
}

static struct range possible_starts(const struct mapping *mapping, const struct mapped_file *file)
{
	struct range starts = offsets_of(mapping);
	struct embedded_elf own;

	starts.end = MIN(MIN(starts.end, starts.start + FARTHEST), file->stamp.size);
	starts.start = MAX(starts.start, FARTHEST + 1) - FARTHEST;
	/* A loader first maps the whole length of a library, with the rights of its first part. */
	if (embedded_at(file->fd, 0, &own) && mapping->offset < own.code.end)
		starts.start = own.bytes.end;
	return starts;
}

/* A JIT's file has no name, and is mapped at ever new offsets. One search must do for those. */
static uint64_t place_of(const struct mapping *mapping, const struct object *whole)
{
	struct range offsets = offsets_of(mapping);

	if (object_is_generated(whole) && ends_with(mapping->name, DELETED))
		offsets = (struct range){};
	return XXH3_64bits_withSeed(&offsets, sizeof(offsets), whole->record.id);
}

bool containers_search(struct container_search *search, const struct mapping *mapping,
		       struct object *whole, struct error *err)
{
	AUTO(mapped_elf_close) struct mapped_elf container = MAPPED_ELF_INIT;
	uint64_t place = place_of(mapping, whole);
	struct embedded_elf found;
	bool has_any = false;

	if (whole->record.path[0] != '/' || (whole->record.flags & OBJECT_UNPROVEN) ||
	    is_own_code(mapping, whole) || map_get(&search->in_vain, place, mapping->inode))
		return true;
	if (whole->file.fd >= 0 ? !mapped_elf_open(&container, parked_open(whole->file.fd)) :
				  !mapping_open_file(mapping, &container))
		return true;
	for (struct range starts = possible_starts(mapping, &container.file);
	     embedded_find_last(container.file.fd, starts, &found);
	     starts.end = found.bytes.start) {
		has_any = true;
		if (!map_embedded(search, mapping, whole, &container.file, &found, err))
			return false;
		if (range_holds(found.bytes, mapping->offset))
			break;
	}
	return has_any || map_put(&search->in_vain, place, mapping->inode, 1) || fail_memory(err);
}
