/* Command lines for people, who have less room than a compiler's line takes. */
#pragma once

#include "base/io.h"

/*
 * At most `width` bytes. What goes first is the program's directory, then options and files that
 * are named again, then the directories of files, and only then the end.
 */
struct path command_shorten(const char *command, size_t width);
