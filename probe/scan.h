/* Finds what can be probed in an ELF file. Each appends, and is false only when out of memory. */
#pragma once

#include "dso/elf/file.h"
#include "probe/site.h"

/* The SDT notes that match; with no query, all. One that is malformed is passed over. */
bool scan_sdt(const struct elf_file *file, const char *path, const struct probe_query *query,
	      struct probe_sites *out);
/*
 * The entries of the functions whose names match, as the linker has them or demangled, with or
 * without parameters. Each site is a PROBE_UPROBE of the provider "uprobe", under its plain name.
 */
bool scan_functions(const struct elf_file *file, const char *path, const char *glob,
		    struct probe_sites *out);

/* False unless exactly one address has that name. */
bool scan_symbol(const struct elf_file *file, const char *name, uint64_t *address);
/* Whether the file has that marker of libtr-mark's, which is an SDT note too; with NULL, any. */
bool scan_has_own_marker(const struct elf_file *file, const char *provider, const char *name);
