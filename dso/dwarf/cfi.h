/*
 * The entries of .eh_frame and .debug_frame, in a little-endian file. libdw splits a section into
 * entries, but keeps their addresses to itself: it gives only the bounds of a row, and for 1,548 of
 * 1,954 addresses in glibc 2.36 that started elsewhere than the function.
 */
#pragma once

#include <dwarf.h>
#include <elfutils/libdw.h>

#include "dso/elf/file.h"

#define ENCODING_FORMAT 0x0f

struct frame_section {
	const struct elf_file *file; /* for its class and byte order */
	struct cursor bytes;
	uint64_t address;
	bool is_eh;
};

/* An FDE with its CIE. It borrows the section's bytes. */
struct frame_entry {
	struct frame_section section;
	Dwarf_CIE cie;
	Dwarf_FDE fde;
	uint8_t encoding;   /* of its addresses */
	struct range range; /* of its code */
	struct cursor rest; /* what follows those in the FDE */
};

enum entry_kind {
	ENTRY_FDE,
	ENTRY_OTHER, /* a CIE, or an FDE whose addresses cannot be read */
	ENTRY_END,
	ENTRY_DAMAGED,
};

/*
 * Reads what is at `*offset` of the entry's section, and steps over it if it is an entry. An entry
 * that held an FDE of that section before spares reading the same CIE again.
 */
enum entry_kind frames_next(struct frame_entry *entry, Dwarf_Off *offset);
/* False if the encoding is one that no linker leaves in an FDE. */
bool frames_pointer(const struct frame_section *section, struct cursor *in, uint8_t encoding,
		    uint64_t *out);

/* What .eh_frame_hdr says. Any part may be missing. */
struct frames_header {
	uint64_t address, eh_frame;
	struct cursor table;
};

struct frames_header frames_header_read(const struct elf_file *file);
/* The address of the last FDE that the table has at or before `address`, or 0. */
uint64_t frames_header_search(const struct frames_header *header, uint64_t address);
