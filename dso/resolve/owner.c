/* Tells the files that ran on this machine from those that only a trace says did. */
#include "base/parking.h"
#include "dso/dwarf/debug_files.h"
#include "dso/resolve/resolver.h"

/* A trace that was copied or merged has no mark, and perf's never had one. */
static bool has_run_here(const struct resolution *resolution, const struct store *store)
{
	const struct dso_id *wanted = &resolution->wanted;
	const struct cookies *cookies = &wanted->identity.cookies;
	const char *home = getenv("HOME");
	struct path origin;

	if (wanted->trace_is_local)
		return true;
	if (cookies->content.len && store_origin(store, &cookies->content, &origin) &&
	    streq(origin.text, wanted->path))
		return store_owner(store, &cookies->content) != OWNER_UNKNOWN;
	return home && cookies->build_id.len &&
	       access(path_printf("%s/.debug%s/%s/elf", home, wanted->path,
				  cookie_hex(&cookies->build_id).text)
			      .text,
		      F_OK) == 0;
}

static uid_t owner_of_binary(const struct resolution *resolution)
{
	const struct found_file *binary = &resolution->binary;
	AUTO_CLOSE int fd = parked_open(binary->fd);

	if (binary->store)
		return store_owner(binary->store, &binary->content);
	if (streq(path_real(fd).text, resolution->wanted.path) &&
	    has_run_here(resolution, resolver_store(resolution->resolver)))
		return owner_of_file(fd);
	return OWNER_UNKNOWN;
}

/* Anybody can make a debug file with the build-id of our libc, so its place must speak for it. */
static uid_t owner_of_debug_file(const struct resolution *resolution)
{
	const struct found_file *debug = &resolution->debug;
	AUTO_CLOSE int fd = parked_open(debug->fd);
	struct path directory, beside;

	if (debug->store)
		return store_owner(debug->store, &debug->content);
	if (file_is_under(fd, SYSTEM_DEBUG_DIRECTORY))
		return owner_of_file(fd);
	if (resolution->binary.fd < 0 && !resolution->wanted.trace_is_local)
		return OWNER_UNKNOWN;
	directory = path_directory(debug->path);
	beside = path_directory(resolution->binary.origin ?: resolution->wanted.path);
	if (path_is_same_file(directory.text, beside.text) ||
	    path_is_same_file(directory.text, path_printf("%s/.debug", beside.text).text))
		return owner_of_file(fd);
	return OWNER_UNKNOWN;
}

uid_t resolution_owner(const struct resolution *resolution)
{
	if (resolution->may_be_foreign || !resolution_path(resolution))
		return OWNER_UNKNOWN;
	if (resolution->debug.fd < 0)
		return owner_of_binary(resolution);
	if (resolution->binary.fd < 0)
		return owner_of_debug_file(resolution);
	return owner_of_both(owner_of_binary(resolution), owner_of_debug_file(resolution));
}
