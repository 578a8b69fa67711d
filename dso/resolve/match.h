/* Whether a file is the binary that a trace means. */
#pragma once

#include "dso/resolve/resolver.h"

/* An open file that is being considered. */
struct opened_file {
	int fd;
	struct elf_file elf;
	struct stamp stamp;
	/* Hashed on demand. The content cookie is known beforehand if the file is named by it. */
	struct cookies cookies;
	bool hashed;
	const struct store *memory; /* of hashes; NULL to hash afresh */
};

void opened_file_close(struct opened_file *file);
/* False, with the reason, if the file cannot be read. */
bool opened_file_hash(struct opened_file *file, struct error *reason);

/*
 * Gives the reason for MATCH_NONE. MATCH_PATH means only that nothing speaks against it. It sets
 * `*met_impostor` for another program with the right build-id, which then proves nothing.
 */
enum match dso_id_match(const struct dso_id *wanted, struct opened_file *file, bool *met_impostor,
			struct error *reason);
