/* Where the files that belong to a binary usually lie, and how to tell that they are its own. */
#pragma once

#include "base/vec.h"
#include "dso/dwarf/links.h"
#include "dso/elf/file.h"

#define SYSTEM_DEBUG_DIRECTORY "/usr/lib/debug"

/* Paths to try in turn. Running out of memory is sticky. */
struct path_list {
	struct strings paths;
	struct pool pool;
	bool failed;
};

void path_list_add(struct path_list *list, const char *format, ...) PRINTF(2, 3);
void path_list_free(struct path_list *list);

/* The name in .gnu_debuglink, or NULL. */
const char *debug_link(const struct elf_file *binary);
/* Whether the binary has such a link, and the open file has its checksum. */
bool debug_link_matches(const struct elf_file *binary, int fd);
/* Whether a file that was found by that name is the binary's debug file. */
bool debug_file_fits(const struct elf_file *binary, int fd, const struct elf_file *debug);
/* Whether it has the name and the build-id that the binary asks for, yet is of another build. */
bool debug_file_is_stale(const struct elf_file *binary, const char *path, int fd,
			 const struct elf_file *debug);
/* Whether two files lay their code out alike, as far as both say. */
bool same_layout(struct loads a, struct loads b);

/* In each of these, `root` goes before every path; it is "" for this machine's own. */
void debug_paths_beside(struct path_list *list, const char *root, const char *binary_path,
			const char *link);
/* Those, and the one in the system's directory. */
void debug_paths_of_link(struct path_list *list, const char *root, const char *binary_path,
			 const char *link);
void debug_path_by_build_id(struct path_list *list, const char *root, const char *directory,
			    const struct cookie *build_id);
void dwarf_link_paths(struct path_list *list, const char *root, const char *binary_path,
		      const char *debug_path, const struct dwarf_link *link);
