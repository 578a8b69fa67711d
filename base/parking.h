/*
 * Keeps more files open than the limit on descriptors allows. A path will not do in their place, as
 * they may be replaced or have no name. The limit holds for each table of descriptors, so threads
 * with tables of their own hold the files, and /proc opens them again.
 *
 * A ticket stands for a file that is to be read. While descriptors are plenty it is one itself, and
 * like one it is -1 for no file. But only these functions may be given it.
 */
#pragma once

#include "base/io.h"

/* Takes over a descriptor, or -1, and gives its ticket. */
int park(int fd);
/* Whether the ticket is no descriptor. */
bool is_parked(int ticket);
/* A second ticket for the same file; -1 on failure. */
int parked_copy(int ticket);
void parked_close(int *ticket);

/* A descriptor that is the caller's to close, or -1 with errno set. */
int parked_open(int ticket);
/*
 * A descriptor that is good until the next call, and has the same number at each call with that
 * ticket. Only one thread may borrow, and it must be the one that closes what it has borrowed.
 */
int parked_borrow(int ticket);
struct path parked_path(int ticket);
