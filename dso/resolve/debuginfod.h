/*
 * Fetches files from the servers in DEBUGINFOD_URLS. The client library, which brings curl and TLS
 * with it, is loaded only when that is set and a file is wanted.
 */
#pragma once

#include <stdatomic.h>

#include "base/error.h"
#include "base/identity.h"
#include "base/io.h"

struct debuginfod {
	const struct listener *listener;
	atomic_bool gave_up; /* after one failure of the network, so that it is waited for once */
};

enum fetch_kind {
	FETCH_DEBUG_FILE,
	FETCH_EXECUTABLE,
};

bool debuginfod_is_configured(void);
/* Gives the path of the file in the client's cache. `label` names it in the progress line. */
bool debuginfod_fetch(struct debuginfod *debuginfod, enum fetch_kind kind,
		      const struct cookie *build_id, const char *label, struct path *path,
		      struct error *err);
