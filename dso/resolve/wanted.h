/* What a trace knows of a binary, and the judgment of whether a file is that binary. */
#pragma once

#include "dso/elf/file.h"
#include "dso/store/store.h"

struct wanted {
	const char *path;
	struct identity identity;
	struct loads loads;
	bool unproven; /* only the build-id can be believed */
	bool was_stored;
	const char *machine; /* that ran it, as uname names it; may be NULL */
	bool trace_is_local; /* we recorded it, so its paths are not another's word */
};

enum match {
	MATCH_NONE,
	MATCH_BUILD_ID,
	MATCH_MTIME,
	MATCH_CONTENT,
	MATCH_PATH,
	MATCH_EMBEDDED,
};

const char *match_name(enum match match);

/* What a bundle files the binary under, besides its content. */
struct key wanted_key(const struct wanted *wanted);

/* An open file that is being considered. */
struct examined {
	int fd;
	struct elf_file elf;
	struct stamp stamp;
	/* Hashed on demand. The content cookie is known beforehand if the file is named by it. */
	struct cookies cookies;
	bool hashed;
	const struct store *memory; /* of hashes; NULL to hash afresh */
};

void examined_close(struct examined *file);
/* False, with the reason, if the file cannot be read. */
bool examined_hash(struct examined *file, struct error *reason);

struct judgment {
	enum match match;
	/* It has the right build-id and is another program, so that build-id proves nothing. */
	bool impostor;
};

/* Gives the reason for MATCH_NONE. MATCH_PATH means only that nothing speaks against it. */
struct judgment wanted_judge(const struct wanted *wanted, struct examined *file,
			     struct error *reason);
/* As in "build-id 0123abcd, 15.6 KiB, modified 2026-01-31 12:00:00.000000000 UTC". */
void wanted_describe(const struct wanted *wanted, struct buffer *out);
