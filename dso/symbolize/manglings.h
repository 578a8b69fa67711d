/*
 * The manglings other than those of C++ and Rust. Each function appends the name as its language
 * spells it, or else is false and appends nothing. `is_full` asks for what tells namesakes apart.
 */
#pragma once

#include "base/buffer.h"

bool demangle_ocaml(const char *name, struct buffer *out);
bool demangle_d(const char *name, bool is_full, struct buffer *out);
/* As JVMTI agents write them: Ljava/lang/String;charAt(I)C. */
bool demangle_java(const char *name, bool is_full, struct buffer *out);
/* Many C names would pass for GNAT's, so this is only for one that is known to be. */
bool demangle_ada(const char *name, bool is_full, struct buffer *out);
