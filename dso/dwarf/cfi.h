/*
 * The entries of .eh_frame and .debug_frame, in a little-endian file. libdw splits a section into
 * entries, but keeps their addresses to itself: it gives only the bounds of a row, and for 1,548 of
 * 1,954 addresses in glibc 2.36 that started elsewhere than the function.
 */
#pragma once

#include <dwarf.h>
#include <elfutils/libdw.h>

#include "base/range_sort.h"
#include "dso/elf/file.h"

#define ENCODING_FORMAT 0x0f

struct frame_section {
	const struct elf_file *file;
	struct cursor bytes;
	uint64_t address;
	bool is_eh;
};

/* The address of .eh_frame, or 0. */
uint64_t frames_eh_address(const struct elf_file *file);

/* As dwarf_next_cfi(): 0 for an entry, 1 at the end, and -1 for damage. */
int frames_entry(const struct frame_section *section, Dwarf_Off offset, Dwarf_Off *next,
		 Dwarf_CFI_Entry *entry);
/* How the FDEs of the CIE at `offset` spell their addresses; DW_EH_PE_omit if that is unclear. */
uint8_t frames_encoding(const struct frame_section *section, Dwarf_Off offset);
/* False if the encoding is one that no linker leaves in an FDE. */
bool frames_pointer(const struct frame_section *section, struct cursor *in, uint8_t encoding,
		    uint64_t *out);

struct fde {
	struct range range; /* of its code */
	Dwarf_Off offset;
};

/* The bounds of functions. They survive stripping, and so group addresses that have no name. */
struct fde_list {
	struct fde *at;
	size_t len, cap;
};

/* Appends the FDEs that start within `code`, up to any damage. False when out of memory. */
bool frames_list(const struct frame_section *section, struct range code, struct fde_list *out,
		 bool *is_damaged);

/* The last FDE to start at or before `address`, which may end before it. Empty if there is none. */
static inline struct range fde_before(const struct fde_list *sorted, uint64_t address)
{
	size_t rank = ranges_rank(sorted, address);

	return rank ? sorted->at[rank - 1].range : (struct range){};
}
