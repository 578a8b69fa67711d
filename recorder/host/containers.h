/* Code that is mapped out of a larger file, in which its ELF file lies whole. */
#pragma once

#include "dso/elf/embedded.h"
#include "recorder/core/pipeline.h"

struct container_search {
	struct pipeline *pipeline;
	/* The object for a file within that of `whole`. It gives `whole` if there can be none. */
	struct object *(*identify)(void *context, struct object *whole,
				   const struct mapped_file *container,
				   const struct embedded_elf *file, struct error *err);
	void *context;
	struct map in_vain; /* the mappings that were searched so; to be freed */
};

/* Gives the pipeline the parts of a new mapping that are of such files. `whole` is its object. */
bool containers_search(struct container_search *search, const struct mapping *mapping,
		       struct object *whole, struct error *err);
