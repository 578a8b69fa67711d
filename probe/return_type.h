/* What a function returns, which says how much of the register is its value. */
#pragma once

#include "dso/dwarf/dwarf_file.h"
#include "probe/site.h"

/* A zeroed one is not known. */
struct return_type {
	uint8_t size; /* of an integer */
	bool is_unsigned;
	bool is_elsewhere; /* a float, or what takes two registers */
};

/* The arguments of a probe on such a return, as tracefs has them. */
struct path return_arguments(struct return_type type);

/* From the DWARF of a file, or of its debug file in the system's folder. */
struct return_types {
	struct dwarf_file dwarf;
	struct map by_address; /* for the units that were read */
	struct map read_units;
	unsigned word;
};

/* What cannot be read, for whatever reason, is not known. */
void return_types_open(struct return_types *types, const struct elf_file *file, int fd);
struct return_type return_types_find(struct return_types *types, uint64_t address);
void return_types_close(struct return_types *types);

/* From the running kernel's BTF. `module` is "" for the kernel itself. */
struct return_type kernel_return_type(const char *module, const char *function,
				      const struct listener *listener);
