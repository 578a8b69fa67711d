/*
 * An open ELF file, with its sections, segments and notes. It is read with pread and never mapped,
 * so a file that someone truncates meanwhile gives errors, not SIGBUS. One elf_file must not be
 * used by two threads at once.
 */
#pragma once

#include <gelf.h>

#include "base/arena.h"
#include "base/cursor.h"
#include "base/error.h"
#include "base/identity.h"
#include "base/range.h"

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

static inline bool elf_is_little_endian(const struct elf_file *file)
{
	return file->header.e_ident[EI_DATA] == ELFDATA2LSB;
}

static inline size_t elf_word_size(const struct elf_file *file)
{
	return file->header.e_ident[EI_CLASS] == ELFCLASS64 ? 8 : 4;
}

struct elf_section {
	Elf_Scn *scn;
	GElf_Shdr header;
};

/* Steps to the next section whose header can be read. A zeroed one is before the first. */
bool elf_next_section(const struct elf_file *file, struct elf_section *section);
#define elf_each_section(section, file)                                                            \
	for (struct elf_section section = {}; elf_next_section(file, &section);)

/* "" if it has none. */
const char *elf_section_name(const struct elf_file *file, const GElf_Shdr *header);
/* As they are stored; empty if the section is NULL or has none. They live as long as the file. */
struct cursor elf_section_bytes(Elf_Scn *section);
/* The first section of that name that has bytes in the file, or NULL. `header` may be NULL. */
Elf_Scn *elf_file_section(const struct elf_file *file, const char *name, GElf_Shdr *header);
struct cursor elf_file_bytes(const struct elf_file *file, const char *name);
/* The loaded section that holds `address`, with or without bytes. Its `scn` is NULL if none does.
 */
struct elf_section elf_section_at(const struct elf_file *file, uint64_t address);

/* The first segment of that type. */
bool elf_segment(const struct elf_file *file, uint32_t type, GElf_Phdr *out);
/* The offsets in the file from `address` to the end of its segment; empty if it has no bytes. */
struct range elf_offsets_at(const struct elf_file *file, uint64_t address);
/*
 * The bytes from `address` to the end of its section or, in a file with no sections, its segment.
 * The latter are read anew by each call.
 */
struct cursor elf_bytes_at(const struct elf_file *file, uint64_t address);

/* From the first byte of code to the last. Linkers give discarded code an address outside it. */
struct range elf_code_range(const struct elf_file *file);
/* False for a debug-only file, whose code sections are there in name only. */
bool elf_file_has_code(const struct elf_file *file);
bool elf_file_has_dwarf(const struct elf_file *file);

/* A section's notes, with their headers in this machine's byte order. Empty for any other. */
struct cursor elf_section_notes(Elf_Scn *section);
/* Steps over the next note of that owner and type, and gives its contents. */
bool notes_next(struct cursor *notes, const char *owner, uint32_t type, struct cursor *body);
/* Absent if there is none. */
struct cookie notes_build_id(struct cursor notes);
/* Of the running kernel if `module` is empty. Absent if it cannot be told. */
struct cookie kernel_build_id(const char *module);
