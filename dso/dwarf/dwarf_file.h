/*
 * A libdw handle on chosen sections of a file. It sees no others and knows no path, so it can
 * neither inflate what is not needed nor follow a link to a file that nobody has checked.
 */
#pragma once

#include <elfutils/libdw.h>

#include "dso/elf/repack.h"

/* A zeroed one is closed. */
struct dwarf_file {
	struct repacked sections;
	Dwarf *dwarf; /* NULL if the sections are not DWARF that libdw can read */
};

/* As repack_sections() and repack_bytes(): false only when out of memory. */
bool dwarf_file_open(struct dwarf_file *file, const struct elf_file *from, int fd,
		     const char *const names[], size_t count);
bool dwarf_file_open_bytes(struct dwarf_file *file, const struct elf_file *like,
			   const char *const names[], const struct cursor contents[], size_t count);
void dwarf_file_close(struct dwarf_file *file);

struct cursor dwarf_file_bytes(const struct dwarf_file *file, const char *name);

/* Steps `*unit`, NULL at first, to the next unit of a known kind, and gives its DIE. */
bool dwarf_file_next_unit(const struct dwarf_file *file, Dwarf_CU **unit, Dwarf_Die *die);

/* The value of a constant or an offset that `die` has itself, or else `otherwise`. */
uint64_t die_number(Dwarf_Die *die, unsigned attribute, uint64_t otherwise);
/* Follows a reference that `die` has itself. `out` may be `die`. */
bool die_follow(Dwarf_Die *die, unsigned attribute, Dwarf_Die *out);
/* Steps to the next sibling. Damage cannot make this go backward. */
bool die_next(Dwarf_Die *die);

#define die_each_child(child, parent)                                                              \
	for (bool more_ = dwarf_child(parent, child) == 0; more_; more_ = die_next(child))
