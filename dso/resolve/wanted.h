/* What a trace knows of a binary, and the judgment of whether a file is that binary. */
#pragma once

#include "dso/resolve/resolver.h"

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
struct judgment dso_id_match(const struct dso_id *wanted, struct examined *file,
			     struct error *reason);
