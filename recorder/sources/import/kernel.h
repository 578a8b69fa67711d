/*
 * The kernel of an imported recording, with its modules and BPF programs. Names come only from a
 * list of symbols that is shown to be that kernel's.
 */
#pragma once

#include "recorder/core/pipeline.h"
#include "recorder/host/kernel.h"
#include "recorder/sources/import/header.h"

enum kernel_part_kind {
	PART_IMAGE,
	PART_MODULE,
	PART_FUNCTION, /* made at run time, and named in perf.data */
};

struct kernel_part {
	struct range range;
	enum kernel_part_kind kind;
	const char *name;
	struct cookie build_id;
	struct object *object; /* once it was hit */
};

struct imported_kernel {
	struct perf_header *header;
	struct objects *objects;
	struct kernel_part image;      /* its name is that of the symbol where it starts */
	VEC(struct kernel_part) parts; /* the rest: sorted, and disjoint */
	struct object *outside;	       /* for code that is in none of them */
	struct map functions;	       /* copies of those parts, by object */

	struct kallsyms image_symbols, module_symbols;
	uint64_t symbols_base; /* the address that `image_symbols` have for the image's start */
	bool has_module_symbols, has_nameless_module;
};

/* These two take effect at once, and are false when out of memory. */
bool imported_kernel_map(struct imported_kernel *kernel, const struct mapping *mapping);
/* With no name, the function is gone. */
bool imported_kernel_function(struct imported_kernel *kernel, struct range range, const char *name);

struct object *imported_kernel_object(struct imported_kernel *kernel, uint64_t address,
				      struct error *err);
const char *imported_kernel_name(const struct imported_kernel *kernel, const struct object *object,
				 uint64_t address, struct range *range);
bool imported_kernel_write_caveats(const struct imported_kernel *kernel, struct pipeline *pipeline,
				   struct error *err);
void imported_kernel_free(struct imported_kernel *kernel);
