/* What the user asks for that is hit and not sampled: a marker, a probe or a tracepoint. */
#pragma once

#include "probe/site.h"

struct probe_request {
	enum probe_kind kind;	  /* PROBE_SDT for any PROVIDER:NAME */
	char text[1024];	  /* without the kind's prefix, the types and the actions */
	uint32_t actions;	  /* as a marker's */
	uint16_t strings, floats; /* a bit for each argument that was given that type */
	/* For a bare name, which may be anything, the rule that turns our own markers on; else -1.
	 */
	int rule;
};

/* Whether the text has a prefix, a path, a build-id or types, and so is no marker of ours. */
bool probe_request_is_explicit(const char *text);
/* For such a text. It takes `text` apart. */
bool probe_request_parse(struct probe_request *request, char *text, struct error *err);
