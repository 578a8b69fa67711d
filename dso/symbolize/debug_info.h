/* What DWARF adds to an address: its function's name, inlined calls, files and lines. */
#pragma once

#include "dso/symbolize/symbolizer.h"
#include "dso/symbolize/symbols.h"

/* NULL if the binary has no DWARF that can be read. */
struct debug_info *debug_info_open(struct dso_module *mod, struct code_symbols *symbols);
void debug_info_close(struct debug_info *info);

bool debug_info_holds(struct debug_info *info, uint64_t address);
/* Completes the one place in `places`, whose function may be empty, and appends those inside it. */
void debug_info_describe(struct debug_info *info, uint64_t address, enum name_detail detail,
			 struct places *places);

/* Appends the names of the functions that are said to start there, perhaps with repeats. */
void debug_info_functions_at(struct debug_info *info, uint64_t start, struct strings *out);
/* Whether the unit that holds `address` defines that function, and no unit gives it code. */
bool debug_info_lost_its_code(struct debug_info *info, const struct code_symbol *symbol,
			      uint64_t address);
