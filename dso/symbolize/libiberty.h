/* Distributions differ in where they put libiberty's header. */
#pragma once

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
