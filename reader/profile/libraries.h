/*
 * Tells the program's own code from that of the system: the kernel, the C library and the standard
 * libraries of C++, Rust and Go. Much of those is compiled into the program, so a function is known
 * by its binary, by its source file, or with no debug information by its name.
 */
#pragma once

#include "reader/profile/profile.h"

bool name_is_rust(const char *linker_name);
/* This and the next take a demangled name. */
bool name_is_of_rust_library(const char *name);
/* Such a function of a library does nothing itself, and has the program's code inlined in it. */
bool name_only_invokes(const char *name);
/* Words end where the case changes too, so LWLockAcquire has "lock" and BlockRead has not. */
bool name_has_word(const char *name, const char *words);

bool function_is_of_kernel(const struct function *function);
bool function_is_gil_wait(const struct function *function);
/* Whether it is of Python's standard library or of an installed package. */
bool function_is_library_script(const struct function *function);
bool dso_is_system_library(const struct dso *dso);
/* Whatever binary it is in. `name` is the place's function, demangled. */
bool place_is_of_system(const struct place *place, const char *name);
/* What its `is_system` is to be, from a place in it. */
bool function_is_of_system(const struct function *function, const struct place *place);

/* Of the innermost frame that is the program's own; the stack's length if none is. */
size_t stack_own_depth(const struct frame_list *stack);
