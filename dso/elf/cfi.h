/* The entries of .eh_frame and .debug_frame, in a little-endian file. */
#pragma once

#include <dwarf.h>
#include <elfutils/libdw.h>

#include "base/range.h"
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

/* A zeroed one is at the start of a section. */
struct fde_walk {
	Dwarf_Off offset, next; /* of this FDE, and of the entry behind it */
	struct range code;
	int status; /* of frames_entry() */
	Dwarf_Off cie_plus_1;
	uint8_t encoding;
};

/* Steps to the next FDE that covers some code. False at the end, or at damage. */
bool frames_next_fde(const struct frame_section *section, struct fde_walk *walk);
