/* The further files that a binary's DWARF refers to: dwz's shared file, and split DWARF. */
#pragma once

#include "dso/elf/file.h"

enum dwarf_link_kind {
	DWARF_LINK_ALT, /* dwz */
	DWARF_LINK_DWO,
	DWARF_LINK_DWP,
};

struct dwarf_link {
	enum dwarf_link_kind kind;
	const char *name;      /* as the debug file spells it; "" for a DWP */
	const char *directory; /* DW_AT_comp_dir for a DWO, else "" */
	/* The alt file's build-id, or the dwo id as 8 little-endian bytes. Absent for a DWP. */
	struct cookie id;
};

extern const struct dwarf_link dwarf_link_dwp;

/*
 * Visits the alt file and each .dwo that `debug` refers to, then one DWP if there was any .dwo. The
 * link lasts only for the call. False if `visit` was, which ends the walk, or out of memory.
 */
bool dwarf_links_each(const struct elf_file *debug,
		      bool (*visit)(void *context, const struct dwarf_link *link), void *context);

/* A package has no id of its own, so any matches here; each unit is checked when it is read. */
bool dwarf_link_matches(const struct dwarf_link *wanted, int fd);

/* False if `debug` has no alt file. The name lives as long as `debug`. */
bool dwarf_link_alt(const struct elf_file *debug, struct dwarf_link *out);

/* The open files of one binary, and the way to those that they link to. */
struct dso_files {
	int binary; /* the file that ran, or a twin of it; -1 if only a debug file was found */
	int debug;  /* a separate debug file or an unstripped twin, or -1 */
	const char *label; /* to begin warnings with */
	/*
	 * Opens the linked file's next candidate (attempt = 0, 1, ...), or gives -1 when there are
	 * no more. The caller checks each candidate's id, and closes it. May be NULL.
	 */
	int (*open_linked)(void *context, const struct dwarf_link *wanted, unsigned attempt);
	void *context;
};
