#include "reader/trace/bundle/tar.h"

bool tar_load(struct tar *tar, struct error *err)
{
	static const char *const names[] = { TAR_FUNCTIONS(LIBRARY_NAME) NULL };

	return library_load("libarchive.so.13", names, tar, err) ||
	       fail_within(err, "bundles need libarchive");
}

void tar_free(struct tar *tar)
{
	if (tar->archive)
		tar->archive_free(tar->archive);
	tar->archive = NULL;
}

bool tar_fail(const struct tar *tar, struct error *err)
{
	const char *text = tar->archive_error_string(tar->archive) ?: "the archive is damaged";
	int error = tar->archive_errno(tar->archive);

	if (error > 0 && starts_with(text, "Write error"))
		text = strerror(error);
	return fail(err, "%s", text);
}
