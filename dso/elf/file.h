/*
 * An open ELF file. It is read with pread and never mapped, so a file that someone truncates
 * meanwhile gives errors, not SIGBUS. One elf_file must not be used by two threads at once.
 */
#pragma once

#include <gelf.h>

#include "base/arena.h"
#include "base/cursor.h"
#include "base/error.h"
#include "base/identity.h"

struct elf_file {
	Elf *elf; /* NULL when closed, and all the rest is zero */
	GElf_Ehdr header;
	size_t section_names;
	struct cookie build_id;
	struct loads loads;
	struct arena arena;
};

/* Borrows `fd`, which must stay open. The file needs closing only after success. */
bool elf_file_open(struct elf_file *file, int fd, struct error *err);
/* The same for a core dump, which unlike a program may well be nearly all holes. */
bool elf_file_open_core(struct elf_file *file, int fd, struct error *err);
/* The same for an image in memory, which it borrows too. */
bool elf_file_open_image(struct elf_file *file, void *image, size_t size, struct error *err);
void elf_file_close(struct elf_file *file);

/* The first section of that name that has bytes in the file, or NULL. */
Elf_Scn *elf_file_section(const struct elf_file *file, const char *name, GElf_Shdr *header);
/* Its bytes as they are stored; empty if there are none. */
struct cursor elf_file_bytes(const struct elf_file *file, const char *name);
/* False for a debug-only file, whose code sections are there in name only. */
bool elf_file_has_code(const struct elf_file *file);
bool elf_file_has_dwarf(const struct elf_file *file);

/* The build-id among raw notes in this machine's byte order; absent if there is none. */
struct cookie notes_build_id(struct cursor notes);
