/*
 * Names the PLT stubs that bfd, gold, lld and mold write for x86-64, i386 and aarch64. Linkers
 * disagree on their size and their order, so a stub is never counted: it is decoded, to the GOT
 * slot that it jumps through, and the relocation of that slot has the name.
 */
#pragma once

#include "dso/symbolize/symbols.h"

/* NULL only when out of memory. */
struct plt *plt_open(struct dso_module *mod);
void plt_close(struct plt *plt);

/*
 * False unless `address` is in a PLT. Sets the function of `place` to "name@plt" or, for the
 * table's header and the like, leaves it empty and sets the entry.
 */
bool plt_describe(struct plt *plt, const struct code_symbols *symbols, uint64_t address,
		  struct place *place);
