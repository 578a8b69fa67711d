#include "libtr/boundary.h"

#include <stdio.h>

/* Anything larger was never set. */
#define LARGEST_STRUCT (4 * KIB)

const char *tr_version(void)
{
	return PACKAGE_VERSION;
}

bool take_sized(void *ours, size_t size, size_t first_size, const void *theirs, struct error *err)
{
	size_t their_size;

	memset(ours, 0, size);
	if (!theirs)
		return true;
	their_size = *(const size_t *)theirs;
	if (their_size < first_size || their_size > LARGEST_STRUCT)
		return fail(err, "a struct has the size %zu; set its first field to its sizeof",
			    their_size);
	for (size_t at = size; at < their_size; at++)
		if (((const char *)theirs)[at])
			return fail(err, "a field is set that libtr %s is too old to know",
				    tr_version());
	memcpy(ours, theirs, MIN(size, their_size));
	return true;
}

void give_error(struct tr_error *error, const struct error *err)
{
	if (error)
		snprintf(error->text, sizeof(error->text), "%s", err->text);
}
