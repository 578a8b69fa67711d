/* Command lines for people, who have less room than a compiler's line takes. */
#pragma once

#include "base/io.h"

/*
 * At most `width` bytes. It lacks the program's directory and words that are repeated. If need be,
 * options go too, then the directories of files, and only then the end.
 */
struct path command_shorten(const char *command, size_t width);
