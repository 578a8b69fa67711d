/* What the user asks for that is hit and not sampled: a marker, a probe or a tracepoint. */
#pragma once

#include "base/error.h"

enum request_kind {
	REQUEST_NAMED, /* PROVIDER:NAME, whatever that turns out to be */
	REQUEST_SDT,   /* with %, a path, a build-id or types: not a marker of ours */
	REQUEST_UPROBE,
	REQUEST_URETPROBE,
	REQUEST_KPROBE,
	REQUEST_KRETPROBE,
};

struct request {
	enum request_kind kind;
	char text[1024];	  /* without the kind's prefix, the types and the actions */
	uint32_t actions;	  /* as a marker's */
	uint16_t strings, floats; /* a bit for each argument that was given that type */
	int rule;		  /* for REQUEST_NAMED, the rule that turns our own markers on */
};

/* Whether the text is of any kind but REQUEST_NAMED. */
bool request_is_probe(const char *text);
/* For those kinds. It takes `text` apart. */
bool request_parse_probe(struct request *request, char *text, struct error *err);
