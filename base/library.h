/*
 * Loads a shared library at the moment that it is needed, for those that are slow to start and
 * that most commands never use.
 */
#pragma once

#include "base/error.h"

/* To expand one list of functions into a struct of pointers, and into their names. */
#define LIBRARY_MEMBER(function) __typeof__(function) *function; /* NOLINT */
#define LIBRARY_NAME(function) #function,

/* Fills a struct of function pointers from `names`, which ends in NULL. It stays loaded. */
bool library_load(const char *file, const char *const *names, void *functions, struct error *err);
