/* Ends the program at once, even in a signal handler or a child. */
#pragma once

#include <stdio.h>
#include <unistd.h>

#define EXPECT(condition)                                                                          \
	((condition) ? (void)0 : (fprintf(stderr, "line %d: %s\n", __LINE__, #condition), _exit(1)))
