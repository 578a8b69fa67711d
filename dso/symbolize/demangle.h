/* From the names that linkers know to those that people do. */
#pragma once

#include "base/buffer.h"

/*
 * For display and grouping: demangled, without parameters, return type or Rust's hash. Symbol
 * versions and the suffixes of a compiler's clones (.cold, .isra.0 and so on) are dropped, and
 * "@plt" is kept. Of many folded functions it lists the first and counts the rest.
 * The caller frees the result; NULL when out of memory.
 */
char *name_plain(const char *linker_name);
/* The same with what tells namesakes apart, such as C++ parameters, and all folded functions. */
char *name_signature(const char *linker_name);

/* Stands between the names of functions that were folded into one. */
#define NAME_SEPARATOR "\t"
/* Copies the first of those names to `out`, and moves `*rest` on: to NULL after the last. */
const char *name_take_folded(const char **rest, struct buffer *out);

/* With a number behind it, this ends the name of an overload whose parameters are not known. */
#define NAME_OVERLOAD "@#"
#define NAME_RUST_CLOSURE "{{closure}}"

/* The length of a name without its version and its clone suffixes. */
size_t name_stem_length(const char *linker_name);
/* Where ".cold" or ".warm" marks a part that was split off a function; NULL if neither does. */
const char *name_part_suffix(const char *linker_name);

/* Whether it spells out its scopes and its parameters, as those of C++, Rust and D do. */
static inline bool name_is_mangled(const char *name)
{
	return name[0] == '_' && (name[1] == 'Z' || name[1] == 'R' ||
				  (name[1] == 'D' && name[2] >= '1' && name[2] <= '9'));
}

/*
 * Go's function `cold` in package `main` is spelled like the cold part of C's main(). With this
 * behind it, a name is shown just as it is.
 */
#define NAME_VERBATIM "@verbatim"
/* Behind a name that GNAT has made, which nothing else tells from one of C. */
#define NAME_ADA "@ada"
