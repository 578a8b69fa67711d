/*
 * With TR_MARK_OUTPUT, the library writes a trace itself. Any thread may do so, also in a signal
 * handler, so this uses neither malloc nor stdio, and does not compress.
 */
#pragma once

#include "marker/session.h"

bool tr__output_open(const char *path);
/* Writes the block out, and frees it. */
void tr__output_block(struct mark_block *block);
/* Writes what all threads have committed, and the index. Later hits are not recorded. */
void tr__output_close(void);
/* The child's hits go to a file of its own, which is made when there are some. */
void tr__output_after_fork(void);

/* One line on standard error. With no recorder to tell, this is the only way to be heard. */
void tr__complain(const char *what, const char *detail);
