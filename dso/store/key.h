/*
 * A key is a name by which a file is asked for when its content cookie is not known. The store and
 * bundles file things under the same keys, and one key may lead to several files.
 */
#pragma once

#include <stdio.h>

#include "base/identity.h"

/* Each is followed by a cookie in hexadecimal. */
#define KEY_BUILD_ID "build-id-"
#define KEY_DEBUG "debug-" /* the debug file of the binary with that cookie */
#define KEY_PATH "path-"   /* a hash of the path of a binary that has no build-id */
#define KEY_DWO "dwo-"	   /* its id, and then the cookie of its binary */
#define KEY_DWP "dwp-"	   /* the package of the binary with that cookie */

struct key {
	char text[32 + sizeof(struct cookie_text)];
};

/* Empty, and so leading nowhere, if the cookie is absent. */
static inline struct key key_of(const char *kind, const struct cookie *cookie)
{
	struct key key = { .text = "" };

	if (cookie->len)
		snprintf(key.text, sizeof(key.text), "%.31s%s", kind, cookie_hex(cookie).text);
	return key;
}

/* What stands for a binary in the keys of the files that belong to it. */
static inline const struct cookie *key_cookie(const struct cookies *binary)
{
	return binary->content.len ? &binary->content : &binary->build_id;
}
