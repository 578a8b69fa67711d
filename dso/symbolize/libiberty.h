/* libiberty's demanglers. */
#pragma once

#include "base/util.h"

/* Distributions differ in where they put the header. */
#ifdef HAVE_LIBIBERTY_DEMANGLE_H
#include <libiberty/demangle.h>
#else
#include <demangle.h>
#endif

/*
 * To guard the stack, libiberty refuses C++ names of over 1 KiB, which templates easily reach. It
 * needs some 200 bytes of stack for each byte of a name, so this much is safe on any thread of
 * ours.
 */
#define LONGEST_UNGUARDED (8 * KIB)

/* For those that return a string to free. Sets `failed` when out of memory. */
char *libiberty_demangle(char *(*demangle)(const char *, int), const char *name, int options,
			 bool *failed);
