/* An index of the ELF files under the directories that the user named. */
#pragma once

#include "base/arena.h"
#include "base/error.h"
#include "base/identity.h"
#include "base/vec.h"

struct indexed_file {
	const char *path;
	uint64_t size;
	struct cookie build_id;
};

struct search_index {
	VEC(struct indexed_file) files;
	struct arena arena;
};

/* Adds a directory's whole tree, or a single file. */
bool search_index_add(struct search_index *index, const char *path, struct error *err);
void search_index_free(struct search_index *index);
