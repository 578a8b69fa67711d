/* The files that a command starts with: its program, and the libraries that ld.so finds. */
#pragma once

#include "base/arena.h"
#include "base/io.h"

/* Where execvp would find it; empty if nowhere. */
struct path command_locate(const char *name);
/* Appends their real paths. A script stands for its interpreter. False when out of memory. */
bool command_files(const char *name, struct arena *arena, struct strings *out);
