libdso_a_SOURCES = \
	dso/dwarf/cfi.c dso/dwarf/cfi.h \
	dso/dwarf/debug_files.c dso/dwarf/debug_files.h \
	dso/dwarf/dwarf_file.c dso/dwarf/dwarf_file.h \
	dso/dwarf/fde_index.c dso/dwarf/fde_index.h \
	dso/dwarf/line_table.c dso/dwarf/line_table.h \
	dso/dwarf/links.c dso/dwarf/links.h \
	dso/dwarf/module.c dso/dwarf/module.h \
	dso/dwarf/scopes.c dso/dwarf/scopes.h \
	dso/dwarf/siblings.c dso/dwarf/siblings.h \
	dso/dwarf/split.c dso/dwarf/split.h \
	dso/dwarf/units.c dso/dwarf/units.h \
	dso/elf/bytes.h \
	dso/elf/embedded.c dso/elf/embedded.h \
	dso/elf/file.c dso/elf/file.h \
	dso/elf/go_table.c dso/elf/go_table.h \
	dso/elf/hash.c dso/elf/hash.h \
	dso/elf/relocations.c dso/elf/relocations.h \
	dso/elf/repack.c dso/elf/repack.h \
	dso/elf/stamp.c dso/elf/stamp.h \
	dso/elf/symtab.c dso/elf/symtab.h \
	dso/resolve/candidates.c dso/resolve/candidates.h \
	dso/resolve/debuginfod.c dso/resolve/debuginfod.h \
	dso/resolve/match.c dso/resolve/match.h \
	dso/resolve/owner.c \
	dso/resolve/resolver.c dso/resolve/resolver.h \
	dso/store/add.c \
	dso/store/provenance.c dso/store/provenance.h \
	dso/store/prune.c \
	dso/store/store.c dso/store/store.h \
	dso/symbolize/ada_units.c dso/symbolize/ada_units.h \
	dso/symbolize/debug_info.c dso/symbolize/debug_info.h \
	dso/symbolize/demangle.c dso/symbolize/demangle.h \
	dso/symbolize/folding.c dso/symbolize/folding.h \
	dso/symbolize/functions.c \
	dso/symbolize/labels.c dso/symbolize/labels.h \
	dso/symbolize/libiberty.c dso/symbolize/libiberty.h \
	dso/symbolize/locking.c dso/symbolize/locking.h \
	dso/symbolize/manglings.c dso/symbolize/manglings.h \
	dso/symbolize/plt.c dso/symbolize/plt.h \
	dso/symbolize/symbolizer.c dso/symbolize/symbolizer.h \
	dso/symbolize/variables.c dso/symbolize/variables.h \
	dso/symbolize/symbols.c dso/symbolize/symbols.h

include dso/unwind/local.mk
