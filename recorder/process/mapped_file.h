/* The search for the very file behind a mapping of a running process. */
#pragma once

#include "dso/elf/file.h"
#include "recorder/core/mapping.h"

/* A file with its headers, which are read once: to prove it, and to describe it. */
struct mapped_elf {
	struct mapped_file file;
	struct elf_file elf; /* closed if it is not one */
};

#define MAPPED_ELF_INIT ((struct mapped_elf){ .file = { .fd = -1, .root = -1 } })

/* Takes over the descriptor, which may be -1. It needs closing whatever the result. */
bool mapped_elf_open(struct mapped_elf *found, int fd);
void mapped_elf_close(struct mapped_elf *found);

/* False unless the file that it opens is shown to be the one that was mapped. */
bool mapping_open_file(const struct mapping *mapping, struct mapped_elf *found);
/* Whether that path leads to it. */
bool mapping_is_at(const struct mapping *mapping, struct path path);
/* Whether a file with the mapping's inode may have been written since it was mapped. */
bool mapping_is_outdated(const struct mapping *mapping, const struct stamp *stamp);
/* Adds what /proc does not tell, while the file is sure to be mapped: its generation and build-id.
 */
void mapping_pin(struct mapping *mapping);
/* A file that holds the vdso which the mapping is of, or -1. */
int mapping_copy_vdso(const struct mapping *mapping);
