/*
 * Builds an ELF image in memory from chosen sections, inflated. Given a whole file, libdw inflates
 * every debug section, one after the other and with zlib: for the debug file of glibc 2.36, version
 * 0.188 takes 35 ms of CPU time where this takes 14. Before 0.189 it cannot read zstd at all.
 */
#pragma once

#include "dso/elf/file.h"

/* A zeroed one is closed. */
struct repacked {
	struct elf_file file; /* of the same class, byte order and machine */
	void *image;
	/* Why the first section that could not be read was left out; "" if all could. */
	struct error damage;
};

/*
 * Takes the sections of those names, or their older .zdebug forms, as far as `from` has them.
 * Sections that share a name are joined. `fd` is that of `from`, which saves a copy, or else -1.
 * The result does not depend on `from`. False only when out of memory.
 */
bool repack_sections(const struct elf_file *from, int fd, const char *const names[], size_t count,
		     struct repacked *out);

/* The same from bytes at hand, one cursor for each name, for an image like that of `like`. */
bool repack_bytes(const struct elf_file *like, const char *const names[],
		  const struct cursor contents[], size_t count, struct repacked *out);

/* Unpacks MiniDebugInfo, which has the symbols that .dynsym lacks. Without any, `out` is closed. */
bool repack_mini_debug(const struct elf_file *from, struct repacked *out);

void repacked_close(struct repacked *repacked);
