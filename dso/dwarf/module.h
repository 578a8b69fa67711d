/*
 * One binary as it is being named, much like a module of libdwfl: its files, memory that lasts
 * until it closes, and warnings. All that reads its DWARF and its symbols shares it.
 *
 * Here a function that finds nothing, meets damage or runs out of memory gives the same answer,
 * NULL or false, since its caller does the same in each case: it goes on without. Running out of
 * memory is also noted in the module, for good, and the symbolizer then discards the answer.
 */
#pragma once

#include "base/place.h"
#include "dso/dwarf/fde_index.h"
#include "dso/dwarf/links.h"

/* Each is worth one warning for a binary. */
enum module_warning {
	WARNING_FILE,
	WARNING_SYMBOLS,
	WARNING_MINI_DEBUG,
	WARNING_FRAMES,
	WARNING_GO,
	WARNING_DWARF,
	WARNING_LINES,
	WARNING_ALT,
	WARNING_SPLIT,
};

struct dso_module {
	struct dso_files files;
	struct elf_file binary, debug; /* either may be closed */
	const struct listener *listener;
	struct arena arena;
	struct map md5_by_path; /* keyed by the path's address */
	struct fde_list fdes;
	unsigned warnings_told;
	bool has_read_fdes, out_of_memory;
};

/* The files may be parked. One that cannot be read earns a warning, and stays closed. */
void module_open(struct dso_module *mod, const struct dso_files *files,
		 const struct listener *listener);
void module_close(struct dso_module *mod);

/* The binary, or else its debug file. */
static inline const struct elf_file *module_elf(const struct dso_module *mod)
{
	return mod->binary.elf ? &mod->binary : &mod->debug;
}

static inline bool module_has_dwarf(const struct dso_module *mod)
{
	return elf_file_has_dwarf(&mod->binary) || elf_file_has_dwarf(&mod->debug);
}

/* Those of .eh_frame and .debug_frame, sorted. The first call reads them. */
const struct fde_list *module_fdes(struct dso_module *mod);

/* Passes on the result of something that fails only for lack of memory, and notes a failure. */
#define module_check(mod, result)                                                                  \
	({                                                                                         \
		__auto_type result_ = (result);                                                    \
		(mod)->out_of_memory |= !result_;                                                  \
		result_;                                                                           \
	})

#define module_new(mod, type) ((type *)module_check(mod, arena_alloc(&(mod)->arena, sizeof(type))))
#define module_printf(mod, ...) module_check(mod, arena_printf(&(mod)->arena, __VA_ARGS__))
#define module_push(mod, v, ...) module_check(mod, vec_push(v, __VA_ARGS__))

void module_warn(struct dso_module *mod, enum module_warning kind, const char *format, ...)
	PRINTF(3, 4);

/* A new zeroed object that `map` holds under that key, or NULL. */
void *module_new_in(struct dso_module *mod, struct map *map, uint64_t a, uint64_t b, size_t size);

/* Opens the next candidate that is an ELF file, counting in `*attempt`. Its descriptor, or -1. */
int module_open_linked(struct dso_module *mod, const struct dwarf_link *link, unsigned *attempt,
		       struct elf_file *file);
