libdso_a_SOURCES += \
	dso/names/bytes.c dso/names/bytes.h \
	dso/names/companions.c dso/names/companions.h \
	dso/names/debug_info.c dso/names/debug_info.h \
	dso/names/demangle.c dso/names/demangle.h \
	dso/names/dwarf_file.c dso/names/dwarf_file.h \
	dso/names/extents.h \
	dso/names/fde_index.c dso/names/fde_index.h \
	dso/names/folding.c dso/names/folding.h \
	dso/names/frames.c dso/names/frames.h \
	dso/names/functions.c dso/names/functions.h \
	dso/names/go_module.c dso/names/go_module.h \
	dso/names/go_table.c dso/names/go_table.h \
	dso/names/labels.c dso/names/labels.h \
	dso/names/line_header.c dso/names/line_header.h \
	dso/names/line_table.c dso/names/line_table.h \
	dso/names/namer.c dso/names/namer.h \
	dso/names/plt.c dso/names/plt.h \
	dso/names/plt_stub.c dso/names/plt_stub.h \
	dso/names/range_sort.c dso/names/range_sort.h \
	dso/names/relocations.c dso/names/relocations.h \
	dso/names/repack.c dso/names/repack.h \
	dso/names/scopes.c dso/names/scopes.h \
	dso/names/siblings.c dso/names/siblings.h \
	dso/names/sources.h \
	dso/names/split.c dso/names/split.h \
	dso/names/split_forms.c dso/names/split_forms.h \
	dso/names/symbols.c dso/names/symbols.h \
	dso/names/symtab.c dso/names/symtab.h \
	dso/names/units.c dso/names/units.h \
	dso/names/workspace.c dso/names/workspace.h
