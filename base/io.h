/* Files and paths. On failure these return false or -1, with errno set. */
#pragma once

#include <limits.h>
#include <sys/stat.h>

#include "base/buffer.h"
#include "base/clock.h"
#include "base/error.h"

struct path {
	char text[PATH_MAX];
};

/* A path that does not fit comes back empty, and so names no file. */
struct path path_printf(const char *format, ...) PRINTF(1, 2);
const char *path_base(const char *path);
struct path path_directory(const char *path);
/* Whether both exist, and lead to one file. */
bool path_is_same_file(const char *a, const char *b);
/* This program, even if the loader was run with it as an argument. Empty if that is not known. */
struct path path_of_program(void);
/* A name for the very file that `fd` has open. */
struct path path_of_fd(int fd);
/* Where the open file is now, with no link in the path; empty if that cannot be told. */
struct path path_real(int fd);
/* Whether the path, from that directory or AT_FDCWD, leads to the open file. */
bool file_is_at(int fd, int directory, const char *path);
/* Whether the open file is that one or lies in that tree, wherever links have led to it from. */
bool file_is_under(int fd, const char *path);
/* Waits until the file is on its disk. It is no failure if the file system cannot do that. */
bool file_sync(int fd);

/*
 * Opens a file for reading only if it is a regular one (else EINVAL), so that a FIFO or a device at
 * a path that someone else chose can neither block us nor be set going. The files of /proc, /sys
 * and their like do not count as regular.
 */
int open_regular(const char *path);
/* The same as a process with that root directory would, which no link leads out of; -1 for ours. */
int open_regular_in(int root, const char *path);
/* A handle (O_PATH) on whatever is there for such a process. Nothing is opened or mounted. */
int open_path_in(int root, const char *path);
/* Whether it is huge and nearly all holes: such a file costs nothing to make, and hours to read. */
bool file_is_hollow(int fd, const struct stat *status);
/* How many of the bytes from `offset` on are a hole. The file's position is left as it was. */
uint64_t file_hole_at(int fd, uint64_t offset);
/* Moves the position past the hole that it is in, if any, and says how far. */
uint64_t file_skip_hole(int fd);
bool file_has_hole(int fd);
/* A file with no name in TMPDIR. */
int open_scratch(void);
/* The same, for those who have nothing to add to the reason. */
bool scratch_open(int *fd, struct error *err);
/* For a helper process: those who wait for the end of a pipe must not have to wait for it. */
void close_all_but(int one, int other);
/* Creates a directory and its parents, private to the user: under sudo, the one who called. */
bool make_directories(const char *path);
/* The same, for whoever this thread acts as. */
bool make_private_directories(const char *path);

bool write_all(int fd, const void *data, size_t size);
/* Reads until `size` bytes or the end of input, and returns how many came. */
ssize_t read_full(int fd, void *data, size_t size);
/* ENODATA if the file ends first. */
bool read_at(int fd, void *data, size_t size, uint64_t offset);
/* Appends a whole file to `out`, to be read with buffer_text(). */
bool read_file(const char *path, struct buffer *out);
/* For files like those in /proc/sys. */
bool read_number(const char *path, long *number);
/* What the kernel calls this boot; empty if it does not say. */
struct path boot_id(void);
/* Leaves the position of `from` alone, as others share it. A file that shrank is copied short. */
bool copy_file(int from, int to, uint64_t size);
/* The same for the bytes from `start` to before `end`. */
bool copy_part(int from, int to, uint64_t start, uint64_t end);
/* Copies what is left of `from`, which may be a pipe. Holes stay holes in a regular file. */
bool copy_stream(int from, int to);

/* Lets the process hold as many files open as it may. */
void raise_file_limit(void);
