/*
 * The FDEs of a binary by address, from every place that holds some: .eh_frame under any name or
 * none, and .debug_frame, in the binary or in another file. Nothing is taken from .eh_frame_hdr but
 * where to look.
 */
#pragma once

#include "base/range_sort.h"
#include "dso/dwarf/cfi.h"

struct fde {
	struct range range; /* of its code */
	uint32_t section, offset;
};

/* The bounds of functions. They survive stripping, and so group addresses that have no name. */
struct fde_list {
	struct fde *at;
	size_t len, cap;
};

/* It starts as zeroes but for `binary`, which it borrows. Running out of memory is sticky. */
struct fde_index {
	const struct elf_file *binary;
	VEC(struct frame_section) sections;
	struct fde_list list;
	struct arena arena;
	struct error damage; /* "" if there was none */
	bool failed;
};

/* The section that is called .eh_frame, or else the one that the header leads to. */
struct frame_section fde_main_section(const struct elf_file *file,
				      const struct frames_header *header);

/* `file` need not outlast these, unless it is the binary. `main` is its fde_main_section(). */
void fde_index_add_eh_frames(struct fde_index *index, const struct elf_file *file,
			     struct frame_section main);
/* `fd` is that of the file, or -1. */
void fde_index_add_debug_frame(struct fde_index *index, const struct elf_file *file, int fd);
/* Sorts the list. Of two FDEs that overlap, the one that was added first stays. */
void fde_index_sort(struct fde_index *index);
void fde_index_free(struct fde_index *index);

/* The last FDE to start at or before `address`, which may end before it. Empty if there is none. */
static inline struct range fde_before(const struct fde_list *sorted, uint64_t address)
{
	size_t rank = ranges_rank(sorted, address);

	return rank ? sorted->at[rank - 1].range : (struct range){};
}
