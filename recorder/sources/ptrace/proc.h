/* A traced thread from outside: its memory, and its files in /proc. */
#pragma once

#include <sys/types.h>

#include "recorder/process/proc.h"

/* Returns how much of it there was. */
size_t peek(pid_t tid, uint64_t address, void *to, size_t size);
/* Two numbers of `word` bytes each, as in an iovec or a timespec. */
bool peek_pair(pid_t tid, uint64_t address, unsigned word, uint64_t pair[2]);
/* Writes whole longs into a stopped thread, even into its code. */
bool poke(pid_t tid, uint64_t address, const void *from, size_t size);

/*
 * Reads a short file that is read often, as a string. `*fd` starts as -1, and keeps the file open
 * while descriptors are plentiful: there may be any number of threads.
 */
bool proc_reread(int *fd, pid_t pid, pid_t tid, const char *name, char *text, size_t size);
