/* Decodes the PLT stubs that bfd, gold, lld and mold write for x86-64, i386 and aarch64. */
#pragma once

#include "base/cursor.h"

struct plt_stub {
	enum {
		STUB_UNKNOWN,
		STUB_SLOT,     /* jumps through the slot at `value` */
		STUB_GOT_SLOT, /* the same, counted from the GOT pointer of i386 */
		STUB_LAZY,     /* pushes `value` to tell the dynamic linker its relocation */
	} kind;
	uint64_t value;
	uint64_t start;
};

/* The stub that holds `address`, in the table `code` that lies at `base`. */
struct plt_stub plt_stub_decode(unsigned machine, struct cursor code, uint64_t base,
				uint64_t address);
