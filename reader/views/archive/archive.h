/* `tr archive`: makes traces readable on a machine that has none of their binaries. */
#pragma once

#include <stdio.h>

#include "reader/profile/profile.h"

struct archive_options {
	struct strings traces;
	const char *output; /* "-" is standard output */
	struct strings source_directories;
	FILE *listing; /* gets the path of each source that was packed */
	bool with_sources, symbols_only, allow_missing;
	bool is_merge; /* makes one trace of them, and a bundle only where one is called for */
};

struct archive_summary {
	size_t missing;			/* binaries; unless that is allowed, nothing was written */
	bool has_only_withheld_sources; /* which counts as missing too */
	size_t files, sources;
	size_t origins, hosts; /* of a merge */
	bool is_bundle;
	uint64_t size; /* 0 if it went to a pipe */
};

/* The output appears whole or not at all. */
bool archive_write(const struct archive_options *options, const struct read_options *reading,
		   const struct listener *listener, struct archive_summary *summary,
		   struct error *err);
